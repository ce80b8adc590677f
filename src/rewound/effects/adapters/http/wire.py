"""Responses of `http.client`, which urllib and urllib3 both hand out, watched and served at the file beneath them.

Their own code then does the framing, in a replay as it did live, and fails in its own ways.
"""

import io
from email.message import Message
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from rewound.effects.adapters.http import codings
from rewound.effects.adapters.http.response import Reply, with_length
from rewound.effects.adapters.http.round_trip import RoundTrip
from rewound.effects.gateway.spies import Spy

_READS = frozenset({"read", "read1", "readline", "readinto", "readinto1", "peek"})
# The round trip whose response each connection will get next.
awaited: WeakKeyDictionary[Any, RoundTrip] = WeakKeyDictionary()


def locate(scheme: str, host: str, port: int | None, url: str) -> tuple[str, str, str]:
    """The scheme, host and target of a request for `url` on a connection to `host`, which may be a proxy."""
    if not url.startswith("/") and "://" in url:
        scheme, netloc, path, query, _ = urlsplit(url)
        return scheme, netloc.rpartition("@")[2], f"{path}?{query}"
    host = f"[{host}]" if ":" in host else host
    return scheme, f"{host}:{port}" if port else host, url


def watch_response(trip: RoundTrip, response: Any) -> None:
    def report(name: str, args: Any, kwargs: Any, data: Any, error: BaseException | None) -> None:
        if error is not None:
            trip.stopped(error)
        elif name != "peek":
            size: Any = args[0] if args else -1
            if name.startswith("readinto"):
                view = memoryview(size).cast("B")
                data, size = view[:data], len(view)
            trip.received(data)
            if _at_end(name, data, -1 if size is None else size):
                trip.stopped()

    response.fp = Spy(response.fp, trip.run, _READS, report)
    trip.framing = bool(response.chunked), response.length
    version = "HTTP/1.0" if response.version == 10 else "HTTP/1.1"
    trip.responded((response.status, response.reason, version, list(response.headers.raw_items())))


def _at_end(read: str, data: bytes, size: int) -> bool:
    if read == "readline":
        return not data.endswith(b"\n") and len(data) != size
    if read in ("read", "readinto"):
        return size < 0 or len(data) < size
    return not data and size != 0


class ServedSocket:
    """Stands where a connection's socket would, and has the reply waiting."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    def makefile(self, *_: object) -> "ServedFile":
        return ServedFile(self._reply)

    def close(self, *_: object) -> None:
        """Nothing is open, and nothing sent goes anywhere."""

    sendall = settimeout = setsockopt = shutdown = close


def restore_length(reply: Reply, headers: Any) -> None:
    """Shows the app the recorded Content-Length, where the client had to be told another for its framing."""
    for name, length in reply.headers if reply.compressed else ():
        if name.lower() == "content-length":
            headers.replace_header(name, length) if isinstance(headers, Message) else headers.update(
                {name: length}
            )


class ServedFile(io.BytesIO):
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
