"""aiohttp's client, as the innermost middleware of every request."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import aiohttp
from aiohttp import StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from wrapt import ObjectProxy

from rewound.effects.adapters.http.response import Head, Reply
from rewound.effects.adapters.http.round_trip import RoundTrip
from rewound.effects.gateway import current, replaying

_BUFFER_BYTES = 1 << 30  # The body is in memory already, and a line that was too long is a recorded error.


def install() -> None:
    from aiohttp import client_middlewares  # noqa: F401  # An aiohttp before 3.12 stops here.

    sessions: Any = aiohttp.ClientSession
    request, close = sessions._request, sessions.close

    @wraps(request)
    async def _request(self: Any, *args: Any, **options: Any) -> Any:
        if scope := current():
            if scope.replaying:  # The session may have been made before the fork, on another loop.
                self._loop = asyncio.get_running_loop()
            own, plain = options.get("middlewares"), options.get("auto_decompress")
            gate = partial(_gate, plain=self._auto_decompress if plain is None else plain)
            options["middlewares"] = (*((self._middlewares or ()) if own is None else own), gate)
        return await request(self, *args, **options)

    @wraps(close)
    async def close_if_live(self: Any) -> None:
        if replaying() and self._connector is not None:  # Its warm connections are not this process's.
            self._connector._conns.clear()
        await close(self)

    sessions._request, sessions.close = _request, close_if_live


async def _gate(request: Any, send: Any, *, plain: bool) -> Any:
    scope = current()
    if scope is None:
        return await send(request)
    url, payload = request.url, request.body
    # With `compress`, the payload is compressed only further down.
    headers = [
        pair for pair in request.headers.items() if not (request.compress and pair[0] == "Content-Encoding")
    ]
    trip = RoundTrip(scope, request.method, url.scheme, url.host_port_subcomponent, url.raw_path_qs, headers)
    if isinstance(payload, aiohttp.BytesPayload):
        trip.send(bytes(await payload.as_bytes()))
        payload = None
    if scope.replaying:
        if payload:
            await _read_upload(trip, payload, request.headers.get("Content-Length"))
        with _as_if_connected(request):
            reply = await trip.aserve(plain=plain)
        return await _response(request, reply)
    if payload:
        request._body = _Uploading(payload, trip)
    try:
        with trip.record():
            response = await send(request)
    finally:
        if payload:  # A redirect sends it again.
            request._body = payload
    version = "HTTP/{}.{}".format(*response.version)
    trip.responded(Head(response.status, response.reason, version, response.raw_headers))
    trip.body.expanded = plain and "Content-Encoding" in response.headers
    response.content = _Passing(response.content, trip)
    return response


class _Enough(Exception):
    """Production sent no more of the body than this."""


async def _read_upload(trip: RoundTrip, payload: Any, length: str | None) -> None:
    async def write(chunk: bytes) -> None:
        if not trip.sent(chunk, limit):
            raise _Enough

    if (limit := trip.begin_upload()) != 0:
        with suppress(_Enough):
            await payload.write_with_length(SimpleNamespace(write=write), length and int(length))
    trip.end_upload(limit)


class _Uploading(ObjectProxy):  # type: ignore[type-arg]
    """A live request's payload."""

    def __init__(self, payload: Any, trip: RoundTrip) -> None:
        super().__init__(payload)
        self._self_trip = trip
        trip.begin_upload()

    async def write_with_length(self, writer: Any, length: int | None) -> None:
        with self._self_trip.as_the_app():
            await self.__wrapped__.write_with_length(_Writer(writer, self._self_trip, length), length)
        self._self_trip.end_upload()


class _Writer:
    def __init__(self, writer: Any, trip: RoundTrip, length: int | None) -> None:
        self._writer, self._trip, self._left = writer, trip, length or 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)

    async def write(self, chunk: bytes, **options: Any) -> None:
        self._trip.sent(chunk)
        self._left -= len(chunk)
        if chunk and self._left == 0:  # A quick response cancels the writing before the payload sees its end.
            self._trip.end_upload()
        await self._writer.write(chunk, **options)


