"""gRPC's blocking calls, futures and streams. A replay fills in the state that gRPC's own objects answer from."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

import grpc
from grpc import _channel, _common, _utilities

from rewound.effects.adapters.connecting import step_name
from rewound.effects.adapters.grpc.exchange import (
    PORT,
    STREAMED,
    Recorded,
    Replayed,
    check_owner,
    head,
    status,
)
from rewound.effects.adapters.grpc.messages import as_pairs
from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Interrupted, Scope, current
from rewound.effects.gateway.boundary import MUTED, Instead, Watching, safely
from rewound.effects.gateway.spies import passing
from rewound.effects.patching import Function

_GAVE_UP = "grpc_waits_given_up"  # A note.
# The methods that begin an RPC. `_blocking` gives its state, and the others an object that has it.
_BEGINNINGS = {
    "_UnaryUnaryMultiCallable": ("_blocking", "future"),
    "_StreamUnaryMultiCallable": ("_blocking", "future"),
    "_UnaryStreamMultiCallable": ("__call__",),
    "_SingleThreadedUnaryStreamMultiCallable": ("__call__",),
    "_StreamStreamMultiCallable": ("__call__",),
}


def _split(
    request: Any = None, timeout: Any = None, metadata: Any = None, *rest: Any, **options: Any
) -> tuple[Any, Any, tuple[Any, ...], dict[str, Any]]:
    """A call's request or requests, its metadata, and the arguments that follow the request."""
    return options.pop("request_iterator", request), metadata, (timeout, metadata, *rest), options


def _head(stub: Any, metadata: Any, timeout: Any) -> dict[str, Any]:
    return head(stub._method, metadata, stub._channel, getattr(stub, "_target", None), timeout)


def _drawn(requests: Any) -> Iterator[Any]:
    """gRPC asks only for `next`."""
    return iter(partial(next, requests), STREAMED)


def _ending(state: Any) -> tuple[Any, dict[str, Any] | None]:
    if state.code is None or state.cancelled:
        return state.initial_metadata, None
    details, debug = (text and _common.decode(text) for text in (state.details, state.debug_error_string))
    return state.initial_metadata, status(state.code.name, details, debug, state.trailing_metadata)


def _watch(streamed: bool, scope: Scope, stub: Any, /, *args: Any, **kwargs: Any) -> Watching:
    request, metadata, rest, options = _split(*args, **kwargs)
    codecs = stub._request_serializer, stub._response_deserializer
    rpc = Recorded(scope, _head(stub, metadata, rest[0]), STREAMED if streamed else request, *codecs)
    spied = copy(stub)
    spied._request_serializer, spied._response_deserializer = rpc.serializer, rpc.deserializer
    if streamed:
        sender = rpc.sender = scope.spawn()

        def end() -> None:
            if sender.ended is None:
                sender.end()

        def note(item: Any, error: BaseException | None) -> None:
            if error is not None:
                rpc.closed = True
                end()

        request = passing(_drawn(request), scope.run, note, sender)
    result, error = yield Instead(MUTED, (spied, request, *rest), options)
    if error is not None:
        scope.incomplete(f"a gRPC call that raised {type(error).__name__} before it had a status")
        return
    state = result[0] if type(result) is tuple else result._state
    rpc.ending = partial(_ending, state)
    if type(result) is not tuple:
        result._rewound = rpc
    if streamed and (type(result) is tuple or not result.add_callback(partial(safely, scope.run, end))):
        end()  # The RPC is over, and gRPC draws no more requests.


