"""One RPC, being recorded or being replayed. It is the same for threads and for asyncio.

Messages are seen where every kind of RPC passes them: in its serializer and its deserializer. Each response is kept
with the number of requests that came before it, and a replay holds it back until as many have been sent.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from rewound.effects.adapters.grpc.messages import Frozen, as_pairs, by_name, freeze, plain, to_wire
from rewound.effects.adapters.grpc.routes import route
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.spies import Spy
from rewound.effects.patching import Function
from rewound.effects.recording import MANNER

PORT = "grpc"
STREAMED: Any = object()  # In place of the one request.
# Tracing, and the versions of the client's libraries.
_VARYING = ("traceparent", "tracestate", "baggage", "sentry-trace", "grpc-trace-bin", "x-goog-api-client")
_MESSAGE_BYTES = 100


def _same(message: Any) -> Any:
    return message


def head(method: bytes, metadata: Any, core: Any, target: Any, timeout: Any) -> dict[str, Any]:
    """An RPC's request without its message."""
    compared = {name: value for name, value in by_name(metadata).items() if name not in _VARYING}
    return {"method": method.decode(), "metadata": compared, MANNER: route(core, target, timeout)}


def _request(head: dict[str, Any], message: Frozen | None) -> dict[str, Any]:
    return head if message is None else head | {"message": plain(message)}


def _frozen_request(request: Any, serializer: Function | None) -> Frozen | None:
    return None if request is STREAMED else freeze(request, (serializer or _same)(request))


def status(code: str, details: Any, debug: Any, trailing: Any) -> dict[str, Any]:
    return {"code": code, "details": details, "debug": debug, "metadata": by_name(trailing)}


def check_owner(scope: Scope | None, stream: Any, *_: Any) -> None:
    """A stream's messages are in the recording of the run that began it, and in no other."""
    if scope and not (hasattr(stream, "_rewound") and stream._rewound.run is scope.run):
        scope.incomplete("a gRPC stream that began outside the invocation")


class Recorded:
    """Give the real call this one's `serializer` and `deserializer`, and then set `ending`."""

    def __init__(
        self, scope: Scope, head: dict[str, Any], request: Any, serializer: Any, deserializer: Any
    ) -> None:
        self.run, self._method = scope.run, head["method"]
        self._responses: list[tuple[int, Frozen]] = scope.run.buffer()
        self._sent = 0
        self.sender: Scope | None = None  # Whose the streamed requests are, if not the serializer's caller's.
        self.closed = request is not STREAMED  # The app has said that no more requests follow.
        # Gives the initial metadata, and the `status` unless the RPC is under way or was cancelled by the app.
        self.ending: Callable[[], tuple[Any, dict[str, Any] | None]] = lambda: ((), None)
        self.serializer = serializer if self.closed else self._spied(serializer, "send")
        self.deserializer = self._spied(deserializer, "receive")
        call = self._record(scope, "call", head, _frozen_request(request, serializer))
        call.answer_later(self._answer)

    def _record(self, scope: Scope, operation: str, head: dict[str, Any], message: Frozen | None) -> Any:
        call = scope.record(PORT, operation, None)
        if call.grow(len(message[1]) if message else 0):
            call.request_later(partial(_request, head, message))
        call.close(None)
        return call

    def _spied(self, codec: Any, name: str) -> Any:
        return getattr(Spy(SimpleNamespace(**{name: codec or _same}), self.run, [name], self._passed), name)

    def _passed(self, name: str, args: tuple[Any, ...], _: object, result: Any, error: object) -> None:
        if self.run.over:
            return
        if name == "receive" and self.run.grow(_MESSAGE_BYTES + len(args[0])):
            self._responses.append((self._sent, freeze(result, args[0])))
        elif name == "send" and error is None:
            sender = self.sender or current()
            sender = sender if sender and sender.run is self.run else self.run.root
            self._record(sender, "send", {"method": self._method}, freeze(args[0], result))
            self._sent += 1

    def _answer(self) -> dict[str, Any]:
        initial, ended = self.ending()
        return {
            "metadata": by_name(initial),
            "responses": [{"after": sent, "message": plain(message)} for sent, message in self._responses],
            "status": ended,
            "sent": self._sent,
            "closed": self.closed,
        }


class Replayed:
    """What is left of a recorded RPC. `status` is None for one that never ended."""

    def __init__(
        self, scope: Scope, head: dict[str, Any], request: Any, serializer: Any, *, streams: bool
    ) -> None:
        def stub(digest: str) -> dict[str, Any]:
            responses = [] if streams else [{"after": 0, "message": b""}]
            ended = status("OK", "", "", ())
            return {"metadata": {}, "responses": responses, "status": ended, "sent": 0, "closed": True}

        self._scope = scope
        self.run = self._scope.run
        if self.run.has_recording and self.run.version < 2:
            self._scope.incomplete("a gRPC call, which a version 1 recording does not hold,")
        asked = _request(head, _frozen_request(request, serializer))
        answer = self._scope.serve(PORT, "call", asked, stub=stub)
        self._method, self._serializer = head["method"], serializer or _same
        self.metadata, self.status = as_pairs(answer["metadata"]), answer["status"]
        self._responses = deque(answer["responses"])
        self._sent, self._recorded_sent, self._was_closed = 0, answer["sent"], answer["closed"]
        self.closed = request is not STREAMED

    def send(self, message: Any) -> bytes:
        """The serializer of a stream of requests."""
        wire: bytes = self._serializer(message)
        request = _request({"method": self._method}, freeze(message, wire))
        (current() or self._scope).serve(PORT, "send", request, stub=lambda _: None)
        self._sent += 1
        return wire

    @property
    def all_sent(self) -> bool:
        """The app has closed its stream, or has sent as much as when the server ended the RPC."""
        return self.closed or (not self._was_closed and self._sent >= self._recorded_sent)

    @property
    def ready(self) -> bool:
        """The next response is due, or else the RPC's end."""
        return self.all_sent or (bool(self._responses) and self._sent >= self._responses[0]["after"])

    @property
    def drained(self) -> bool:
        return not self._responses

    def receive(self) -> bytes | None:
        """The next response, or None after the last."""
        return to_wire(self._responses.popleft()["message"]) if self._responses else None
