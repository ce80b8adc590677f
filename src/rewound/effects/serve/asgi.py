"""Stands in for an ASGI server during a replay."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from rewound.effects.asgi import OBSERVED, Message, observe
from rewound.effects.record.web import ServedRequest, as_sent, refuse_unread_body
from rewound.effects.serve import causes, event_loop
from rewound.effects.serve.run import current_run

_state: dict[str, Any] = {}
_lifespans: list[asyncio.Task[None]] = []


async def start(app: Any) -> None:
    """Runs the lifespan's start-up. Its shut-down never runs: the process is simply ended."""
    inbox: asyncio.Queue[Message] = asyncio.Queue()
    outbox: asyncio.Queue[Message] = asyncio.Queue()
    inbox.put_nowait({"type": "lifespan.startup"})

    async def lifespan() -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": _state}
        with suppress(BaseException):  # An app with no lifespan raises. A refusal is in the ledger already.
            await app(scope, inbox.get, outbox.put)
        outbox.put_nowait({"type": "lifespan.unsupported"})

    _lifespans.append(asyncio.create_task(lifespan()))
    reply = await outbox.get()
    if reply["type"] == "lifespan.startup.failed":
        raise RuntimeError(
            f"lifespan start-up failed: {reply.get('message', '').strip().rpartition(chr(10))[2]}"
        )
    await asyncio.sleep(0)
    event_loop.drop_timers()


def body(app: Any, request: dict[str, Any]) -> Callable[[], Awaitable[Any]]:
    headers, content = as_sent(request)
    observed: list[ServedRequest] = []
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": request["spec_version"]},
        "method": request["method"],
        "path": request["path"],
        "raw_path": request.get("raw_path", quote(request["path"])).encode("latin-1"),
        "query_string": request["query"].encode("latin-1"),
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers],
        "scheme": request.get("scheme", "http"),
        "root_path": request.get("root_path", ""),
        "http_version": request.get("http_version", "1.1"),
        **{name: tuple(request[name]) if name in request else None for name in ("client", "server")},
        "state": dict(_state),
        **({"extensions": {name: {} for name in request["extensions"]}} if "extensions" in request else {}),
        OBSERVED: observed,
    }
    unread = bool(request.get("unread"))
    pending = [{"type": "http.request", "body": content, "more_body": unread}]

    async def serve() -> Any:
        responded = asyncio.Event()
        observed.append(ServedRequest(current_run()))

        async def receive() -> Message:
            if pending:
                return pending.pop()
            if unread and not responded.is_set():
                refuse_unread_body()
            await responded.wait()
            return {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            if message["type"] == "http.response.body" and not message.get("more_body"):
                responded.set()

        try:
            await observe(app, scope, receive, send, observed[0])
        except Exception as error:  # `observe` has made it a part of the response.
            causes.exceptions.append(error)
        return observed[-1].response()

    return serve