class _Server:
    """Plays the core's part in one RPC."""

    def __init__(self, rpc: Replayed, deserializer: Any, streams: bool) -> None:
        self._rpc, self._deserializer, self._streams = rpc, deserializer, streams
        self.state = _channel._RPCState((), rpc.metadata, None, None, None)

    def feed(self, requests: Any) -> None:
        """Sends the app's requests, as gRPC's own thread would."""
        with suppress(Exception, Interrupted):  # The recorded status, or the ledger, has the consequence.
            while not (self._rpc.all_sent or self.state.cancelled):
                self._rpc.send(next(requests))
                with self.state.condition:
                    self.state.condition.notify_all()
        self._rpc.closed = True
        self.settle()

    def settle(self) -> None:
        """Ends the RPC if its end is due."""
        rpc, state, callbacks = self._rpc, self.state, []
        with state.condition:
            if rpc.all_sent and rpc.status and state.code is None and (rpc.drained or not self._streams):
                state.response = None if self._streams else self._decoded()
                state.details, state.debug_error_string = rpc.status["details"], rpc.status["debug"]
                state.trailing_metadata = as_pairs(rpc.status["metadata"])
                state.code = grpc.StatusCode[rpc.status["code"]]
                callbacks, state.callbacks = state.callbacks, None
            state.condition.notify_all()
        for callback in callbacks:
            callback()

    def _decoded(self) -> Any:
        wire = self._rpc.receive()
        return None if wire is None else _common.deserialize(wire, self._deserializer)

    def next(self, rendezvous: Any) -> Any:
        with self.state.condition:
            self.state.condition.wait_for(lambda: self._rpc.ready or self.state.cancelled)
        if not (self._rpc.drained or self.state.cancelled):
            return self._decoded()
        self.settle()
        if self.state.code is None and (scope := current()):
            scope.incomplete("reading more of a gRPC stream than production did")
        raise StopIteration if self.state.code is grpc.StatusCode.OK else rendezvous

    def cancel(self, code: Any, details: Any) -> None:
        """gRPC marks the state itself."""


def _serve(streamed: bool, name: str, live: Function, stub: Any, /, *args: Any, **kwargs: Any) -> Any:
    request, metadata, (timeout, *_), _ = _split(*args, **kwargs)
    streams = name == "__call__"
    asked = STREAMED if streamed else request
    scope: Any = current()
    rpc = Replayed(scope, _head(stub, metadata, timeout), asked, stub._request_serializer, streams=streams)
    server = _Server(rpc, stub._response_deserializer, streams)
    if streamed:
        feeder = threading.Thread(target=server.feed, args=[request], daemon=True)
        feeder.start()
        if name == "_blocking":
            feeder.join()
    elif not streams or rpc.drained:
        server.settle()
    if name == "_blocking":
        return server.state, server
    rendezvous = _channel._MultiThreadedRendezvous(server.state, server, None, _channel._deadline(timeout))
    rendezvous._rewound = rpc
    return rendezvous


def _next(live: Function, rendezvous: Any) -> Any:
    check_owner(current(), rendezvous)
    return rendezvous._call.next(rendezvous)


def _watch_wait(scope: Scope, future: Any, /, timeout: Any = None) -> Watching:
    if timeout is not None:
        step = step_name(scope, PORT, "wait")
        _, error = yield None
        if isinstance(error, grpc.FutureTimeoutError):
            scope.notes.setdefault(_GAVE_UP, []).append(step)


def _serve_wait(live: Function, future: Any, /, timeout: Any = None) -> Any:
    """A wait that gave up does so again, although the answer is there."""
    scope: Any = current()
    if timeout is not None and step_name(scope, PORT, "wait") in scope.notes.get(_GAVE_UP, ()):
        raise grpc.FutureTimeoutError
    return live(future, timeout)


def install() -> None:
    for future in (_channel._MultiThreadedRendezvous, _utilities._ChannelReadyFuture):
        for name in ("result", "exception"):
            intercept(future, name, _watch_wait, _serve_wait)
    for cls, names in _BEGINNINGS.items():
        streamed = cls.startswith("_Stream")
        for name in names:
            intercept(
                getattr(_channel, cls), name, partial(_watch, streamed), partial(_serve, streamed, name)
            )
    intercept(_channel._MultiThreadedRendezvous, "_next", check_owner, _next)
    intercept(_channel._SingleThreadedRendezvous, "_next", check_owner)
