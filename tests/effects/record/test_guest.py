"""Recording is a guest: the app behaves as it would without it."""

import asyncio
import http.client
import io
import os
import random
import secrets
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from multiprocessing.pool import ThreadPool
from wsgiref.util import FileWrapper, setup_testing_defaults

import jwt
import pytest
from itsdangerous import URLSafeTimedSerializer

from rewound.effects import Recorder, port, recorded
from rewound.limiter import Limiter
from tests.effects.faults import survive_every_fault
from tests.effects.support import recordings_in, replay_cli, write_app
from tests.support import free_port, serving

KEY = "k" * 40


@port("db", shadow="stub")
def note(what):
    return f"noted {what}"


@port("db", shadow="stub")
def rows():
    yield from "ab"


def python(code, **env):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True)


def in_threads():
    thread = threading.Thread(target=note, args=["thread"])
    thread.start()
    thread.join()
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        return executor.submit(note, 1).result(), pool.map(note, "ab"), list(pool.imap(note, "cd"))


async def in_tasks():
    return await asyncio.gather(asyncio.to_thread(note, 1), asyncio.sleep(0, "slept"))


def time_and_chance():
    values = time.time(), time.monotonic(), time.strftime("%c"), datetime.now(), uuid.uuid4(), uuid.uuid1()
    values += random.random(), random.Random().random(), secrets.token_hex(), secrets.choice("ab")
    return [type(value).__name__ for value in values]


def credentials():
    serializer = URLSafeTimedSerializer(KEY)
    return serializer.loads(serializer.dumps("a")), jwt.decode(jwt.encode({"a": "b"}, KEY), KEY, ["HS256"])


LIMITER = Limiter("gcra 1000000/1s", name="api")


@pytest.mark.parametrize(
    "body",
    [
        in_threads,
        in_tasks,
        time_and_chance,
        credentials,
        lambda: list(rows()),
        lambda: [LIMITER.check("a").allowed, *(each.allowed for each in LIMITER.check_many(iter("bc")))],
    ],
)
def test_a_fault_at_any_step_never_reaches_the_app(tmp_path, body):
    survive_every_fault(tmp_path, body)


@pytest.mark.parametrize("respond", [list, iter, lambda _: FileWrapper(open(__file__, "rb"))])  # noqa: SIM115
def test_a_fault_at_any_step_of_the_wsgi_middleware_never_reaches_the_app(tmp_path, respond):
    from rewound.effects.wsgi import RecordMiddleware

    def app(environ, start_response):
        read = environ["wsgi.input"].readline() + environ["wsgi.input"].read()
        start_response("200 OK", [("X-Read", read.decode())])
        return respond([note("a").encode(), b"!"])

    def request(app):
        environ, started = {"wsgi.input": io.BytesIO(b"a\nb"), "wsgi.file_wrapper": FileWrapper}, []
        setup_testing_defaults(environ)
        response = app(environ, lambda *head: started.extend(head))
        body = b"".join(response)
        getattr(response, "close", list)()
        return started, body

    survive_every_fault(tmp_path, request, middleware=lambda folder: RecordMiddleware(app, folder))


def test_a_fault_at_any_step_of_the_asgi_middleware_never_reaches_the_app(tmp_path):
    from rewound.effects.asgi import RecordMiddleware

    async def app(scope, receive, send):
        if scope["type"] == "http":
            body = note((await receive())["body"]).encode()
            await send({"type": "http.response.start", "status": 200, "headers": [(b"a", b"b")]})
            await send({"type": "http.response.body", "body": body})

    async def request(app):
        sent, inbox = asyncio.Queue(), asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": b"a"})
        await app({"type": "http", "method": "POST", "path": "/", "headers": []}, inbox.get, sent.put)
        return sent.get_nowait(), sent.get_nowait()

    survive_every_fault(tmp_path, request, middleware=lambda folder: RecordMiddleware(app, folder))


LOOSE_APP = """
from rewound.effects import asgi, wsgi

def plain_wsgi(environ, start):
    path, body = environ["PATH_INFO"], environ["wsgi.input"]
    read = {
        "/size": lambda: body.read(size=2) if "gunicorn.socket" in environ else body.read(2),
        "/next": lambda: next(body),
        "/lines": lambda: b"|".join(body.readlines()),
        "/again": lambda: (body.read(), body.seek(0), body.read())[2] if hasattr(body, "seek") else b"",
    }.get(path, bytes)()
    start("200 OK", [], exc_info=None)
    return environ.get("wsgi.file_wrapper", iter)(open("app.py", "rb")) if path == "/file" else [read]

async def plain_asgi(scope, receive, send):
    headers = [("x-a", "b")] if scope["path"] == "/size" else iter([(b"x-a", b"b")])
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"ok"})

recorded_wsgi, recorded_asgi = wsgi.RecordMiddleware(plain_wsgi, "out"), asgi.RecordMiddleware(plain_asgi, "out")
"""
SERVERS = {
    "gunicorn": "gunicorn --bind 127.0.0.1:{port} --no-control-socket app:{side}_wsgi",
    "gevent": "gunicorn --bind 127.0.0.1:{port} --no-control-socket -k gevent --preload app:{side}_wsgi",
    "gevent, patched first": "gunicorn --bind 127.0.0.1:{port} --no-control-socket -k gevent app:{side}_wsgi",
    "waitress": "waitress --listen 127.0.0.1:{port} app:{side}_wsgi",
    "uvicorn": "uvicorn --port {port} --lifespan off --http h11 app:{side}_asgi",
}


