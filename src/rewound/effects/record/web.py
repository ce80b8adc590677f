"""A request to a web app and its response, in the one form that ASGI and WSGI share."""

import gzip
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec

from rewound.effects.gateway import current
from rewound.effects.record.capture import MAX_BYTES, Capture
from rewound.effects.record.recorder import Recorder
from rewound.effects.recording import Outcome

Headers = dict[str, Any]  # A name in lower case, to its value or to a list of them.
UNREAD_BODY = "reading more of the request's body than production did"
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Middleware:
    """Records each sampled request to `app` in `folder`. The other options are a `Recorder`'s."""

    def __init__(self, app: Any, folder: str | os.PathLike[str], sample: float = 1.0, **limits: int) -> None:
        self.app = app
        self.recorder = Recorder(folder, sample, **limits).start()

    def __getattr__(self, name: str) -> Any:
        if name == "app":
            raise AttributeError(name)
        return getattr(self.app, name)


class ServedRequest:
    """Collects one request's body and its response as they pass. With no capture, it collects for a replay."""

    def __init__(self, capture: Capture | None = None) -> None:
        self._capture = capture
        self.received: list[bytes] = []
        self.received_all = False
        self.status: int | None = None
        self.headers: list[tuple[str, str]] = []
        self.sent: list[bytes] = []
        self.error: BaseException | None = None

    def keep(self, chunks: list[bytes], chunk: bytes) -> None:
        if chunk and (self._capture is None or self._capture.grow(len(chunk))):
            chunks.append(bytes(chunk))

    def response(self) -> dict[str, Any]:
        """Raises the app's exception if it never began a response."""
        if self.status is None and self.error is not None:
            raise self.error
        headers = header_map(self.headers)
        headers.pop("content-length", None)
        response = {
            "status": self.status,
            "headers": headers,
            "body": _readable(b"".join(self.sent), headers),
        }
        return response if self.error is None else response | {"error": self.error}

    def store(self, request: dict[str, Any]) -> None:
        """Fills the capture in. It runs off the request's path."""
        capture: Any = self._capture
        headers, body = request["headers"], b"".join(self.received)
        plain = _decompressed(body, headers)
        if plain is None:
            capture.incomplete(f"the request's body is encoded as {headers['content-encoding']}")
        expected = headers.get("content-length", None if "transfer-encoding" in headers else "0")
        whole = self.received_all or expected == str(len(body))
        capture.size -= len(body) + sum(map(len, self.sent))  # The snapshots count them again.
        request |= {"body": plain or b"", **({} if whole else {"unread": True})}
        capture.input = capture.snapshot(request, ("request", "input"))
        if self.status is None and self.error is not None:
            capture.outcome = Outcome(raised=capture.snapshot(self.error, ("request", "outcome")))
        else:
            capture.outcome = Outcome(capture.snapshot(self.response(), ("request", "outcome")))


def header_map(pairs: Iterable[tuple[str, str]]) -> Headers:
    grouped: dict[str, list[str]] = {}
    for name, value in pairs:
        grouped.setdefault(name.lower(), []).append(str(value))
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
            return msgspec.json.decode(plain)
    return plain
