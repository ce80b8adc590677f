"""A response as its answer: the body whole and decompressed, so that no secret hides across two chunks.

`end` says why a body stops early: `unread` (the app read no further), `cancelled`, or `cut` by the server.
"""

import zlib
from http import HTTPStatus
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal

import msgspec

from rewound.effects.adapters.http import codings
from rewound.effects.adapters.http.request import Form, Headers, grouped, readable, text
from rewound.effects.gateway import Scope

UNREAD, CANCELLED, CUT = "unread", "cancelled", "cut"
_USUAL_VERSION = "HTTP/1.1"
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_CHECKSUMS = ("x-amz-crc32", "x-amz-checksum-", "content-md5")


# The status, the reason, the version and the headers.
Head = tuple[int, str | bytes, str | bytes, Headers]
# For a body that was watched beneath its framing: whether it is chunked, and its length if that is known.
Framing = tuple[bool, int | None]


def has_body(method: str, status: int) -> bool:
    return method != "HEAD" and status not in (204, 304)


def describe(
    method: str,
    head: Head,
    pieces: list[bytes],
    end: str | None,
    error: object,
    framing: Framing | None,
    expanded: bool,
) -> Form:
    """`expanded` says that the client has decompressed the pieces already."""
    status, reason, version, raw_headers = head
    missing = 0
    if framing:
        pieces, complete, missing = _unframed(b"".join(pieces), *framing, at_end=end is None)
        end = None if complete else end or CUT
    headers = [(text(name), text(value)) for name, value in raw_headers]
    named = {name.lower(): value for name, value in headers}
    answer: Form = {"status": status}
    if (reason := text(reason)) != _PHRASES.get(status):
        answer["reason"] = reason
    if (version := text(version)) != _USUAL_VERSION:
        answer["version"] = version
    answer["headers"] = grouped(headers)
    data = b"".join(pieces)
    arrived = bool(data)
    if not has_body(method, status) or (not expanded and named.get("content-length") == str(len(data))):
        end = None
    if data and any(name.startswith(_CHECKSUMS) for name in named):
        answer["crc32"] = f"{zlib.crc32(data):x}"
    if data and "content-encoding" in named and not expanded:
        plain = codings.expand(pieces, codings.known(named["content-encoding"]))
        if plain is None:
            answer["verbatim"] = True
        else:
            pieces, data = plain, b"".join(plain)
    if arrived:  # Compressed, even an empty body takes some bytes.
        answer["body"] = readable(data)
    if len(pieces) > 1:
        answer["chunks"] = [len(piece) for piece in pieces]
    if error is not None:
        answer["error"] = error
    elif end:
        answer["end"] = end
        if end == CUT and missing:
            answer["missing"] = missing
    return answer


def _unframed(data: bytes, chunked: bool, length: int | None, *, at_end: bool) -> codings.Chunks:
    if chunked:
        return codings.unframe(data)
    return codings.Chunks([data], at_end if length is None else len(data) >= length)


def stub(digest: str) -> Form:
    return {
        "status": 200,
        "headers": {"content-type": "application/json"},
        "body": f'{{"id":"{digest[:16]}"}}',
    }


class _Answer(msgspec.Struct):
    """What `describe` gives. A recording is untrusted input, and people edit answers by hand."""

    status: Annotated[int, msgspec.Meta(ge=100, le=999)]
    headers: dict[str, str | list[str]] = {}
    reason: str | None = None
    version: str = _USUAL_VERSION
    body: Any = None
    chunks: list[int] = []
    verbatim: bool = False  # It was not compressed as its header says.
    crc32: str | None = None
    error: Any = None
    end: Literal["unread", "cancelled", "cut"] | None = None
    missing: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.body, str | bytes | None) or not isinstance(self.error, Exception | None):
            raise TypeError("its body is no text, or its error no exception")

    def pieces(self) -> list[bytes]:
        data: bytes = self.body.encode() if isinstance(self.body, str) else self.body or b""
        if not self.chunks:
            return [data] if data else []
        cuts = [0, *accumulate(self.chunks[:-1]), len(data)]
        return [piece for start, end in pairwise(cuts) if (piece := data[start:end])]


class Reply:
    """A recorded response, ready for a client. `pieces` are compressed again, unless the client wants them plain."""

    def __init__(self, scope: Scope, form: object, request_headers: Headers, *, plain: bool = False) -> None:
        answer = msgspec.convert(form, _Answer)
        self._scope = scope
        self.status, self.version, self.missing = answer.status, answer.version, answer.missing
        self.reason = _PHRASES.get(self.status, "") if answer.reason is None else answer.reason
        self._error, self._end = answer.error, answer.end
        self.complete = answer.end is None and answer.error is None
        self.headers: list[tuple[str, str]] = []
        for name, value in answer.headers.items():
            self.headers += [(name, value)] if isinstance(value, str) else [(name, one) for one in value]
        self.named = {name.lower(): value for name, value in self.headers}
        self.pieces = answer.pieces()
        self.compressed = False
        if "content-encoding" in self.named and answer.body is not None and not answer.verbatim:
            applied = codings.known(self.named["content-encoding"])
            self.compressed = bool(applied)
            if not plain:
                self.pieces = codings.compress(self.pieces, applied, finish=self.complete)
        self.size = sum(map(len, self.pieces))
        if self.pieces and self.complete:
            self._fit_headers(answer.crc32, request_headers)

    def head(self, headers: list[tuple[str, str]]) -> bytes:
        """The status line and `headers`, for an HTTP/1 parser."""
        version = "HTTP/1.0" if self.version == "HTTP/1.0" else "HTTP/1.1"
        lines = [f"{version} {self.status} {self.reason}", *map(": ".join, headers), "\r\n"]
        return "\r\n".join(lines).encode("latin-1", "replace")

    def stop(self) -> None:
        """What a read past the last piece meets."""
        if self._error is not None:
            raise self._error
        if self._end in (UNREAD, CANCELLED):
            self._scope.incomplete("reading more of an HTTP response than production read")

    async def astop(self) -> None:
        if self._end == CANCELLED:
            import asyncio

            await asyncio.Future()  # The app's own timeout ends it, as it did in production.
        self.stop()

    def _fit_headers(self, crc32: str | None, request_headers: Headers) -> None:
        """A stand-in or a second compression changes the bytes, and clients check them against the headers."""
        if crc32 is not None and crc32 != f"{zlib.crc32(b''.join(self.pieces)):x}":
            self.headers = [pair for pair in self.headers if not pair[0].lower().startswith(_CHECKSUMS)]
        size = str(self.size)
        if self.named.get("content-length", size) != size and not (
            self.compressed and _decodes(request_headers)
        ):
            self.headers = with_length(self.headers, size)


def with_length(headers: list[tuple[str, str]], size: str) -> list[tuple[str, str]]:
    return [(name, size if name.lower() == "content-length" else value) for name, value in headers]


def _decodes(request_headers: Headers) -> bool:
    """A client that asked for compression never counts the compressed bytes."""
    return any(
        text(name).lower() == "accept-encoding" and codings.known(text(value))
        for name, value in request_headers
    )