@contextmanager
def answers(folder, server, side):
    port, found = free_port(), []
    with serving(
        [sys.executable, "-m", *SERVERS[server].format(port=port, side=side).split()], port, cwd=folder
    ):
        for path in ("/size", "/next", "/lines", "/again", "/file"):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
            connection.request("POST", path, b"one\ntwo\n")
            response = connection.getresponse()
            found.append(
                (
                    response.status,
                    [h for h in response.getheaders() if h[0].lower() != "date"],
                    response.read(),
                )
            )
            connection.close()
        yield found


@pytest.mark.parametrize("server", SERVERS)
def test_whatever_the_server_accepts_passes_the_middleware_and_replays(tmp_path, server):
    write_app(tmp_path, LOOSE_APP)
    with answers(tmp_path, server, "plain") as expected, answers(tmp_path, server, "recorded") as found:
        deadline = time.monotonic() + 30
        while len(recordings_in(tmp_path / "out")) < 5 and time.monotonic() < deadline:
            time.sleep(0.05)
    assert found == expected and {status for status, *_ in found} == {200}
    app = "app:recorded_asgi" if server == "uvicorn" else "app:recorded_wsgi"
    verdicts = {
        each["entry"]: each["verdict"] for each in replay_cli(tmp_path, "out", "--app", app)[1]["recordings"]
    }
    del verdicts["POST /again"]  # The app asks what kind of server it runs under.
    assert list(verdicts.values()) == ["matched"] * 4


def test_the_server_gets_its_own_file_wrapper_back(tmp_path):
    from rewound.effects.wsgi import RecordMiddleware

    def app(environ, start_response):
        start_response("200 OK", [("Content-Length", "12")])
        return environ["wsgi.file_wrapper"](open(__file__, "rb"))

    middleware = RecordMiddleware(app, tmp_path)
    with middleware.recorder:
        response = middleware({"REQUEST_METHOD": "GET", "wsgi.file_wrapper": FileWrapper}, lambda *_: None)
        assert type(response) is FileWrapper and response.filelike.tell() == 0
        response.close()
    assert response.filelike.closed
    assert recordings_in(tmp_path)[0].outcome.returned["body"] == {"$bytes": '"""Recording'}


ON = "import rewound.effects.wsgi"
TRAVEL = (
    "with time_machine.travel(0, tick=False): assert time.time() == datetime.datetime.now().timestamp() == 0"
)
NEIGHBOURS = {
    "time-machine, imported later": f"{ON}, time_machine, time, datetime\n{TRAVEL}\nassert time.time()",
    "time-machine, imported first": f"import time_machine, time, datetime; {ON}\n{TRAVEL}\nassert time.time()",
    "cloudpickle": f"""{ON}, cloudpickle, datetime, os, time, uuid
for function in (datetime.datetime.now, datetime.date.today, time.time, os.urandom, uuid.uuid1):
    assert cloudpickle.loads(cloudpickle.dumps(function)) == function""",
    "Django's migrations": f"""import datetime, time, uuid
from django.db.migrations.writer import MigrationWriter
written = lambda: [MigrationWriter.serialize(each) for each in (time.time, uuid.uuid1, datetime.datetime.now)]
before = written(); {ON}; assert written() == before""",
    "Numba": f"import numba, random; numba.njit(lambda: 1)(); {ON}; assert numba.njit(lambda: random.random())() < 1",
}


@pytest.mark.parametrize("library", NEIGHBOURS)
def test_libraries_that_know_the_clocks_and_generators_by_sight_still_work(library):
    if library == "Numba":
        pytest.importorskip("numba")
    done = python(NEIGHBOURS[library])
    assert done.returncode == 0, done.stderr


def test_switched_off_it_patches_nothing_and_writes_nothing(tmp_path):
    code = f"""
import asyncio, datetime, os, random, sqlite3, subprocess, threading, time
owners = time, os, random, datetime.datetime, sqlite3.Cursor, threading.Thread, asyncio.BaseEventLoop
state = lambda: [[*map(id, vars(owner).values())] for owner in owners] + [subprocess.run.__code__]
random.Random("a text")  # Since Python 3.13 this imports a hash into the module.
before = state()
from rewound.effects import Recorder, recorded, wsgi
with Recorder({str(tmp_path)!r}):
    assert recorded(lambda: 1)() == 1
    assert wsgi.RecordMiddleware(lambda *_: [b"a"], {str(tmp_path)!r})({{"REQUEST_METHOD": "GET"}}, None) == [b"a"]
assert state() == before
"""
    assert (python(code, REWOUND="off").stderr, os.listdir(tmp_path)) == ("", [])
    assert "AssertionError" in python(code).stderr


def test_a_second_recorder_is_refused_and_the_first_goes_on(tmp_path):
    with Recorder(tmp_path / "first"):
        with pytest.raises(RuntimeError, match="first already"):
            Recorder(tmp_path / "second").start()
        recorded(lambda: note(1))()
    assert len(recordings_in(tmp_path / "first")) == 1


def test_a_middleware_inside_another_leaves_the_request_to_the_outer(tmp_path):
    from rewound.effects.wsgi import RecordMiddleware

    inner = RecordMiddleware(lambda _, start: start("200 OK", []) and [note(1).encode()], tmp_path / "inner")
    outer = RecordMiddleware(inner, tmp_path / "outer")
    with inner.recorder, outer.recorder:
        outer({"REQUEST_METHOD": "GET"}, lambda *_: None)
    assert (recordings_in(tmp_path / "inner"), len(recordings_in(tmp_path / "outer")[0].calls)) == ([], 1)
