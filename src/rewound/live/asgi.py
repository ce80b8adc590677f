"""Rate-limit middleware for ASGI."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from rewound.limiter import StoreError
from rewound.live.enforcer import Enforcer

Message: TypeAlias = MutableMapping[str, Any]


class RateLimitMiddleware(Enforcer):
    async def __call__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        charge = self._charge(scope) if scope["type"] == "http" else None
        if charge is None:
            await self.app(scope, receive, send)
            return
        try:
            answer = self._answer(await self.limiter.acheck(*charge))
        except StoreError as error:
            answer = self._outage(error)
        headers = [(name.lower().encode(), value.encode()) for name, value in answer.headers]
        if answer.status:
            await send({"type": "http.response.start", "status": answer.status, "headers": headers})
            await send({"type": "http.response.body", "body": answer.body})
            return
        if answer.delay_ms:
            await asyncio.sleep(answer.delay_ms / 1000)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *headers]}
            await send(message)

        await self.app(scope, receive, send_with_headers)

    def _peer(self, request: Message) -> str:
        return str(request["client"][0]) if request.get("client") else ""

    def _forwarded_for(self, request: Message) -> str:
        return b",".join(value for name, value in request["headers"] if name == b"x-forwarded-for").decode(
            "latin-1"
        )
