"""httpx calls: replay against vcrpy and cassetter, and what recording adds to a loopback call.

vcrpy's time grows with the square of the calls, so it runs once, and only up to VCRPY_CALLS calls: 1000 unless set.
VCRPY_CALLS=5000 takes a quarter of an hour, and VCRPY_CALLS=0 leaves it out.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path

import aiohttp
import cassetter
import httpx
import requests
import vcr

from benchmarks.harness import costs, duration, faster, heading, race, row
from rewound.effects import Recorder, Recording, ReplayRunner, ShadowHarness, compare, recorded

VCRPY_CALLS = int(os.environ.get("VCRPY_CALLS", 1_000))
LARGE_ROWS = 100_000
HEADERS = {"Authorization": "Bearer benchmark-0123456789"}


def rows(count, first=0):
    order = {"status": "paid", "customer": "ada@example.com", "cents": 1250, "note": "leave at the door"}
    return json.dumps(
        {"orders": [{"id": number, **order} for number in range(first, first + count)]}
    ).encode()


async def serve():
    """As quick a server as Python has, so that little hides the client's share of a call."""
    small, large = cycle([rows(3, 3 * page) for page in range(5_000)]), rows(LARGE_ROWS)

    class Answering(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            # A POST ends with its JSON. A piece of a large one may end with one of its rows.
            if data.startswith(b"GET ") or (data.endswith(b"}") and not data.endswith(b'"}')):
                body = large if data.startswith(b"GET /large") else next(small)
                head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
                self.transport.write(head % len(body) + body)

    server = await asyncio.get_running_loop().create_server(Answering, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


@contextmanager
def origin():
    command = [sys.executable, "-m", "benchmarks.bench_http", "serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def calls(client, base, count):
    """Reads and writes in turn, each one different."""

    def body():
        total = 0
        for number in range(0, count, 2):
            total += len(client.get(f"{base}/orders?page={number}", headers=HEADERS).json())
            total += len(client.post(f"{base}/charges", json={"cents": number}, headers=HEADERS).json())
        return total

    return body


def aiohttp_calls(base, count):
    async def session():
        async with aiohttp.ClientSession(headers=HEADERS) as client:
            for number in range(0, count, 2):
                await (await client.get(f"{base}/orders?page={number}")).json()
                await (await client.post(f"{base}/charges", json={"cents": number})).json()

    return lambda: asyncio.run(session())


def record(folder, body):
    own = tempfile.mkdtemp(dir=folder)
    with Recorder(own):
        recorded(body)()
    return next(Path(own).glob("*.json"))


def replay(path, body):
    recording = Recording.load(path)
    result = ReplayRunner(ShadowHarness()).replay(recording, body)
    assert result.guard == "kernel"
    assert compare(recording, result).matches


def with_cassette(library, path, mode, body):
    # The body is part of rewound's key, and neither peer tells two POSTs apart without it.
    match_on = ["method", "uri", "body" if library is vcr else "json_body"]
    with library.use_cassette(str(path), record_mode=mode, match_on=match_on):
        return body()


def against_peers(name, folder, body, count=1, targets=(None, None)):
    ours = partial(replay, record(folder, body), body)
    cassette = Path(tempfile.mkdtemp(dir=folder), "cassetter.toml")  # Its quicker format.
    with_cassette(cassetter, cassette, "all", body)
    our_time, their_time = race(ours, partial(with_cassette, cassetter, cassette, "none", body))
    faster(f"{name}, against cassetter", our_time, their_time, targets[0])
    if count <= VCRPY_CALLS:
        cassette = cassette.with_name("vcrpy.yaml")
        with_cassette(vcr, cassette, "all", body)
        (their_time,) = race(partial(with_cassette, vcr, cassette, "none", body), rounds=1)
        faster(f"{name}, against vcrpy", our_time, their_time, targets[1])


def overhead(name, folder, body, count, at_most=None, rounds=15):
    """What the request waits for, and that together with redacting and writing the file."""
    plain = on_path = in_all = float("inf")
    with Recorder(tempfile.mkdtemp(dir=folder)) as recorder:
        entry = recorded(body)
        entry()
        recorder.flush()
        for _ in range(rounds):
            marks = [time.perf_counter()]
            for step in (body, entry, recorder.flush):
                step()
                marks.append(time.perf_counter())
            plain = min(plain, marks[1] - marks[0])
            on_path, in_all = min(on_path, marks[2] - marks[1]), min(in_all, marks[3] - marks[1])
        assert (recorder.stats.written, recorder.stats.incomplete) == (rounds + 1, 0)
    costs(f"{name}, on the request's path", on_path / count, plain / count, at_most)
    costs(f"{name}, with redacting and writing", in_all / count, plain / count)


def longest_stall(work):
    """The longest time for which a thread that wakes every millisecond was kept waiting."""
    worker, longest = threading.Thread(target=work), 0.0
    worker.start()
    while worker.is_alive():
        start = time.perf_counter()
        time.sleep(0.001)
        longest = max(longest, time.perf_counter() - start - 0.001)
    return longest


def stalls(name, folder, body, rounds=3):
    """From the call until its file is written, against the same call unrecorded."""
    with Recorder(tempfile.mkdtemp(dir=folder)) as recorder:

        def written(entry):
            before = recorder.stats.written
            entry()
            while recorder.stats.written == before:  # A flush could do the writing in this process.
                assert not (recorder.stats.failed or recorder.stats.dropped)
                time.sleep(0.01)

        written(recorded(lambda: None))
        ours = min(longest_stall(partial(written, recorded(body))) for _ in range(rounds))
        plain = min(longest_stall(body) for _ in range(rounds))
    row(name, duration(ours), duration(plain), f"{(ours - plain) * 1e3:+.1f} ms")


def main():
    with origin() as base, tempfile.TemporaryDirectory() as folder, httpx.Client(trust_env=False) as client:
        large = f"one response of {len(rows(LARGE_ROWS)) / 1e6:.0f} MB"

        def download():
            return len(client.get(f"{base}/large").content)

        heading("Recording a loopback HTTP call, against the same call unrecorded")
        session = requests.Session()
        session.trust_env = False
        overhead("httpx", folder, calls(client, base, 200), 200, 1.15)
        overhead("requests", folder, calls(session, base, 200), 200, 1.15)
        overhead("aiohttp", folder, aiohttp_calls(base, 200), 200, 1.15)
        overhead(f"httpx, {large}", folder, download, 1, rounds=3)
        heading("The longest wait of another thread")
        upload = rows(2 * LARGE_ROWS)
        name = f"httpx, a JSON upload of {len(upload) / 1e6:.0f} MB"
        stalls(name, folder, lambda: client.post(f"{base}/charges", content=upload).status_code)
        stalls(f"httpx, {large}", folder, download)
        heading("Replaying one recording, with loading, the kernel guard and the comparison")
        for count in (1_000, 5_000):
            against_peers(f"{count:,} httpx calls", folder, calls(client, base, count), count, (1, 40))
        against_peers(large, folder, download)


if __name__ == "__main__":
    asyncio.run(serve()) if sys.argv[1:] == ["serve"] else main()
