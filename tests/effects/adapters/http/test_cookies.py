"""A long-lived client's cookies from before an invocation are its input. What the code does with them is compared."""

import pytest

from tests.effects.adapters.http.clients import CLIENTS
from tests.effects.adapters.http.server import COOKIE
from tests.effects.faults import survive_every_fault
from tests.effects.support import assert_matches, findings, record, run, text_on_disk


@pytest.fixture(params=[one for one in CLIENTS if one.keeps_cookies], ids=lambda library: library.__name__)
def client(request, server):
    """Signed in by a call that no recording holds."""
    client = request.param(server, server.https)
    run(client.fetch, "/login")
    run(client.fetch, "/redirect")
    yield client
    client.close()


def asking(client, first=lambda: None):
    async def body():
        first()
        return (await client.fetch("/echo"))[3]

    return body


def test_a_cookie_from_an_earlier_invocation_is_there_in_a_replay_without_it(client, tmp_path):
    recording = record(tmp_path, asking(client))
    assert recording.calls[0].request["headers"]["cookie"].startswith("lang=en; session=")
    assert COOKIE[-8:] not in text_on_disk(tmp_path)
    client.jar.clear()
    assert_matches(recording, asking(client))


def test_dropping_it_or_using_a_new_client_is_caught(client, tmp_path):
    async def with_a_new_client():
        return await asking(client.fresh())()

    recording = record(tmp_path, asking(client))
    client.jar.clear()
    assert findings(recording, asking(client, lambda: client.jar.clear())) == ["answer-missing"]
    assert findings(recording, with_a_new_client) == ["answer-missing"]


def test_a_cookie_that_the_code_sets_is_compared(client, tmp_path):
    def setting(value):
        return asking(client, lambda: client.set_cookie("plan", value))

    recording = record(tmp_path, setting("free"))
    client.jar.clear()
    assert_matches(recording, setting("free"))
    assert findings(recording, setting("paid")) == ["answer-missing"]
    assert findings(recording, asking(client)) == ["answer-missing"]


def test_a_cookie_that_the_code_set_before_the_invocation_is_compared(client, tmp_path):
    client.set_cookie("plan", "free")
    recording = record(tmp_path, asking(client))
    client.set_cookie("plan", "paid")
    assert findings(recording, asking(client)) == ["answer-missing"]


def test_a_fault_while_noting_cookies_never_reaches_the_app(client, tmp_path):
    async def body():
        return await client.fetch("/login")

    survive_every_fault(tmp_path, body)
