"""The middleware, in this process. Importing it begins a start-up recording, so the tests import it late."""

import asyncio
import gzip
from contextlib import asynccontextmanager, contextmanager

import pytest
from flask import Flask, request
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from rewound.effects import port
from rewound.effects.gateway import Process
from tests.effects.support import assert_matches, findings, recordings_in, replay, text_on_disk


@port("db", shadow="stub")
def note(what):
    return f"noted {what}"


@contextmanager
def recording_stops():
    try:
        yield
    finally:
        for recorder in list(Process.recorders):
            recorder.stop()


def asgi_app(endpoint, **options):
    return Starlette(routes=[Route("/{rest:path}", endpoint, methods=["GET", "POST"])], **options)


def record_asgi(folder, app, *, inside=False, **sent):
    from rewound.effects.asgi import RecordMiddleware

    if inside:
        app.add_middleware(RecordMiddleware, folder=folder)
    with (
        recording_stops(),
        TestClient(app if inside else RecordMiddleware(app, folder), raise_server_exceptions=False) as client,
    ):
        client.request(**{"method": "POST", "url": "/caf%C3%A9/a%2Fb?x=1", **sent})
    (recording,) = recordings_in(folder)
    return recording


def record_wsgi(folder, app, **sent):
    from rewound.effects.wsgi import RecordMiddleware

    app.wsgi_app = RecordMiddleware(app.wsgi_app, folder)
    with recording_stops():
        app.test_client().post("/caf%C3%A9?x=1", buffered=True, **sent)
    (recording,) = recordings_in(folder)
    return recording


def flask_app(view):
    app = Flask(__name__)
    app.add_url_rule("/<path:rest>", "view", view, methods=["POST"])
    return app


def test_streams_and_background_work_belong_to_an_asgi_request(tmp_path):
    async def endpoint(request):
        chunks = (
            note(part) for part in (request.url.path, str(request.scope["raw_path"]), request.url.query)
        )
        return StreamingResponse(chunks, background=BackgroundTask(note, "afterwards"))

    recording = record_asgi(tmp_path, asgi_app(endpoint))
    assert len(recording.calls) == 4
    assert (
        assert_matches(recording, asgi_app(endpoint)).outcome["body"].startswith("noted /café/a/b".encode())
    )


def test_streams_and_closing_belong_to_a_wsgi_request(tmp_path):
    def view(rest):
        response = app.response_class(note(part) for part in (rest, request.form["a"]))
        response.call_on_close(lambda: note("afterwards"))
        return response

    app = flask_app(view)
    recording = record_wsgi(tmp_path, app, data={"a": "1"})
    assert len(recording.calls) == 3
    assert assert_matches(recording, app).outcome["body"] == "noted cafénoted 1".encode()
    assert len(recordings_in(tmp_path)) == 1


@pytest.mark.parametrize("inside", [False, True])
def test_a_request_that_fails_replays_wherever_the_middleware_sits(tmp_path, inside):
    app = asgi_app(lambda request: 1 / 0)
    recording = record_asgi(tmp_path, app, inside=inside)
    assert_matches(recording, app)
    assert "outcome" in findings(recording, asgi_app(lambda request: JSONResponse(1)))


def test_secrets_do_not_hide_in_compressed_bodies(tmp_path):
    async def endpoint(request):
        sent = gzip.decompress(await request.body()).decode()
        return JSONResponse({"sent": sent, "token": "out-4Rf6Tg"})

    app = GZipMiddleware(asgi_app(endpoint), minimum_size=1)
    recording = record_asgi(
        tmp_path, app, content=gzip.compress(b"password=in-1Qa2Ws"), headers={"content-encoding": "gzip"}
    )
    assert "password=" in text_on_disk(tmp_path)
    assert "1Qa2Ws" not in text_on_disk(tmp_path) and "4Rf6Tg" not in text_on_disk(tmp_path)
    assert_matches(recording, app)


