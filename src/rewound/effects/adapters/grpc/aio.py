"""gRPC for asyncio. In a replay its own calls and tasks run as they do live, over a stand-in for the core's call."""

import asyncio
import inspect
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

import grpc
from grpc import _common
from grpc._cython import cygrpc
from grpc.aio import _call, _utils

from rewound.effects.adapters.grpc.exchange import STREAMED, Recorded, Replayed, check_owner, head, status
from rewound.effects.adapters.grpc.messages import as_pairs
from rewound.effects.adapters.intercepting import housekeeping, intercept
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import WATCH, Instead, Watching
from rewound.effects.patching import Function

# A call is given only its deadline, which gRPC has just worked out from this.
_timeout: ContextVar[Any] = ContextVar("rewound_grpc_timeout", default=None)


def _watch_timeout(scope: Scope, timeout: Any) -> None:
    _timeout.set(timeout)


def _ending(core: Any) -> tuple[Any, dict[str, Any] | None]:
    if not core.done() or core.is_locally_cancelled():
        return core._initial_metadata, None
    ended = core._status
    code = _common.CYGRPC_STATUS_CODE_TO_STATUS_CODE[ended.code()].name
    trailing = ended.trailing_metadata()
    return core._initial_metadata, status(code, ended.details(), ended.debug_error_string(), trailing)


def _asked(scope: Any, given: dict[str, Any]) -> tuple[Scope, dict[str, Any], Any, Any]:
    core = given["channel"]
    asked = head(given["method"], given["metadata"], core, getattr(core, "target", None), _timeout.get())
    return scope, asked, given.get("request", STREAMED), given["request_serializer"]


def _watch(signature: inspect.Signature, scope: Scope, /, *args: Any, **kwargs: Any) -> Watching:
    given = signature.bind(*args, **kwargs).arguments
    rpc = Recorded(*_asked(scope, given), given["response_deserializer"])
    given |= {"request_serializer": rpc.serializer, "response_deserializer": rpc.deserializer}
    call = given.pop("self")
    call._rewound = rpc
    yield Instead(None, (call,), given)
    rpc.ending = partial(_ending, call._cython_call)


def _watch_close(scope: Scope, call: Any) -> None:
    if hasattr(call, "_rewound") and not call.done():
        call._rewound.closed = True
    if call._async_request_poller is asyncio.current_task():
        scope.end()  # The answer may come, and the invocation end, before this task has heard back.


class _Core:
    """Stands for the core's call."""

    def __init__(self, rpc: Replayed, deadline: float | None, channel: object) -> None:
        self._channel = channel  # Closing a channel looks for its calls by this.
        self._rpc, self._deadline = rpc, deadline
        self._initial_metadata = rpc.metadata
        self._status: Any = None
        self._cancelled = False
        self._callbacks: list[Function] = []
        self._changed = asyncio.Event()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not (self.done() or condition()):
            await self._changed.wait()

    def _end(self, ended: dict[str, Any]) -> None:
        if not self.done():
            code, trailing = grpc.StatusCode[ended["code"]].value[0], as_pairs(ended["metadata"])
            self._status = cygrpc.AioRpcStatus(code, ended["details"], trailing, ended["debug"])
            self._wake()
            for callback in self._callbacks:
                callback()

    def done(self) -> bool:
        return self._status is not None

    def is_ok(self) -> bool:
        return self.done() and self._status.code() == cygrpc.StatusCode.ok

    def cancelled(self) -> bool:
        return self.done() and self._status.code() == cygrpc.StatusCode.cancelled

    def is_locally_cancelled(self) -> bool:
        return self._cancelled

    def cancel(self, details: str) -> None:
        self._cancelled = True
        self._end(status("CANCELLED", details, "", ()))

    def add_done_callback(self, callback: Function) -> None:
        callback() if self.done() else self._callbacks.append(callback)

    def time_remaining(self) -> float | None:
        return None if self._deadline is None else max(0, self._deadline - time.time())

    async def initial_metadata(self) -> Any:
        return self._initial_metadata

    async def status(self) -> Any:
        """An RPC that the app cancelled in production waits for the app to do so again."""
        await self._until(lambda: self._rpc.all_sent and self._rpc.drained and self._rpc.status)
        self._end(self._rpc.status)
        return self._status

    async def send_serialized_message(self, wire: bytes) -> None:
        self._wake()
        await asyncio.sleep(0)

    async def send_receive_close(self) -> None:
        self._rpc.closed = True
        self._wake()

    async def receive_serialized_message(self) -> Any:
        await self._until(lambda: self._rpc.ready)
        if self.done() or (wire := self._rpc.receive()) is None:
            return cygrpc.EOF
        self._wake()
        return wire

    async def unary_unary(self, *_: Any) -> Any:
        wire = await self.receive_serialized_message()
        await self.status()
        return wire

    async def stream_unary(self, metadata: Any, metadata_sent: Function, *_: Any) -> Any:
        metadata_sent()
        return await self.unary_unary()

    async def initiate_unary_stream(self, *_: Any) -> None:
        """The RPC has been served already."""

    async def initiate_stream_stream(self, metadata: Any, metadata_sent: Function, *_: Any) -> None:
        metadata_sent()


def _serve(signature: inspect.Signature, live: Function, /, *args: Any, **kwargs: Any) -> None:
    given = signature.bind(*args, **kwargs).arguments
    call = given.pop("self")
    rpc = call._rewound = Replayed(
        *_asked(current(), given), streams=isinstance(call, _call._StreamResponseMixin)
    )
    channel = given["channel"]
    given["channel"] = SimpleNamespace(call=lambda method, deadline, *_: _Core(rpc, deadline, channel))
    if "request" not in given:
        given["request_serializer"] = rpc.send
    live(call, **given)


def install() -> None:
    for cls in (_call.UnaryUnaryCall, _call.UnaryStreamCall, _call.StreamUnaryCall, _call.StreamStreamCall):
        signature = inspect.signature(cls.__init__)
        intercept(cls, "__init__", partial(_watch, signature), partial(_serve, signature))
    intercept(_utils, "_timeout_to_deadline", _watch_timeout, WATCH)
    # In these the core starts a task of its own.
    housekeeping(_call.UnaryStreamCall, "_send_unary_request")
    housekeeping(_call.StreamStreamCall, "_prepare_rpc")
    intercept(_call._StreamRequestMixin, "_done_writing", _watch_close)
    intercept(_call._StreamRequestMixin, "_write", check_owner, WATCH)
    intercept(_call._StreamResponseMixin, "_read", check_owner, WATCH)
