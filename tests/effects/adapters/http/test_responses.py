"""Whatever a server sent, every client gets the same again in a replay."""

import asyncio
import io
import json
import re
import urllib.request
import uuid
from pathlib import Path

import aiohttp
import httpx
import pytest
import requests
import urllib3

from rewound.effects import Recorder, Recording, recorded
from rewound.effects.codec import encode
from tests.effects.adapters.http.clients import CLIENTS, Aiohttp, AsyncHttpx, Httpx, Requests
from tests.effects.adapters.http.server import DOCUMENT
from tests.effects.support import assert_matches, findings, record, recordings_in, replay, run, text_on_disk
from tests.support import free_port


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
    paths += ["blank", "blank?coding=gzip"]
    codings = ["gzip", "deflate", "br"]
    if run(client.fetch, "/document?coding=zstd")[3] == DOCUMENT:  # Old releases know no Zstandard.
        codings.append("zstd")
    paths += [f"document?coding={coding}" for coding in codings]

    async def body():
        answers = [await client.fetch(f"/{path}") for path in paths] + [
            await client.fetch("/document", "HEAD")
        ]
        return [
            [*rest, [h for h in headers if h[0].lower() != "date"], data] for *rest, headers, data in answers
        ]

    live = recorded_as_live(tmp_path, body)
    assert [answer[3] for answer in live[-len(codings) - 1 :]] == [DOCUMENT] * len(codings) + [b""]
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
    if client.module in ("requests", "urllib3") and urllib3.__version__ < "2":
        assert failures.pop(3)[3] == b"half"  # It does not count a body's bytes.
    assert all(isinstance(failure[0], str) for failure in [*failures, stall])


@pytest.mark.parametrize("library", CLIENTS, ids=lambda library: library.__name__)
def test_a_certificate_for_another_name_fails_the_same_way(library, server, tmp_path):
    client = library(server, f"https://127.0.0.1:{server.tls_port}")

    async def body():
        return await attempt(client.fetch("/echo"))

    assert re.search("certificate|hostname", recorded_as_live(tmp_path, body)[1])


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


def test_every_way_of_reading_a_blocking_response_replays(server, tmp_path):
    def body():
        seen = [urllib3.PoolManager().request("GET", f"{server.http}/document?coding=gzip").data]
        seen += requests.get(f"{server.http}/events", stream=True).iter_lines()
        for path in ("document", "events", "unframed"):
            with urllib.request.urlopen(f"{server.http}/{path}") as response:
                buffer = bytearray(4)
                seen += [
                    response.peek()[:1],
                    response.read(3),
                    response.readinto(buffer),
                    buffer,
                    list(response),
                ]
        return seen

    assert recorded_as_live(tmp_path, body)[1] == b"data: one"


def test_every_way_of_reading_an_aiohttp_response_replays(server, tmp_path):
    async def body():
        async with aiohttp.ClientSession(server.http) as session:
            content = (await session.get("/events")).content
            seen = [
                await content.readexactly(3),
                await content.readuntil(b"\n\n"),
                [line async for line in content],
            ]
            content = (await session.get("/document")).content
            seen += [[piece async for piece in content.iter_chunked(400)], content.at_eof()]
            piped = await session.post("/echo", data=(await session.get("/document")).content, expect100=True)
            packed = await session.post("/echo", data=b"small" * 99, compress=True)
            return (
                seen,
                (await piped.json())["size"],
                packed.status,
                await (await session.get("/document")).text(),
            )

    assert recorded_as_live(tmp_path, body)[1] == len(DOCUMENT)


async def raise_in_aiohttp(url):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await session.get(url)


async def raise_in_httpx(url):
    httpx.get(url).raise_for_status()


async def raise_in_requests(url):
    requests.get(url).raise_for_status()


async def raise_in_urllib(url):
    urllib.request.urlopen(url)


@pytest.mark.parametrize("body", [raise_in_aiohttp, raise_in_httpx, raise_in_requests, raise_in_urllib])
def test_a_client_error_that_ends_the_invocation_matches(body, server, tmp_path):
    for origin in (server.http, f"http://127.0.0.1:{free_port()}"):
        recording = record(tmp_path, body, f"{origin}/teapot?token=planted-7Hq2xLp9", raises=Exception)
        assert_matches(recording, body)
    assert "7Hq2xLp9" not in text_on_disk(tmp_path)


def test_a_body_read_after_the_invocation_is_not_recorded_as_complete(server, tmp_path):
    kept = []

    def body():
        kept.append(requests.get(f"{server.http}/unframed", stream=True))

    with Recorder(tmp_path):
        recorded(body)()
        assert kept[0].content == DOCUMENT
    assert recordings_in(tmp_path)[0].calls[0].answer["end"] == "unread"


@pytest.mark.parametrize(
    "answer", [None, {"status": "200"}, {"status": 200, "body": 5}, {"status": 200, "end": "x"}]
)
def test_a_damaged_answer_is_refused_even_if_the_app_swallows_errors(answer, server, tmp_path):
    async def body():
        await attempt(Requests(server, server.http).fetch("/echo"))

    path = Path(record(tmp_path, body).path)
    document = json.loads(path.read_text())
    document["calls"][0]["answer"] = answer
    path.write_text(json.dumps(document))
    assert findings(Recording.load(path), body) == ["recording-malformed"]


def test_a_recording_of_the_first_format_still_replays():
    recording = Recording.load(Path(__file__).with_name("recording-v1.json"))
    assert assert_matches(recording, checkout).outcome == [
        DOCUMENT.decode(),
        ["data: one", "data: two", "data: three"],
    ]


def checkout(origin):
    document = requests.post(f"{origin}/document?coding=gzip", json={"cents": 500}).text
    with httpx.stream("PUT", f"{origin}/events", data={"a": "1"}, files={"f": ("f.txt", b"x")}) as events:
        return [document, [line for line in events.iter_lines() if line]]


@pytest.mark.parametrize("name", ["httpx", "httpx2", "requests"])
def test_elapsed_comes_back_as_recorded_and_is_never_a_difference(name, server, tmp_path):
    library = pytest.importorskip(name)

    def timed():
        return library.get(f"{server.http}/echo?wait=0.05").elapsed.total_seconds()

    def timed_elsewhere():
        response = library.get(f"{server.http}/echo?wait=0.05")
        print(response.elapsed)

    def untimed():
        library.get(f"{server.http}/echo?wait=0.05")

    assert assert_matches(record(tmp_path, timed), timed).outcome >= 0.05
    assert_matches(record(tmp_path, untimed), timed_elsewhere)


def test_a_watched_stream_has_what_the_real_one_has_and_takes_its_keywords(server, tmp_path):
    def public(stream):
        return isinstance(stream, httpx.AsyncByteStream), [name for name in dir(stream) if name[0] != "_"]

    async def looking():
        async with aiohttp.ClientSession() as session, session.get(f"{server.http}/document") as response:
            content = response.content
            seen = [public(content), await content.read(n=3), await content.readuntil(separator=b",")]
        with urllib.request.urlopen(f"{server.http}/document") as response:
            seen += [public(response.fp), isinstance(response.fp, io.BufferedReader)]
        with httpx.HTTPTransport() as transport:
            return *seen, public(transport.handle_request(httpx.Request("GET", f"{server.http}/echo")).stream)

    assert record(tmp_path, looking).outcome.returned == encode(run(looking))
