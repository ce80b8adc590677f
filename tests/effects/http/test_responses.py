"""Whatever a server sent, every client gets the same again in a replay."""

import asyncio
import uuid

import pytest

from tests.effects.http.clients import CLIENTS, Aiohttp, AsyncHttpx, Httpx, Requests
from tests.effects.http.server import DOCUMENT
from tests.effects.support import assert_matches, findings, record, replay, run


async def attempt(work):
    try:
        return await work
    except Exception as error:
        return [type(error).__name__, str(error)]


def recorded_as_live(tmp_path, body):
    """Recording changes nothing that the app sees, and neither does a replay."""
    live = run(body)
    recording = record(tmp_path, body)
    assert assert_matches(recording, body).outcome == live
    return live


def test_bodies_statuses_and_headers_come_back_whole(client, tmp_path):
    paths = ["document", "binary", "empty", "teapot", "unframed", "events", "events?coding=gzip"]
    paths += [f"document?coding={coding}" for coding in ("gzip", "deflate", "zstd")]

    async def body():
        answers = [await client.fetch(f"/{path}") for path in paths] + [
            await client.fetch("/document", "HEAD")
        ]
        return [
            [*rest, [h for h in headers if h[0].lower() != "date"], data] for *rest, headers, data in answers
        ]

    live = recorded_as_live(tmp_path, body)
    assert [answer[3] for answer in live[-4:]] == [DOCUMENT, DOCUMENT, DOCUMENT, b""]
    assert live[3][:2] == [418, "No Coffee"]


def test_a_compressed_body_is_readable_in_the_recording(client, tmp_path):
    async def body():
        await client.fetch("/document?coding=gzip")

    assert record(tmp_path, body).calls[0].answer["body"] == DOCUMENT.decode()


def test_each_hop_of_a_redirect_is_a_call_and_carries_its_cookie(client, tmp_path):
    async def body():
        return await client.fresh().fetch("/redirect")

    recording = record(tmp_path, body)
    first, second = recording.calls
    assert (first.answer["status"], second.request["url"]) == (302, f"{client.base}/document")
    assert ("cookie" in second.request.get("headers", {})) == client.keeps_cookies
    assert assert_matches(recording, body).outcome[3] == DOCUMENT


@pytest.mark.parametrize("coding", ["", "&coding=gzip"], ids=["plain", "gzip"])
def test_events_are_passed_on_as_they_arrive_and_replay_in_the_same_pieces(client, tmp_path, coding):
    gate = uuid.uuid4().hex

    async def body():
        events = []
        async with client.stream(f"/events?gate={gate}{coding}") as (*_, pieces):
            async for piece in pieces:
                events.append(piece)
                if len(events) == 1:  # The server holds the rest back until now.
                    await client.fetch(f"/release?gate={gate}")
        return events

    events = assert_matches(record(tmp_path, body), body).outcome
    assert events[0] == b"data: one\n\n"
    assert b"".join(events) == b"data: one\n\ndata: two\n\ndata: three\n\n"


@pytest.mark.parametrize("coding", ["", "&coding=gzip"], ids=["plain", "gzip"])
def test_reading_further_than_production_did_is_refused(client, tmp_path, coding):
    def reading(count):
        async def body():
            async with client.stream(f"/events?gate=never{coding}") as (*_, pieces):
                return [await anext(pieces) for _ in range(count)]

        return body

    recording = record(tmp_path, reading(1))
    assert_matches(recording, reading(1))
    assert findings(recording, reading(2)) == ["recording-incomplete"]


def test_timeouts_and_broken_responses_come_back_as_the_same_exceptions(client, tmp_path):
    async def stalled():
        async with client.stream("/stall", timeout=0.25) as (*_, pieces):
            return [await attempt(anext(pieces)), await attempt(anext(pieces))]

    async def body():
        broken = [await attempt(client.fetch(path)) for path in ("/cut?chunked=1", "/hang_up", "/cut")]
        late = await attempt(client.fetch("/echo?wait=3", timeout=0.05))
        return [await attempt(client.fetch("/mislabelled")), *broken, late, await stalled()]

    *failures, (first, stall) = assert_matches(record(tmp_path, body), body).outcome
    assert first == b"data: one\n\n"
    assert all(isinstance(failure[0], str) for failure in [*failures, stall])


@pytest.mark.parametrize("library", CLIENTS, ids=lambda library: library.__name__)
def test_a_certificate_for_another_name_fails_the_same_way(library, server, tmp_path):
    client = library(server, f"https://127.0.0.1:{server.tls_port}")

    async def body():
        return await attempt(client.fetch("/echo"))

    assert "certificate" in recorded_as_live(tmp_path, body)[1]


@pytest.mark.parametrize("library", [AsyncHttpx, Aiohttp])
@pytest.mark.parametrize("path", ["/stall", "/echo?wait=3"], ids=["in the body", "before the head"])
def test_a_call_that_the_app_cancelled_waits_to_be_cancelled_again(library, path, server, tmp_path):
    client = library(server, server.http)

    async def body():
        return await attempt(asyncio.wait_for(client.fetch(path), 0.2))

    assert assert_matches(record(tmp_path, body), body).outcome == ["TimeoutError", ""]


@pytest.mark.parametrize("other", [Requests, Aiohttp])
def test_moving_to_another_library_is_no_change(other, server, tmp_path):
    def through(library):
        async def body():
            client = library(server, server.https)
            sent = await client.fetch(
                "/echo?b=2&a=1", "POST", b'{"cents": 5}', {"Content-Type": "application/json"}
            )
            return sent[3], (await client.fetch("/document?coding=gzip"))[3]

        return body

    assert_matches(record(tmp_path, through(Httpx)), through(other))


def test_a_body_past_the_size_cap_reaches_the_app_and_marks_the_recording(client, tmp_path):
    got = []

    async def body():
        got.append((await client.fetch("/document"))[3])

    recording = record(tmp_path, body, max_bytes=1000)
    assert got == [DOCUMENT]
    assert replay(recording, body).status == "aborted"
