"""Records a WSGI app: each request is an invocation, and its response is the outcome.

Importing this module begins the start-up recording, so import it before the app's own modules.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rewound.effects.gateway.boundary import safely
from rewound.effects.gateway.spies import Spy, passing, within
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
_READS = frozenset({"read", "read1", "readline", "readlines", "readinto", "readinto1", "__next__", "seek"})


class RecordMiddleware(Middleware):
    _KIND, _METHOD, _PATH = "wsgi", "REQUEST_METHOD", "PATH_INFO"

    def __call__(self, environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        if (begun := self._begin(environ)) is None:
            return self.app(environ, start_response)  # type: ignore[no-any-return]
        capture, served = begun
        watched = _WatchedResponse(capture, served, self.recorder.keep)
        return watched.begin(self.app, environ, watched_start(start_response, served))  # type: ignore[no-any-return]

    def _follow(self, request: Environ, capture: Capture, served: ServedRequest) -> None:
        arrived = dict(request)
        capture.complete = lambda: served.store(capture, _request(arrived))
        if (stream := request.get("wsgi.input")) is not None:
            request["wsgi.input"] = Spy(stream, capture, _READS, _InputNotes(served, stream).report)


def watched_start(start_response: Callable[..., Any], served: ServedRequest) -> Callable[..., Any]:
    def note(status: str, headers: Any = (), *_: Any, **named: Any) -> None:
        pairs = named.get("response_headers", headers)
        if isinstance(pairs, Iterator):
            raise TypeError("the server has used the headers up")
        served.status, served.headers = int(status[:3]), list(pairs)

    def start(*args: Any, **kwargs: Any) -> Callable[[bytes], Any]:
        write = start_response(*args, **kwargs)
        safely(served.run, note, *args, **kwargs)

        def watched_write(*chunk: bytes, **named: bytes) -> Any:
            safely(served.run, served.keep, served.sent, *chunk, *named.values())
            return write(*chunk, **named)

        return watched_write

    return start


class _WatchedResponse:
    """The app runs on while its response is iterated and closed, so the invocation lasts until then."""

    _response: Any = None
    _close: Any = None

    def __init__(self, capture: Capture, served: ServedRequest, keep: Callable[[Capture], None]) -> None:
        self._capture, self._served, self._keep = capture, served, keep
        self._finished = self._kept = False
        self._chunks: Iterator[bytes] | None = None

    def begin(self, app: Any, environ: Environ, start_response: Callable[..., Any]) -> Any:
        """Calls the app. What the server treats in a way of its own, a list or a file, it gets as it is."""
        try:
            response = self._response = within(self._capture.root, app, environ, start_response)
        except BaseException as error:
            safely(self._capture, self._served.failed, error)
            self._end()
            raise
        wrapper = environ.get("wsgi.file_wrapper")
        if type(response) in (list, tuple):
            safely(self._capture, self._keep_all, response)
        elif wrapper and safely(self._capture, self._keep_file, response, wrapper) is not False:
            if safely(self._capture, self._follow_closing, response):
                return response
        else:
            self._close = getattr(response, "close", None)
            if hasattr(type(response), "__len__"):
                self.__class__ = _SizedResponse
            return self
        self._end()
        return response

    def __getattr__(self, name: str) -> Any:
        return getattr(self._response, name)

    def __iter__(self) -> Iterator[bytes]:
        return passing(self._response, self._capture, self._note, self._capture.root)

    def __next__(self) -> bytes:
        self._chunks = self._chunks or iter(self)
        return next(self._chunks)

    def close(self) -> None:
        try:
            if self._close is not None:
                within(self._capture.root, self._close)
        except BaseException as error:
            safely(self._capture, self._served.failed, error)
            raise
        finally:
            self._end()

    def _end(self) -> None:
        if not self._kept:
            self._kept = True
            safely(self._capture, self._note_if_cut_short)
            self._keep(self._capture)

    __del__ = _end  # Test clients seldom close a response.

    def _note(self, chunk: bytes, ending: BaseException | None) -> None:
        if ending is None:
            self._served.keep(self._served.sent, chunk)
        elif not isinstance(ending, StopIteration):
            self._served.failed(ending)
        else:
            self._finished = True
            if self._close is None:
                self._end()

    def _keep_all(self, chunks: Iterable[bytes]) -> None:
        self._finished = True
        for chunk in chunks:
            self._served.keep(self._served.sent, chunk)

    def _keep_file(self, response: Any, wrapper: Any) -> bool:
        """Reads a file on disk that the server will send by itself. False for any other response."""
        if isinstance(wrapper, type) and not isinstance(response, wrapper):  # uWSGI's gives the file back.
            return False
        file: Any = getattr(response, "filelike", None) or getattr(response, "file", response)
        try:
            start, found = file.tell(), os.fstat(file.fileno())
        except (OSError, AttributeError, ValueError):
            return False
        size = found.st_size - start
        size = min(size, int(header_map(self._served.headers).get("content-length", size)))
        self._finished = True
        if self._capture.grow(size):
            self._served.sent.append(os.pread(file.fileno(), size, start))
        return True

    def _follow_closing(self, response: Any) -> bool:
        self._close = getattr(response, "close", None)
        if self._close is None or not hasattr(response, "__dict__"):
            return False
        response.close, self._response = self.close, None
        return True

    def _note_if_cut_short(self) -> None:
        served = self._served
        if self._finished or served.error is not None:
            return
        if header_map(served.headers).get("content-length") != str(sum(map(len, served.sent))):
            self._capture.incomplete("the client disconnected before the response was sent")


class _SizedResponse(_WatchedResponse):
    """Servers work Content-Length out for a response of one piece."""

    def __len__(self) -> int:
        return len(self._response)


class _InputNotes:
    """Keeps each byte of the request's body once, although the app may seek back and read it again."""

    def __init__(self, served: ServedRequest, stream: Any) -> None:
        self._served, self._stream = served, stream
        self._at = self._known = 0

    def report(self, method: str, args: Any, kwargs: Any, result: Any, error: BaseException | None) -> None:
        asked: Any = next(iter((*args, *kwargs.values())), None)
        if isinstance(error, StopIteration):
            self._served.received_all = True
        elif error is not None:
            if method != "seek":
                self._served.run.incomplete(f"reading the request's body raised {type(error).__name__}")
        elif method == "seek":
            self._at = self._stream.tell()
        elif method.startswith("readinto"):
            self._keep(memoryview(asked).cast("B")[:result], result == 0 and len(asked) > 0)
        else:
            data = b"".join(result) if method == "readlines" else result
            everything = method in ("read", "readlines") and (asked is None or asked < 0)
            self._keep(data, everything or (not data and asked != 0))

    def _keep(self, data: Any, ended: bool) -> None:
        if self._at > self._known and data:
            self._served.run.incomplete("the app skipped a part of the request's body")
        elif self._at <= self._known:
            self._served.keep(self._served.received, data[self._known - self._at :])
            self._known = max(self._known, self._at + len(data))
            self._served.received_all |= ended
        self._at += len(data)


def _request(environ: Environ) -> dict[str, Any]:
    headers = {
        key.removeprefix("HTTP_").replace("_", "-").lower(): value
        for key, value in environ.items()
        if key.startswith("HTTP_") or (key in BARE_HEADERS and value)
    }
    return {field: environ[key] for field, key in FIELDS.items() if key in environ} | {"headers": headers}


watch_startup()
