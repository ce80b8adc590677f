"""A changed timeout or TLS setting is a difference, and one that only the machine chose is none."""

import ssl
import time

import httpx
import pytest
import requests
import urllib3

from rewound.effects import compare
from tests.effects.support import assert_matches, findings, record, replay, text_on_disk


def changed(recording, body):
    (refusal,) = replay(recording, body).refusals
    return [str(change) for change in refusal.changes]


def test_a_changed_timeout_is_a_difference(client, tmp_path):
    def fetching(seconds):
        async def body():
            return (await client.fetch("/document", timeout=seconds))[0]

        return body

    recording = record(tmp_path, fetching(10))
    assert_matches(recording, fetching(10.0))
    assert changed(recording, fetching(0.001)) == ["timeout: recorded 10.0, now 0.001"]


def unverified(context, server):
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE


EDITS = {
    "tls.verify": unverified,
    "tls.maximum_version": lambda context, _: setattr(context, "maximum_version", ssl.TLSVersion.TLSv1_2),
    "tls.files.certificate": lambda context, server: context.load_cert_chain(server.certificate),
    "tls.files.trusts": lambda context, server: context.load_verify_locations(server.certificate),
    "tls.files.ciphers": lambda context, _: context.set_ciphers("ALL"),
}


def test_a_changed_context_is_a_difference(client, server, tmp_path, monkeypatch):
    if client.module == "requests":
        pytest.skip("requests takes no context")
    monkeypatch.setattr(server, "trust", None)

    def fetching(edit=lambda *_: None):
        async def body():
            server.trust = ssl.create_default_context(cafile=server.authority)
            edit(server.trust, server)
            return [(await each.fetch("/document"))[0] for each in [client.fresh()] * 2]

        return body

    recording = record(tmp_path, fetching())
    assert not compare(recording, assert_matches(recording, fetching())).unseen
    for name, edit in EDITS.items():
        assert changed(recording, fetching(edit))[0].startswith("tls."), name
        if name != "tls.verify":
            assert changed(recording, fetching(edit))[0].startswith(name)


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_options_of_requests_are_compared(scheme, server, tmp_path):
    def getting(**options):
        given = {"verify": server.authority, "timeout": (3, 20), "cert": server.certificate} | options
        return lambda: requests.get(f"{getattr(server, scheme)}/document", **given).status_code

    recording = record(tmp_path, getting())
    assert_matches(recording, getting())
    assert any(line.startswith("tls.verify") for line in changed(recording, getting(verify=False)))
    for options in ({"verify": True}, {"cert": None}, {"timeout": None}, {"timeout": (20, 3)}):
        assert findings(recording, getting(**options)) == ["answer-missing"], options


def test_a_check_of_the_host_s_name_that_is_turned_off_is_a_difference(server, tmp_path):
    def getting(**options):
        pool = urllib3.PoolManager(ca_certs=server.authority, **options)
        return lambda: pool.request("GET", f"{server.https}/document").status

    recording = record(tmp_path, getting())
    assert changed(recording, getting(assert_hostname=False)) == [
        "tls.check_hostname: recorded nothing, now false"
    ]


def test_a_client_s_own_timeout_is_counted_and_one_that_is_lifted_is_a_difference(server, tmp_path):
    url = f"{server.http}/document"
    recording = record(tmp_path, lambda: httpx.get(url).status_code)
    moved = assert_matches(recording, lambda: requests.get(url).status_code)
    assert compare(recording, moved).unseen == {"http timeout": 1}
    assert_matches(recording, lambda: httpx.get(url, timeout=5).status_code)
    assert findings(recording, lambda: httpx.get(url, timeout=None).status_code) == ["answer-missing"]


def test_what_is_left_of_a_deadline_matches(server, tmp_path):
    def body():
        deadline = time.perf_counter() + 20
        return httpx.get(f"{server.http}/document", timeout=deadline - time.perf_counter() - 1e-5).status_code

    assert_matches(record(tmp_path, body), body)


def test_the_machine_s_own_authorities_are_no_difference(server, tmp_path, monkeypatch):
    def body():
        return requests.get(f"{server.https}/document").status_code

    monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.authority)
    recording = record(tmp_path, body)
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    assert_matches(recording, body)


def test_the_user_of_a_basic_login_is_compared_and_its_password_may_be_another(server, tmp_path):
    def getting(*login):
        return lambda: httpx.get(f"{server.http}/document", auth=login).status_code

    recording = record(tmp_path, getting("shop", "Zq81mNb72KdPw03L"))
    assert "Zq81mNb7" not in text_on_disk(tmp_path)
    assert_matches(recording, getting("shop", "dummy"))
    for login in (("admin", "dummy"), ("dummy", "shop"), ("shop", "None")):
        assert findings(recording, getting(*login)) == ["answer-missing"], login