def _watched(name: str) -> Any:
    async def read(self: "_Passing", *args: Any, **options: Any) -> Any:
        try:
            data = await getattr(self.__wrapped__, name)(*args, **options)
        except asyncio.IncompleteReadError as error:
            self._self_note(error.partial)
            raise
        except BaseException as error:
            self._self_trip.broke(error)
            raise
        self._self_note(data[0] if name == "readchunk" else data)
        return data

    return read


class _Passing(ObjectProxy):  # type: ignore[type-arg]
    """A live response's content. Each read is kept as one piece, so that a replay's reads get the same."""

    def __init__(self, content: StreamReader, trip: RoundTrip) -> None:
        super().__init__(content)
        self._self_trip = trip
        self._self_note(b"")

    def _self_note(self, data: bytes) -> None:
        self._self_trip.received(data)
        if self.__wrapped__.at_eof():
            self._self_trip.ended()

    read, readany, readchunk = map(_watched, ("read", "readany", "readchunk"))
    readline, readuntil, readexactly = map(_watched, ("readline", "readuntil", "readexactly"))
    __aiter__, iter_any = StreamReader.__aiter__, StreamReader.iter_any
    iter_chunked, iter_chunks = StreamReader.iter_chunked, StreamReader.iter_chunks

    def read_nowait(self, n: int = -1) -> bytes:
        data: bytes = self.__wrapped__.read_nowait(n)
        self._self_note(data)
        return data

    def unread_data(self, data: bytes) -> None:
        """The multipart reader gives back what it read too far."""
        self.__wrapped__.unread_data(data)
        self._self_trip.received_again(len(data))


class _Served(StreamReader):
    def __init__(self, reply: Reply) -> None:
        nothing = SimpleNamespace(pause_reading=lambda: None, resume_reading=lambda **_: None)
        super().__init__(nothing, _BUFFER_BYTES, loop=asyncio.get_running_loop())  # type: ignore[arg-type]
        self._reply, self._pieces = reply, deque(reply.pieces)
        self._chunked = "transfer-encoding" in reply.named
        if self._chunked:
            self.begin_http_chunk_receiving()
        self._arrive()

    def _arrive(self) -> None:
        if self._pieces:
            self.feed_data(self._pieces.popleft())
            if self._chunked:
                self.end_http_chunk_receiving()
        if not self._pieces and self._reply.complete:
            self.feed_eof()

    async def _wait(self, func_name: str) -> None:
        if self._pieces:
            self._arrive()
        else:
            await self._reply.astop()
            self.feed_eof()


class _Nowhere(asyncio.Transport):
    def is_closing(self) -> bool:
        return False

    def write(self, *_: object, **__: object) -> None:
        """The request's head goes nowhere."""

    writelines = close = write


async def _response(request: Any, reply: Reply) -> Any:
    """aiohttp's own code sends the head and parses the reply's, on a connection to nowhere."""
    loop = asyncio.get_running_loop()
    protocol = ResponseHandler(loop)
    protocol.connection_made(_Nowhere())
    protocol.set_response_params(skip_payload=True, max_field_size=_BUFFER_BYTES >> 8)
    connector: Any = SimpleNamespace(force_close=False, _release=lambda *_, **__: None)
    connection = Connection(connector, request.connection_key, protocol, loop)
    bare = copy(request)
    bare._body = bare._continue = bare.chunked = bare.compress = None
    response = await bare.send(connection)
    protocol.data_received(reply.head(reply.headers))
    await response.start(connection)
    response.content = _Served(reply)
    return response


@contextmanager
def _as_if_connected(request: Any) -> Iterator[None]:
    """Gives a recorded exception back the objects that a recording cannot hold."""
    try:
        yield
    except aiohttp.ClientConnectorError as error:
        error._conn_key = request.connection_key
        error.errno, error.strerror = error.os_error.errno, error.os_error.strerror
        error.args = (request.connection_key, *error.args[1:])
        raise
    except aiohttp.ClientResponseError as error:
        error.request_info, error.headers = request.request_info, None
        error.args = (error.request_info, ())
        raise
