"""Responses of `http.client`, which urllib and urllib3 both hand out, watched and served at the file beneath them.

Their own code then does the framing, in a replay as it did live, and fails in its own ways.
"""

import http.client
import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from rewound.effects.adapters.http import codings
from rewound.effects.adapters.http.response import CUT, UNREAD, Body, Head, Reply, with_length
from rewound.effects.adapters.http.round_trip import RoundTrip

_awaited: ContextVar[RoundTrip | None] = ContextVar("rewound_exchange", default=None)


@cache
def install() -> None:
    begin = http.client.HTTPResponse.begin

    @wraps(begin)
    def begin_and_watch(self: Any) -> None:
        begin(self)
        trip = _awaited.get()
        if trip is not None and not trip.in_the_app and not isinstance(self.fp, _Passing):
            version = "HTTP/1.0" if self.version == 10 else "HTTP/1.1"
            trip.responded(Head(self.status, self.reason, version, list(self.headers.raw_items())))
            self.fp = _Passing(self.fp, trip, self.chunked, self.length)

    http.client.HTTPResponse.begin = begin_and_watch  # type: ignore[method-assign]


@contextmanager
def recording(trip: RoundTrip) -> Iterator[None]:
    token = _awaited.set(trip)
    try:
        with trip.record():
            yield
    finally:
        _awaited.reset(token)


def held_bytes(body: Any) -> bytes | None:
    """A body that is in memory, as bytes. None for a file or an iterable."""
    if body is None or isinstance(body, bytes):
        return body or b""
    if hasattr(body, "read"):
        return None
    try:
        return bytes(memoryview(body))
    except TypeError:
        return None


class _Passing:
    """The file of a live response."""

    def __init__(self, file: Any, trip: RoundTrip, chunked: bool, length: int | None) -> None:
        self._file, self._trip = file, trip
        self._chunked, self._length = chunked, length
        trip.settle = self._settle

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int | None = -1) -> bytes:
        data: bytes = self._watch(self._file.read, size)
        self._note(data, size is None or size < 0 or len(data) < size)
        return data

    def read1(self, size: int = -1) -> bytes:
        data: bytes = self._watch(self._file.read1, size)
        self._note(data, not data and size != 0)
        return data

    def readline(self, size: int | None = -1) -> bytes:
        data: bytes = self._watch(self._file.readline, size)
        self._note(data, not data.endswith(b"\n") and len(data) != size)
        return data

    def readinto(self, buffer: Any) -> int:
        count: int = self._watch(self._file.readinto, buffer)
        view = memoryview(buffer).cast("B")
        self._note(bytes(view[:count]), count < len(view))
        return count

    def peek(self, size: int = 0) -> bytes:
        return self._watch(self._file.peek, size)  # type: ignore[no-any-return]

    def _watch(self, read: Any, argument: object) -> Any:
        try:
            return read(argument)
        except BaseException as error:
            self._trip.broke(error)
            raise

    def _note(self, data: bytes, at_end: bool) -> None:
        self._trip.received(data)
        if at_end:
            self._trip.ended(CUT)  # Whether it came too soon is settled later.

    def _settle(self, body: Body) -> None:
        at_end, data = body.end == CUT, b"".join(body.pieces)
        if self._chunked:
            body.pieces, complete, body.missing = codings.unframe(data)
        else:
            body.pieces, complete = [data], at_end if self._length is None else len(data) >= self._length
        body.end = None if complete else CUT if at_end else UNREAD


class ServedSocket:
    """Stands where a connection's socket would, and has the reply waiting."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    def makefile(self, *_: object) -> "_Served":
        return _Served(self._reply)

    def close(self, *_: object) -> None:
        """Nothing is open, and nothing sent goes anywhere."""

    sendall = settimeout = shutdown = close


def recorded_length(reply: Reply) -> list[tuple[str, str]]:
    """The Content-Length to show the app, where the client had to be told another for its framing."""
    return [pair for pair in reply.headers if pair[0].lower() == "content-length"] if reply.compressed else []


class _Served(io.BytesIO):
    def __init__(self, reply: Reply) -> None:
        headers = reply.headers
        if reply.compressed:
            headers = with_length(headers, str(reply.size + (not reply.complete)))
        if reply.named.get("transfer-encoding", "").lower() == "chunked":
            pieces = [codings.frame(codings.Chunks(reply.pieces, reply.complete, reply.missing))]
        else:
            pieces = reply.pieces
        super().__init__(b"".join([reply.head(headers), *pieces]))
        self._reply = reply

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        # Compressed a second time, a part of a body has another length than the reads that fetched it.
        if size is None or size < 0 or (len(data) < size and not (data and self._reply.compressed)):
            self._reply.stop()
        return data

    def read1(self, size: int | None = -1) -> bytes:
        data = super().read1(size)
        if not data and size != 0:
            self._reply.stop()
        return data

    def readline(self, size: int | None = -1) -> bytes:
        data = super().readline(size)
        if not data.endswith(b"\n") and len(data) != size:
            self._reply.stop()
        return data

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def peek(self, size: int = 0) -> bytes:
        data = self.read1(io.DEFAULT_BUFFER_SIZE)
        self.seek(-len(data), io.SEEK_CUR)
        return data