def test_a_body_that_production_never_read_is_not_made_up(tmp_path):
    async def reading(request):
        return JSONResponse(len(await request.body()))

    ignoring = asgi_app(lambda request: JSONResponse(0))
    recording = record_asgi(tmp_path / "asgi", ignoring, content=b"abc")
    assert (findings(recording, ignoring), findings(recording, asgi_app(reading))) == (
        [],
        ["recording-incomplete"],
    )
    recording = record_wsgi(tmp_path / "wsgi", flask_app(lambda rest: ""), data=b"abc")
    assert findings(recording, flask_app(lambda rest: request.get_data()[:0])) == ["recording-incomplete"]


def test_the_lifespan_runs_under_the_guard(tmp_path):
    def app_that(starts):
        @asynccontextmanager
        async def lifespan(app):
            yield {"greeting": starts()}

        return asgi_app(lambda request: JSONResponse(request.state.greeting), lifespan=lifespan)

    recording = record_asgi(tmp_path, app_that(lambda: note("start")))
    assert assert_matches(recording, app_that(lambda: note("start"))).outcome["body"] == "noted start"
    assert replay(recording, app_that((tmp_path / "leak").touch)).attempts
    assert not (tmp_path / "leak").exists()


def test_periodic_work_sleeps_on_but_work_handed_to_a_start_up_task_is_not_overlooked(tmp_path):
    def app_that(hands_over):
        @asynccontextmanager
        async def lifespan(app):
            async def periodic():
                while True:
                    await asyncio.sleep(100)
                    note("tick")

            async def consumer():
                note(await inbox.get())

            inbox = asyncio.Queue()
            yield {"inbox": inbox, "tasks": [asyncio.create_task(work()) for work in (periodic, consumer)]}

        async def endpoint(request):
            if hands_over:
                request.state.inbox.put_nowait("charge")
            await asyncio.sleep(500 if hands_over is None else 0)
            return JSONResponse(None)

        return asgi_app(endpoint, lifespan=lifespan)

    recording = record_asgi(tmp_path, app_that(False))
    assert (findings(recording, app_that(None)), findings(recording, app_that(True))) == (
        [],
        ["recording-incomplete"],
    )


def test_a_failed_start_up_is_reported_without_its_secrets(tmp_path):
    from rewound.effects.asgi import RecordMiddleware

    async def broken(scope, receive, send):
        await send({"type": "lifespan.startup.failed", "message": "no postgresql://app:Zq7w-local@db/shop"})

    app = RecordMiddleware(Starlette(), tmp_path)
    TestClient(app).get("/")
    app.recorder.stop()
    message = replay(*recordings_in(tmp_path), broken).refusal.message
    assert "postgresql://app:" in message and "Zq7w" not in message


def test_a_response_that_the_server_rejects_is_named_and_the_app_hears_of_it(tmp_path):
    from rewound.effects.asgi import RecordMiddleware

    async def reject(message):
        raise RuntimeError("no such header")

    app = RecordMiddleware(JSONResponse({}), tmp_path)
    with recording_stops(), pytest.raises(RuntimeError, match="no such header"):
        asyncio.run(app({"type": "http", "method": "GET", "path": "/", "headers": []}, None, reject))
    assert recordings_in(tmp_path)[0].incomplete == ["the server raised RuntimeError at http.response.start"]


def test_a_responses_trailers_are_compared(tmp_path):
    from rewound.effects.asgi import RecordMiddleware

    def ending_with(status):
        async def app(scope, receive, send):
            assert "http.response.trailers" in scope["extensions"]
            await send({"type": "http.response.start", "status": 200, "trailers": True})
            await send({"type": "http.response.body", "body": b"done"})
            await send({"type": "http.response.trailers", "headers": [(b"grpc-status", status)]})

        return app

    async def send(message):
        pass

    scope = {"type": "http", "method": "GET", "path": "/", "headers": []}
    with recording_stops():
        app = RecordMiddleware(ending_with(b"0"), tmp_path)
        asyncio.run(app(scope | {"extensions": {"http.response.trailers": {}}}, None, send))
    (recording,) = recordings_in(tmp_path)
    assert assert_matches(recording, ending_with(b"0")).outcome["trailers"] == {"grpc-status": "0"}
    assert findings(recording, ending_with(b"13")) == ["outcome"]
