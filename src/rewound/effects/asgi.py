"""Records an ASGI app: each request is an invocation, and its response is the outcome.

Importing this module begins the start-up recording, so import it before the app's own modules.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping
from dataclasses import dataclass
from itertools import tee
from typing import Any
from urllib.parse import quote

from rewound.effects.gateway import scope_var, unrecorded
from rewound.effects.gateway.boundary import safely
from rewound.effects.record.capture import Capture
from rewound.effects.record.recorder import watch_startup
from rewound.effects.record.web import Middleware, ServedRequest, header_map

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
# In a replay's scope, a list. A middleware inside the app adds what it sees, since that is what it recorded.
OBSERVED = "rewound.observed"
# The extensions of ASGI that a replay's server offers if production's did, to their names in the outcome.
_MORE_MESSAGES = {f"http.response.{name}": name for name in ("trailers", "early_hint", "push")}


class RecordMiddleware(Middleware):
    _KIND, _METHOD, _PATH = "asgi", "method", "path"

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, self._flushing(send) if scope["type"] == "lifespan" else send)
        elif begun := self._begin(scope):
            capture, served = begun
            token = scope_var.set(capture.root)
            try:
                await observe(self.app, scope, receive, send, served)
            finally:
                self.recorder.keep(capture)
                if scope_var.get(None) is capture.root:
                    scope_var.reset(token)
        elif OBSERVED in scope and len(observed := scope[OBSERVED]) == 1:
            observed.append(ServedRequest(observed[0].run))
            await observe(self.app, scope, receive, send, observed[1])
        else:
            await self.app(scope, receive, send)

    def _follow(self, request: Message, capture: Capture, served: ServedRequest) -> None:
        arrived = {**request, "headers": _listed(request)}
        capture.complete = lambda: served.store(capture, _request(arrived))

    def _flushing(self, send: Send) -> Send:
        async def flush_and_send(message: Message) -> None:
            safely(None, self._flush_at_shutdown, message)
            await send(message)

        return flush_and_send

    def _flush_at_shutdown(self, message: Message) -> None:
        """uvicorn then ends by signal, without atexit."""
        if message["type"].startswith("lifespan.shutdown"):
            self.recorder.end_startup()
            self.recorder.flush()


async def observe(app: Any, scope: Message, receive: Receive, send: Send, served: ServedRequest) -> None:
    """Runs `app`, and notes what passes in `served`."""
    notes, run = _Notes(served), served.run

    async def watched_receive() -> Message:
        with unrecorded():
            message = await receive()
        safely(run, notes.received, message)
        return message

    async def watched_send(message: Message) -> None:
        safely(run, notes.sent, message)
        try:
            with unrecorded():
                await send(message)
        except Exception as error:
            if not run.replaying:  # A replay's server takes anything.
                safely(
                    run, run.incomplete, f"the server raised {type(error).__name__} at {message.get('type')}"
                )
            raise

    try:
        await app(scope, watched_receive, watched_send)
    except BaseException as error:
        safely(run, served.failed, error)
        raise


@dataclass
class _Notes:
    served: ServedRequest
    responded: bool = False

    def received(self, message: Message) -> None:
        served = self.served
        if message["type"] == "http.request":
            served.keep(served.received, message.get("body", b""))
            served.received_all = not message.get("more_body")
        elif not self.responded:
            served.run.incomplete("the client disconnected before the response was sent")

    def sent(self, message: Message) -> None:
        served = self.served
        if message["type"] == "http.response.start":
            served.status, served.headers = int(message["status"]), _decoded(_listed(message))
        elif message["type"] == "http.response.body":
            served.keep(served.sent, message.get("body", b""))
            self.responded = not message.get("more_body")
        elif message["type"] in _MORE_MESSAGES:
            parts = {name: _text(message[name]) for name in ("path",) if name in message}
            pairs = _decoded(_listed(message)) + [("link", _text(link)) for link in message.get("links", ())]
            served.more.setdefault(_MORE_MESSAGES[message["type"]], []).extend([*parts.items(), *pairs])
        elif message["type"].endswith("send"):
            served.run.incomplete(f"the response was sent by {message['type']}")


def _listed(message: Message) -> list[Any]:
    """A copy of the message's headers. An iterator is split in two, since it can be read only once."""
    headers = message.get("headers") or ()
    if isinstance(headers, Iterator):
        message["headers"], headers = tee(headers)
    return list(headers)


def _decoded(headers: Iterable[Any]) -> list[tuple[str, str]]:
    """Servers accept text too."""
    return [(_text(name), _text(value)) for name, value in headers]


def _text(part: Any) -> str:
    return str(part, "latin-1") if isinstance(part, bytes | bytearray | memoryview) else str(part)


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
    if offered := sorted(_MORE_MESSAGES.keys() & (scope.get("extensions") or {})):
        request["extensions"] = offered
    if (raw_path := scope.get("raw_path")) and raw_path.decode("latin-1") != quote(scope["path"]):
        request["raw_path"] = raw_path.decode("latin-1")
    return request


watch_startup()
