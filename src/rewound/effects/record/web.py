"""A request to a web app and its response, in the one form that ASGI and WSGI share."""

import gzip
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec

from rewound.effects.codec import Deferred, UnencodableError, plain_text
from rewound.effects.codec.large import parsed
from rewound.effects.gateway import Run, current
from rewound.effects.record.capture import MAX_BYTES, Capture
from rewound.effects.record.recorder import Recorder
from rewound.effects.recording import Kind

Headers = dict[str, Any]  # A name in lower case, to its value or to a list of them.
UNREAD_BODY = "reading more of the request's body than production did"
_SMALL_PIECE_BYTES = 1 << 16
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class ServedRequest:
    """Collects one request's body and its response as they pass, for a recording or for a replay."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.received: list[bytes] = run.buffer()
        self.received_all = False
        self.status: int | None = None
        self.headers: list[tuple[str, str]] = []
        self.more: dict[str, list[tuple[str, str]]] = {}  # Trailers and the like, by their kind.
        self.sent: list[bytes] = run.buffer()
        self.error: BaseException | None = None

    def keep(self, chunks: list[bytes], chunk: bytes | str) -> None:
        if chunk and self.run.grow(len(chunk)):
            chunks.append(chunk.encode() if isinstance(chunk, str) else bytes(chunk))
            # Small pieces take far more memory than they count for, and a snapshot would copy them.
            while len(chunks) > 1 and len(chunks[-2]) <= min(2 * len(chunks[-1]), _SMALL_PIECE_BYTES):
                chunks[-2:] = [chunks[-2] + chunks[-1]]

    def failed(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self.error = error
        elif not self.run.replaying:
            self.run.incomplete(f"it was interrupted by {type(error).__name__}")

    def response(self) -> Deferred:
        """Raises the app's exception if it never began a response."""
        if self.status is None and self.error is not None:
            raise self.error
        more = {kind: header_map(pairs) for kind, pairs in self.more.items() if self.run.version > 1}
        return Deferred(response_form, self.status, header_map(self.headers), self.sent, self.error, more)

    def store(self, capture: Capture, request: dict[str, Any]) -> None:
        """Fills the capture in. It runs off the request's path."""
        headers = request["headers"]
        expected = headers.get("content-length", None if "transfer-encoding" in headers else "0")
        whole = self.received_all or expected == str(sum(map(len, self.received)))
        capture.input = capture.snapshot(
            Deferred(request_form, request, self.received, whole), ("request", "input")
        )
        if self.status is None and self.error is not None:
            capture.raised = capture.snapshot(self.error, ("request", "outcome"))
        else:
            capture.returned = capture.snapshot(self.response(), ("request", "outcome"))
        self.error = None  # Its traceback holds the app's frames, and they hold this.


class Middleware:
    """Records each sampled request to `app` in `folder`. The other options are a `Recorder`'s."""

    _KIND: Kind
    _METHOD: str  # The keys of a request's method and path.
    _PATH: str

    def __init__(self, app: Any, folder: str | os.PathLike[str], sample: float = 1.0, **options: Any) -> None:
        self.app = app
        self.recorder = Recorder(folder, sample, **options).join()

    def __getattr__(self, name: str) -> Any:
        if name == "app":
            raise AttributeError(name)
        return getattr(self.app, name)

    def _begin(self, request: Any) -> tuple[Capture, ServedRequest] | None:
        """Begins to record the request if it is sampled. It never raises."""
        try:
            method, path = request[self._METHOD], request.get(self._PATH, "")
            if number := self.recorder.sampled(method, path):
                capture = self.recorder.begin(self._KIND, f"{method} {path}", number)
                self._follow(request, capture, served := ServedRequest(capture))
                return capture, served
        except Exception as error:
            self.recorder.lost(error)
        return None

    def _follow(self, request: Any, capture: Capture, served: ServedRequest) -> None:
        """Notes the request as it arrived."""
        raise NotImplementedError


def request_form(request: dict[str, Any], pieces: list[bytes], whole: bool) -> dict[str, Any]:
    body = _decompressed(_joined(pieces), request["headers"])
    if body is None:
        raise UnencodableError(f"a body that is encoded as {request['headers']['content-encoding']}")
    return request | {"body": body} | ({} if whole else {"unread": True})


def response_form(
    status: int | None, headers: Headers, pieces: list[bytes], error: object, more: Headers
) -> dict[str, Any]:
    headers.pop("content-length", None)
    response = {"status": status, "headers": headers, "body": _readable(_joined(pieces), headers)} | more
    return response if error is None else response | {"error": error}


def _joined(pieces: list[bytes]) -> bytes:
    """Empties `pieces`, so that a large body is held once."""
    body = b"".join(pieces)
    pieces.clear()
    return body


def header_map(pairs: Iterable[tuple[str, str]]) -> Headers:
    grouped: dict[str, list[str]] = {}
    for name, value in pairs:
        grouped.setdefault(plain_text(name).lower(), []).append(plain_text(value))
    return {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}


def as_sent(request: dict[str, Any]) -> tuple[list[tuple[str, str]], bytes]:
    """A recorded request's headers and body. A stand-in may have changed the body's length."""
    headers, body = dict(request["headers"]), bytes(memoryview(request["body"]))
    if body and headers.get("content-encoding", "identity") != "identity":
        body = gzip.compress(body, mtime=0) if "gzip" in headers["content-encoding"] else zlib.compress(body)
    if "content-length" in headers and not request.get("unread"):
        headers["content-length"] = str(len(body))
    pairs = [
        (name, v) for name, value in headers.items() for v in (value if type(value) is list else [value])
    ]
    return pairs, body


def refuse_unread_body() -> None:
    if scope := current():
        scope.incomplete(UNREAD_BODY)


def _decompressed(body: bytes, headers: Headers) -> bytes | None:
    """Redaction cannot see into a compressed body, so none is ever stored. None means that it cannot be opened."""
    if not body or headers.get("content-encoding", "identity") == "identity":
        return body
    with suppress(zlib.error):
        stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        plain = stream.decompress(body, MAX_BYTES)
        return plain if stream.eof and not stream.unused_data else None
    return None


def _readable(body: bytes, headers: Headers) -> object:
    plain = _decompressed(body, headers)
    if plain is None:
        return {"sha256": sha256(body).hexdigest()}
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        if "json" in str(headers.get("content-type")):
            return parsed(plain, msgspec.json.decode)
    return plain
