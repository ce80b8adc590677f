"""httpx, at the two transports that reach a network. ASGI, WSGI and mock transports stay in the process."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator
from functools import wraps
from http.cookiejar import CookieJar
from typing import Any

from rewound.effects.adapters.http.response import Head, Reply
from rewound.effects.adapters.http.round_trip import RoundTrip
from rewound.effects.adapters.patching import Function, around, live_only
from rewound.effects.gateway import Scope, current


class _Passing:
    """A live response's stream, which hands on each piece as it arrives."""

    def __init__(self, stream: Any, trip: RoundTrip) -> None:
        self._stream, self._trip = stream, trip

    def __iter__(self) -> Iterator[bytes]:
        try:
            for piece in self._stream:
                self._trip.received(piece)
                yield piece
        except BaseException as error:
            self._trip.broke(error)
            raise
        self._trip.ended()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = aiter(self._stream)
        try:
            async for piece in pieces:
                self._trip.received(piece)
                yield piece
        except BaseException as error:
            self._trip.broke(error)
            if isinstance(pieces, AsyncGenerator):
                await pieces.aclose()
            raise
        self._trip.ended()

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
    around(httpx.Cookies, "extract_cookies", _extract_cookies)


def install_httpx2() -> None:
    """Its transports are those of httpx under another name."""
    import httpx2

    patch(httpx2)


def _extract_cookies(live: Function, cookies: Any, response: Any) -> None:
    """httpx spends a quarter of a served call on finding no cookie. httpx2 takes this same short cut."""
    if (
        current() is None
        or type(cookies.jar) is not CookieJar
        or any(name.lower().startswith(b"set-cookie") for name, _ in response.headers.raw)
    ):
        live(cookies, response)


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

    def watch(trip: RoundTrip, response: Any) -> Any:
        reason = response.extensions.get("reason_phrase", b"")
        trip.responded(Head(response.status_code, reason, response.http_version, response.headers.raw))
        response.stream = passing(response.stream, trip)
        return response

    @wraps(handle)
    def handle_request(self: Any, request: Any) -> Any:
        scope = current()
        if scope is None:
            return handle(self, request)
        trip = _trip(scope, request)
        if isinstance(request.stream, httpx.ByteStream):
            trip.send(b"".join(request.stream))
        else:
            request = _with_stream(request, upload(trip.upload(request.stream)))
        if scope.replaying:
            return build(trip.serve())
        with trip.record():
            return watch(trip, handle(self, request))

    @wraps(ahandle)
    async def handle_async_request(self: Any, request: Any) -> Any:
        scope = current()
        if scope is None:
            return await ahandle(self, request)
        trip = _trip(scope, request)
        if isinstance(request.stream, httpx.ByteStream):
            trip.send(b"".join(request.stream))
        else:
            request = _with_stream(request, upload(await trip.aupload(request.stream)))
        if scope.replaying:
            return build(await trip.aserve())
        with trip.record():
            return watch(trip, await ahandle(self, request))

    httpx.HTTPTransport.handle_request = handle_request
    httpx.AsyncHTTPTransport.handle_async_request = handle_async_request
    # A connection that a replay inherits belongs to another event loop, and closing it may say goodbye.
    live_only(httpx.AsyncHTTPTransport, "aclose")
    live_only(httpx.AsyncHTTPTransport, "__aexit__")


def _trip(scope: Scope, request: Any) -> RoundTrip:
    url = request.url
    return RoundTrip(
        scope, request.method, url.scheme, url.netloc.decode(), url.raw_path.decode(), request.headers.raw
    )


def _with_stream(request: Any, stream: object) -> Any:
    """The app's own request stays as it is, for a redirect or a retry to send again."""
    twin = object.__new__(type(request))
    vars(twin).update(vars(request), stream=stream)
    return twin
