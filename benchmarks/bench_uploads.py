"""What large bodies do to the other requests of a recorded uvicorn worker, and to its memory."""

import http.client
import json
import os
import random
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import duration, heading, row
from tests.support import free_port, serving

MB = 1 << 20
APP = """
import os

async def api(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200})
    for _ in range(int(scope["query_string"] or 0)):
        await send({"type": "http.response.body", "body": os.urandom(1 << 16), "more_body": True})
    await send({"type": "http.response.body", "body": b"ok"})

app = api
if os.environ["RECORDED"]:
    from rewound.effects.asgi import RecordMiddleware

    app = RecordMiddleware(api, "recordings", max_folder_bytes=1 << 33)
"""


def bodies(megabytes):
    rows = [{"id": n, "name": f"item {n}", "price": n / 7} for n in range(megabytes * MB // 62)]
    return {"binary": random.Random(1).randbytes(megabytes * MB), "JSON": json.dumps(rows).encode()}


def ask(port, path, body=None):
    began, connection = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST" if body else "GET", path, body)
    response = connection.getresponse()
    while response.read(MB):
        pass
    connection.close()
    assert response.status == 200
    return time.perf_counter() - began


@contextmanager
def server(recorded):
    """Yields the port, the process's id, and a function that says whether all requests so far are written."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(APP)
        command = [sys.executable, "-m", "uvicorn", "app:app", "--port", port, "--lifespan", "off"]
        options = {"cwd": folder, "env": os.environ | {"RECORDED": "1" * recorded}, "stderr": -3}
        with serving(command, port, **options) as process:

            def caught_up():
                ask(port, marker := f"/marker-{time.monotonic_ns()}")
                while recorded and not any(marker.encode() in file.read_bytes() for file in newest(folder)):
                    time.sleep(0.05)

            caught_up()
            yield port, process.pid, caught_up


def newest(folder):
    return [
        file for file in sorted(Path(folder).glob("recordings/*.json"))[-500:] if file.stat().st_size < MB
    ]


def slowest_wait(recorded, body):
    """Of small requests, from the upload's start until its recording is on disk."""
    with server(recorded) as (port, _, caught_up):
        upload = threading.Thread(target=lambda: (ask(port, "/upload", body), caught_up(), time.sleep(0.5)))
        upload.start()
        slowest = 0
        while upload.is_alive():
            slowest = max(slowest, ask(port, "/health"))
            time.sleep(0.005)
        return slowest


def peak(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def peaks(recorded, requests):
    """The peak memory of the worker, and of the process that writes for it."""
    with server(recorded) as (port, pid, caught_up), ThreadPoolExecutor(12) as clients:
        list(clients.map(lambda request: ask(port, *request), requests))
        caught_up()
        children = [
            child
            for file in Path(f"/proc/{pid}/task").glob("*/children")
            for child in file.read_text().split()
        ]
        return peak(pid), sum(map(peak, children))


if __name__ == "__main__":
    heading("Large bodies, under uvicorn")
    for kind, body in bodies(20).items():
        ours, bare = (sorted(slowest_wait(recorded, body) for _ in range(3))[1] for recorded in (True, False))
        name, more = f"Slowest other request during a 20 MB upload, {kind}", ours - bare
        row(name, duration(ours), duration(bare), f"{more * 1e3:+.0f} ms", "at most +50 ms", more <= 0.05)
    mix = [("/upload", body) for size in (1, 5, 20, 60, 90) for body in bodies(size).values()] * 3
    mix += [(f"/download?{size * 16}",) for size in (5, 20, 60, 200)] * 2
    random.Random(2).shuffle(mix)
    (ours, helper), (bare, _) = peaks(True, mix), peaks(False, mix)
    name, more = (
        f"Peak memory of the worker, {len(mix)} bodies of 1 to 200 MB, 12 at once",
        (ours - bare) / MB,
    )
    row(name, f"{ours / MB:.0f} MB", f"{bare / MB:.0f} MB", f"{more:+.0f} MB", "at most +256 MB", more <= 256)
    row("Peak memory of its helper process", f"{helper / MB:.0f} MB", "", "")
