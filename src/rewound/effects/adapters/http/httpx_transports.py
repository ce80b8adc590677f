"""httpx, at the two transports that reach a network. ASGI, WSGI and mock transports stay in the process."""

from collections.abc import AsyncIterable, AsyncIterator, Iterator
from functools import wraps
from typing import Any

from rewound.effects.adapters.http.exchange import Exchange
from rewound.effects.adapters.http.response import Head, Reply
from rewound.effects.gateway import Scope, current, replaying


class _Passing:
    """A live response's stream, which hands on each piece as it arrives."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    def __iter__(self) -> Iterator[bytes]:
        try:
            for piece in self._stream:
                self._exchange.received(piece)
                yield piece
        except BaseException as error:
            self._exchange.broke(error)
            raise
        self._exchange.ended()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = aiter(self._stream)
        try:
            async for piece in pieces:
                self._exchange.received(piece)
                yield piece
        except BaseException as error:
            self._exchange.broke(error)
            await pieces.aclose()
            raise
        self._exchange.ended()

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Served:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        yield from self._reply.pieces
        self._reply.stop()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self._reply.pieces:
            yield piece
        await self._reply.astop()


class _Upload:
    def __init__(self, chunks: Any) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks

    def __aiter__(self) -> AsyncIterable[bytes]:
        return aiter(self._chunks)  # type: ignore[no-any-return]


def install() -> None:
    import httpx

    patch(httpx)


def patch(httpx: Any) -> None:
    passing, served, upload = (
        type(cls.__name__, (cls, httpx.SyncByteStream, httpx.AsyncByteStream), {})
        for cls in (_Passing, _Served, _Upload)
    )
    handle = httpx.HTTPTransport.handle_request
    ahandle = httpx.AsyncHTTPTransport.handle_async_request

    def build(reply: Reply) -> Any:
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in reply.headers]
        extensions = {"http_version": reply.version.encode()}
        if reply.version.startswith("HTTP/1"):
            extensions["reason_phrase"] = reply.reason.encode("latin-1")
        return httpx.Response(reply.status, headers=headers, stream=served(reply), extensions=extensions)

    def watch(exchange: Exchange, response: Any) -> Any:
        reason = response.extensions.get("reason_phrase", b"")
        exchange.responded(Head(response.status_code, reason, response.http_version, response.headers.raw))
        response.stream = passing(response.stream, exchange)
        return response

    @wraps(handle)
    def handle_request(self: Any, request: Any) -> Any:
        scope = current()
        if scope is None:
            return handle(self, request)
        exchange = _exchange(scope, request)
        if isinstance(request.stream, httpx.ByteStream):
            exchange.send(b"".join(request.stream))
        else:
            request = _with_stream(request, upload(exchange.upload(request.stream)))
        if scope.replaying:
            return build(exchange.serve())
        with exchange.record():
            return watch(exchange, handle(self, request))

    @wraps(ahandle)
    async def handle_async_request(self: Any, request: Any) -> Any:
        scope = current()
        if scope is None:
            return await ahandle(self, request)
        exchange = _exchange(scope, request)
        if isinstance(request.stream, httpx.ByteStream):
            exchange.send(b"".join(request.stream))
        else:
            request = _with_stream(request, upload(await exchange.aupload(request.stream)))
        if scope.replaying:
            return build(await exchange.aserve())
        with exchange.record():
            return watch(exchange, await ahandle(self, request))

    httpx.HTTPTransport.handle_request = handle_request
    httpx.AsyncHTTPTransport.handle_async_request = handle_async_request
    for name in ("aclose", "__aexit__"):
        _leave_warm_connections(httpx.AsyncHTTPTransport, name)


def _exchange(scope: Scope, request: Any) -> Exchange:
    url = request.url
    return Exchange(
        scope, request.method, url.scheme, url.netloc.decode(), url.raw_path.decode(), request.headers.raw
    )


def _with_stream(request: Any, stream: object) -> Any:
    """The app's own request stays as it is, for a redirect or a retry to send again."""
    twin = object.__new__(type(request))
    vars(twin).update(vars(request), stream=stream)
    return twin


def _leave_warm_connections(transport: type, name: str) -> None:
    """A connection inherited by a replay belongs to another event loop, and closing it may say goodbye."""
    close = getattr(transport, name)

    @wraps(close)
    async def close_if_live(*args: Any, **kwargs: Any) -> None:
        if not replaying():
            await close(*args, **kwargs)

    setattr(transport, name, close_if_live)
