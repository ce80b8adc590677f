"""Records a WSGI app: each request is an invocation, and its response is the outcome.

Importing this module begins the start-up recording, so import it before the app's own modules.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rewound.effects.gateway import scope_var
from rewound.effects.record.capture import Capture
from rewound.effects.record.recorder import watch_startup
from rewound.effects.record.web import Middleware, ServedRequest, header_map

Environ = dict[str, Any]
# The request's fields, and their keys in the environ.
FIELDS = {
    "method": "REQUEST_METHOD",
    "path": "PATH_INFO",
    "query": "QUERY_STRING",
    "root_path": "SCRIPT_NAME",
    "scheme": "wsgi.url_scheme",
    "protocol": "SERVER_PROTOCOL",
    "server_name": "SERVER_NAME",
    "server_port": "SERVER_PORT",
    "client": "REMOTE_ADDR",
    "client_port": "REMOTE_PORT",
    "user": "REMOTE_USER",
    "uri": "RAW_URI",
    "input_terminated": "wsgi.input_terminated",
}
BARE_HEADERS = ("CONTENT_TYPE", "CONTENT_LENGTH")


class RecordMiddleware(Middleware):
    def __call__(self, environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        if not self.recorder.sampled():
            return self.app(environ, start_response)  # type: ignore[no-any-return]
        capture = self.recorder.begin("wsgi", f"{environ['REQUEST_METHOD']} {environ.get('PATH_INFO', '')}")
        served, arrived = ServedRequest(capture), dict(environ)
        capture.complete = lambda: served.store(_request(arrived))
        environ["wsgi.input"] = _WatchedInput(environ["wsgi.input"], served)
        response = _WatchedResponse(capture, served, self.recorder.keep)
        return response.begin(lambda: self.app(environ, watched_start(start_response, served)))


def watched_start(start_response: Callable[..., Any], served: ServedRequest) -> Callable[..., Any]:
    def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Callable[[bytes], Any]:
        served.status, served.headers = int(status[:3]), list(headers)
        write = start_response(status, headers, *error)

        def watched_write(chunk: bytes) -> Any:
            served.keep(served.sent, chunk)
            return write(chunk)

        return watched_write

    return start


class _WatchedResponse:
    """The app runs on while its response is iterated and closed, so the invocation lasts until then."""

    def __init__(self, capture: Capture, served: ServedRequest, keep: Callable[[Capture], None]) -> None:
        self._capture, self._served, self._keep = capture, served, keep
        self._finished = self._kept = False

    def begin(self, call_app: Callable[[], Iterable[bytes]]) -> Iterable[bytes]:
        try:
            self._response = self._in_scope(call_app)
        except BaseException:
            self._kept = True
            self._keep(self._capture)
            raise
        return self

    def __iter__(self) -> Iterator[bytes]:
        chunks = self._in_scope(iter, self._response)
        while (chunk := self._in_scope(next, chunks, None)) is not None:
            self._served.keep(self._served.sent, chunk)
            yield chunk
        self._finished = True
        if not hasattr(self._response, "close"):
            self.close()

    def close(self) -> None:
        if self._kept:
            return
        self._kept = True
        try:
            self._note_if_cut_short()
            if hasattr(self._response, "close"):
                self._in_scope(self._response.close)
        finally:
            self._keep(self._capture)

    def __del__(self) -> None:
        if not self._kept:  # Test clients seldom close a response.
            self._note_if_cut_short()
            self._keep(self._capture)

    def _note_if_cut_short(self) -> None:
        served = self._served
        if self._finished or served.error is not None:
            return
        if header_map(served.headers).get("content-length") != str(sum(map(len, served.sent))):
            self._capture.incomplete("the client disconnected before the response was sent")

    def _in_scope(self, step: Callable[..., Any], *args: Any) -> Any:
        token = scope_var.set(self._capture.root)
        try:
            return step(*args)
        except Exception as error:
            self._served.error = error
            raise
        except BaseException as error:
            self._capture.incomplete(f"it was interrupted by {type(error).__name__}")
            raise
        finally:
            scope_var.reset(token)


class _WatchedInput:
    def __init__(self, stream: Any, served: ServedRequest) -> None:
        self._stream, self._served = stream, served

    def _noted(self, data: bytes, size: tuple[int | None, ...]) -> bytes:
        self._served.keep(self._served.received, data)
        if not data and size != (0,):
            self._served.received_all = True
        return data

    def read(self, *size: int | None) -> bytes:
        if size in ((), (None,), (-1,)):
            self._served.received_all = True
        return self._noted(self._stream.read(*size), size)

    def readline(self, *size: int | None) -> bytes:
        return self._noted(self._stream.readline(*size), size)

    def readlines(self, hint: int = -1) -> list[bytes]:
        return list(self)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")


def _request(environ: Environ) -> dict[str, Any]:
    headers = {
        key.removeprefix("HTTP_").replace("_", "-").lower(): value
        for key, value in environ.items()
        if key.startswith("HTTP_") or (key in BARE_HEADERS and value)
    }
    return {field: environ[key] for field, key in FIELDS.items() if key in environ} | {"headers": headers}


watch_startup()
