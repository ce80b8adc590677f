"""One round trip, recorded or served. Live, it only keeps references: the forms are built off the request's path."""

from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from rewound.effects.adapters.http import request, response
from rewound.effects.adapters.http.request import Form, Headers
from rewound.effects.adapters.http.response import Body, Head, Reply
from rewound.effects.gateway import OpenCall, Run, Scope, scope_var
from rewound.effects.reasons import EffectReason

PORT = "http"
_READS = frozenset({"GET", "HEAD"})
_TLS_HOSTS, _UNFINISHED_UPLOADS = "http.tls_hosts", "http.unfinished_uploads"
_HEAD_BYTES = 512  # What a call counts towards the recording's cap until its forms are built.
_uploads_so_far: WeakKeyDictionary[Run, Counter[str]] = WeakKeyDictionary()


class RoundTrip:
    """An adapter fills in the request, and then either calls `serve`, or makes the live call within `record`."""

    __slots__ = (
        "_call",
        "_head",
        "_headers",
        "_host",
        "_kept",
        "_scheme",
        "_sent",
        "_target",
        "_upload",
        "body",
        "in_the_app",
        "method",
        "scope",
        "settle",
    )

    def __init__(
        self, scope: Scope, method: str, scheme: str, host: str, target: str, headers: Headers
    ) -> None:
        self.scope, self.method = scope, method
        self._scheme, self._host, self._target, self._headers = scheme, host, target, headers
        self._sent: list[bytes] = []
        self._upload: str | None = None  # The name of a streamed body, until its end has been sent.
        self._kept = 0
        self.in_the_app = False
        self.body = Body()
        self.settle: Callable[[Body], None] | None = None  # Works on the body before its form is built.

    def record(self) -> OpenCall:
        self._call = self.scope.record(PORT, self.method, None, reads=self.method in _READS)
        self._call.request_later(self._recorded_request)
        self._keep(_HEAD_BYTES + sum(map(len, self._sent)))
        return self._call

    def serve(self) -> Reply:
        reads = self.method in _READS
        return self._reply(self.scope.serve(PORT, self.method, self._form(), reads=reads, stub=response.stub))

    async def aserve(self, *, plain: bool = False) -> Reply:
        reads = self.method in _READS
        answer = await self.scope.aserve(PORT, self.method, self._form(), reads=reads, stub=response.stub)
        return self._reply(answer, plain=plain)

    def send(self, body: bytes) -> None:
        """The request's body, where it is at hand."""
        self._sent.append(body)

    def upload(self, source: Iterable[Any]) -> Iterable[Any]:
        """The body to give the live call in place of `source`. A replay reads `source` here and now."""
        limit = self.begin_upload()
        if not self.scope.replaying:
            return self._passing(iter(source))
        for chunk in source if limit != 0 else ():
            if not self.sent(chunk, limit):
                break
        self.end_upload(limit)
        return ()

    async def aupload(self, source: AsyncIterable[bytes]) -> AsyncIterable[bytes]:
        limit = self.begin_upload()
        if not self.scope.replaying:
            return self._apassing(aiter(source))
        if limit != 0:
            async for chunk in source:
                if not self.sent(chunk, limit):
                    break
        self.end_upload(limit)
        return source

    def begin_upload(self) -> int | None:
        """In a replay, how much production sent of this body if it did not send it all."""
        counts = _uploads_so_far.setdefault(self.scope.run, Counter())
        counts[self.scope.task] += 1
        self._upload = f"{self.scope.task}#{counts[self.scope.task]}"
        limit: int | None = self.scope.notes.get(_UNFINISHED_UPLOADS, {}).get(self._upload)
        return limit

    def sent(self, chunk: Any, limit: int | None = None) -> bool:
        """False once `limit` is reached."""
        data = chunk.encode() if isinstance(chunk, str) else bytes(chunk)
        if self.scope.replaying:
            self._kept += len(data)
        elif not self._keep(len(data)):
            return False
        self._sent.append(data)
        return limit is None or self._kept < limit

    def end_upload(self, limit: int | None = None) -> None:
        if limit is None and not self.scope.run.over:
            self._upload = None

    @contextmanager
    def as_the_app(self) -> Iterator[None]:
        """A body's generator is the app's code: its own calls are recorded, as a replay will make them."""
        token = scope_var.set(self.scope)
        self.in_the_app = True
        try:
            yield
        finally:
            self.in_the_app = False
            scope_var.reset(token)

    def responded(self, head: Head) -> None:
        self._head = head
        self._call.answer_later(self._recorded_answer)
        if head.status == 101 or self.method == "CONNECT":
            self.scope.incomplete("a WebSocket or another upgraded HTTP connection")

    def received(self, piece: bytes) -> None:
        if piece and self._keep(len(piece)):
            self.body.pieces.append(piece)

    def received_again(self, size: int) -> None:
        """The last `size` bytes were given back, and will be received once more."""
        pieces = self.body.pieces
        while size > 0 and pieces:
            last = pieces.pop()
            if len(last) > size:
                pieces.append(last[:-size])
            size -= len(last)
            self.body.end = response.UNREAD

    def ended(self, end: str | None = None) -> None:
        if not self.scope.run.over:  # Nothing is kept after that, so the recorded body has not ended.
            self.body.end = end

    def broke(self, error: BaseException) -> None:
        if isinstance(error, Exception) and not self.scope.run.over:
            self.body.error = error
        elif type(error).__name__ == "CancelledError":
            self.ended(response.CANCELLED)

    def _reply(self, answer: object, *, plain: bool = False) -> Reply:
        try:
            return Reply(self.scope, answer, self._headers, plain=plain)
        except msgspec.ValidationError as error:
            message = f"the answer of {PORT}.{self.method} is no HTTP response ({error}); restore it, or record again"
            self.scope.run.refuse(EffectReason.RECORDING_MALFORMED, message)

    def _keep(self, size: int) -> bool:
        if self.scope.run.over:
            return False
        self._kept += size
        return self._call.grow(size)

    def _passing(self, source: Iterator[Any]) -> Iterator[Any]:
        while True:
            with self.as_the_app():
                chunk = next(source, self)
            if chunk is self:
                return self.end_upload()
            self.sent(chunk or b"")
            yield chunk

    async def _apassing(self, source: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        while True:
            with self.as_the_app():
                chunk = await anext(source, None)
            if chunk is None:
                self.end_upload()
                return
            self.sent(chunk)
            yield chunk

    def _form(self) -> Form:
        scheme = self._scheme
        here = request.authority(scheme, self._host)
        if (host := self.scope.recorded_host(here)) != here:  # Production's TLS is seldom there locally.
            scheme = "https" if host in self.scope.notes.get(_TLS_HOSTS, ()) else "http"
        body = b"".join(self._sent)
        return request.describe(
            f"{scheme}://{host}", self._target, self._headers, body, whole=not self._upload
        )

    def _recorded_request(self) -> Form:
        notes = self.scope.notes
        if self._scheme == "https":
            hosts = notes.setdefault(_TLS_HOSTS, [])
            if (host := request.authority("https", self._host)) not in hosts:
                hosts.append(host)
        if self._upload:
            notes.setdefault(_UNFINISHED_UPLOADS, {})[self._upload] = sum(map(len, self._sent))
        return self._form()

    def _recorded_answer(self) -> Form:
        if self.settle is not None:
            self.settle(self.body)
        return response.describe(self.method, self._head, self.body)
