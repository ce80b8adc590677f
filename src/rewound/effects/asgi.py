"""Records an ASGI app: each request is an invocation, and its response is the outcome.

Importing this module begins the start-up recording, so import it before the app's own modules.
"""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any
from urllib.parse import quote

from rewound.effects.gateway import current, scope_var, unrecorded
from rewound.effects.record.recorder import watch_startup
from rewound.effects.record.web import Middleware, ServedRequest, header_map

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
# In a replay's scope, a list. A middleware inside the app adds what it sees, since that is what it recorded.
OBSERVED = "rewound.observed"


class RecordMiddleware(Middleware):
    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, self._flushing(send) if scope["type"] == "lifespan" else send)
        elif self.recorder.sampled():
            await self._record(scope, receive, send)
        elif OBSERVED in scope:
            scope[OBSERVED].append(ServedRequest())
            await observe(self.app, scope, receive, send, scope[OBSERVED][-1])
        else:
            await self.app(scope, receive, send)

    def _flushing(self, send: Send) -> Send:
        async def flush_and_send(message: Message) -> None:
            if message["type"].startswith(
                "lifespan.shutdown"
            ):  # uvicorn then ends by signal, without atexit.
                self.recorder.end_startup()
                self.recorder.flush()
            await send(message)

        return flush_and_send

    async def _record(self, scope: Message, receive: Receive, send: Send) -> None:
        capture = self.recorder.begin("asgi", f"{scope['method']} {scope['path']}")
        served = ServedRequest(capture)
        arrived = {**scope, "headers": list(scope["headers"])}
        capture.complete = lambda: served.store(_request(arrived))
        token = scope_var.set(capture.root)
        try:
            await observe(self.app, scope, receive, send, served)
        except BaseException as error:
            if not isinstance(error, Exception):
                capture.incomplete(f"it was interrupted by {type(error).__name__}")
            raise
        finally:
            self.recorder.keep(capture)
            if scope_var.get(None) is capture.root:
                scope_var.reset(token)


async def observe(app: Any, scope: Message, receive: Receive, send: Send, served: ServedRequest) -> None:
    """Runs `app`, and notes what passes in `served`."""
    responded = False

    async def watched_receive() -> Message:
        with unrecorded():
            message = await receive()
        if message["type"] == "http.request":
            served.keep(served.received, message.get("body", b""))
            served.received_all = not message.get("more_body")
        elif not responded and (run := current()):
            run.incomplete("the client disconnected before the response was sent")
        return message

    async def watched_send(message: Message) -> None:
        nonlocal responded
        if message["type"] == "http.response.start":
            message["headers"] = headers = list(message.get("headers", ()))
            served.status, served.headers = int(message["status"]), _decoded(headers)
        elif message["type"] == "http.response.body":
            served.keep(served.sent, message.get("body", b""))
            responded = not message.get("more_body")
        elif message["type"].endswith("send") and (run := current()):
            run.incomplete(f"the response was sent by {message['type']}")
        with unrecorded():
            await send(message)

    try:
        await app(scope, watched_receive, watched_send)
    except Exception as error:
        served.error = error
        raise


def _decoded(headers: Iterable[Any]) -> list[tuple[str, str]]:
    return [(str(name, "latin-1"), str(value, "latin-1")) for name, value in headers]


def _request(scope: Message) -> dict[str, Any]:
    request = {
        "method": scope["method"],
        "path": scope["path"],
        "query": scope.get("query_string", b"").decode("latin-1"),
        "headers": header_map(_decoded(scope["headers"])),
        **{name: scope[name] for name in ("scheme", "root_path", "http_version") if scope.get(name)},
        **{name: list(scope[name]) for name in ("client", "server") if scope.get(name)},
        "spec_version": scope.get("asgi", {}).get("spec_version", "2.0"),
    }
    if (raw_path := scope.get("raw_path")) and raw_path.decode("latin-1") != quote(scope["path"]):
        request["raw_path"] = raw_path.decode("latin-1")
    return request


watch_startup()
