"""A recording replays alone, wherever its client came from and whatever its hosts are called here."""

import asyncio
import json
import subprocess
import sys
import urllib.request

import aiohttp
import httpx
import pytest
import requests
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from rewound.effects import ShadowHarness
from tests.effects.adapters.http.clients import Httpx
from tests.effects.support import assert_matches, findings, record, replay_cli, write_app

APP = """
    import asyncio, os, ssl, sys, urllib.request
    import aiohttp, httpx, requests
    try:
        import httpx2
    except ImportError:  # It cannot be installed beside an old httpx.
        httpx2 = httpx
    from rewound.effects import Recorder, recorded

    recorder = Recorder("recordings").start()
    API, TRUST = os.environ["API"], ssl.create_default_context(cafile=os.environ["AUTHORITY"])
    session, sync, other = requests.Session(), httpx.Client(verify=TRUST), httpx2.AsyncClient(verify=TRUST)
    SETTINGS = sync.get(f"{API}/document").json()

    @recorded
    async def order(number):
        url = f"{API}/echo?order={number}"
        async with aiohttp.ClientSession() as fresh, fresh.post(url, json=SETTINGS, ssl=TRUST) as response:
            answers = [await response.json()]
        answers += [sync.post(url).json(), (await other.post(url)).json()]
        answers += [session.post(url, verify=os.environ["AUTHORITY"]).json()]
        sync.get(f"{API}/balanced?cookie=__cf_bm")
        return answers, urllib.request.urlopen(url, context=TRUST).read()

    async def main():
        for number in range(3):
            await order(number)
        recorder.stop()

    if __name__ == "__main__":
        asyncio.run(main())
"""


def test_clients_made_at_import_replay_alone_and_on_another_host(server, tmp_path):
    write_app(tmp_path, APP)
    env = {"API": server.https, "AUTHORITY": server.authority}
    subprocess.run([sys.executable, "app.py"], cwd=tmp_path, env=env, check=True)
    before = server.seen()
    elsewhere = env | {"API": "http://127.0.0.1:9"}
    mapping = f"localhost:{server.tls_port}=127.0.0.1:9"
    status, report = replay_cli(tmp_path, "recordings", "--app", "app", "--map-host", mapping, env=elsewhere)
    assert (status, report["guard"], report["summary"]["matched"]) == (0, "kernel", 3), report
    assert server.seen() == before


def test_another_host_or_scheme_is_a_change_unless_it_is_mapped(server, tmp_path):
    client = Httpx(server, server.https)

    def calling(origin):
        async def body():
            await client.fetch(f"{origin}/echo")

        return body

    recording = record(tmp_path, calling(server.https))
    renamed = calling(server.https.replace("localhost", "127.0.0.1"))
    assert findings(recording, renamed) == ["answer-missing"]
    assert findings(recording, calling(server.https.replace("https", "http"))) == ["answer-missing"]
    assert_matches(recording, renamed, map_hosts={"localhost": "127.0.0.1"})


def test_a_replay_may_close_a_client_whose_pool_is_warm(client, tmp_path):
    async def body():
        return await client.fetch("/echo")

    async def closing():
        answer = await body()
        client.close()
        return answer

    assert_matches(record(tmp_path, body), closing)


async def open_httpx(server):
    client = httpx.AsyncClient(verify=server.trust)

    async def get():
        return (await client.get(f"{server.https}/echo")).json()

    return get, client.aclose


async def open_aiohttp(server):
    session = aiohttp.ClientSession()

    async def get():
        return await (await session.get(f"{server.https}/echo", ssl=server.trust)).json()

    return get, session.close


@pytest.mark.parametrize("opening", [open_httpx, open_aiohttp])
def test_an_async_client_that_is_warm_on_another_loop_is_left_alone(opening, server, tmp_path):
    with asyncio.Runner() as runner:
        get, close = runner.run(opening(server))

        async def body():
            answer = await get()
            await close()
            return answer

        runner.run(get())
        result = ShadowHarness().run(body)
        assert (result.replayable, list(result.outcome)) == (True, ["id"])
        assert "serial" in runner.run(body())


def test_a_proxy_is_no_part_of_the_key(server, tmp_path):
    url = "http://localhost:9/echo?a=1"

    def through(proxy):
        def body():
            proxies = {"http": proxy} if proxy else {}
            transport = httpx.HTTPTransport(proxy=proxy and httpx.Proxy(proxy))
            opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
            answers = [
                requests.get(url, proxies=proxies).json(),
                httpx.Client(transport=transport).get(url).json(),
            ]
            return [*answers, json.load(opener.open(url))]

        return body

    recording = record(tmp_path, through(server.http))
    assert_matches(recording, through(server.http))
    assert_matches(recording, through(None))


def test_a_replay_digs_no_tunnel(server, tmp_path):
    def through(proxies):
        return lambda: requests.get(f"{server.https}/echo", proxies=proxies, verify=server.authority).json()

    def direct():
        return through({})()

    assert_matches(record(tmp_path, direct), through({"https": server.http}))


def test_transports_inside_the_process_are_no_effect(tmp_path):
    app = PlainTextResponse("inside")

    def wsgi(environ, start_response):
        start_response("200 OK", [])
        return [b"inside"]

    async def body():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            answers = [await client.get("http://app/"), TestClient(app).get("/")]
        answers.append(httpx.Client(transport=httpx.WSGITransport(wsgi)).get("http://app/"))
        return [answer.text for answer in answers]

    recording = record(tmp_path, body)
    assert recording.calls == []
    assert assert_matches(recording, body).outcome == ["inside"] * 3


def test_a_websocket_marks_the_recording_incomplete(server, tmp_path):
    async def body():
        async with aiohttp.ClientSession() as session:
            socket = await session.ws_connect(f"{server.http}/socket")
            return await socket.receive_str()

    recording = record(tmp_path, body)
    assert recording.outcome.returned == "hello"
    assert "WebSocket" in recording.incomplete[0]
