"""In a replay a channel has no core: it starts no thread, resolves no name and is always ready."""

from typing import Any

import grpc
from grpc import _channel
from grpc._cython import cygrpc
from grpc.aio._channel import Channel as AsyncChannel

from rewound.effects.adapters.grpc.routes import watch_channel
from rewound.effects.adapters.intercepting import housekeeping, in_harness, intercept, live_only
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import MUTED, WATCH, Watching
from rewound.effects.patching import Function, put


class _Core:
    """Stands for the core's channel, and its asyncio one."""

    def __init__(self, target: bytes, *_: Any) -> None:
        self._target = target

    def target(self) -> bytes:
        return self._target

    def get_registered_call_handle(self, method: bytes) -> int:
        return 0

    def check_connectivity_state(self, try_to_connect: bool) -> Any:
        return cygrpc.ConnectivityState.ready

    def closed(self) -> bool:
        return False

    def close(self, *_: Any) -> None:
        """There is nothing to close."""

    closing = close


def _mute(scope: Scope, /, *args: Any, **kwargs: Any) -> Watching:
    yield MUTED


def _subscribe(live: Function, channel: Any, callback: Function, try_to_connect: Any = None) -> None:
    callback(grpc.ChannelConnectivity.READY)


def _replace_cores() -> None:
    for name in ("Channel", "AioChannel"):
        put(cygrpc, name, _Core)


def install() -> None:
    in_harness(_replace_cores)
    intercept(_channel.Channel, "subscribe", _mute, _subscribe)
    housekeeping(AsyncChannel, "__init__")  # The first one starts the thread that polls the core.
    for channel in (_channel.Channel, AsyncChannel):
        intercept(channel, "__init__", watch_channel, WATCH, always=True)
    live_only(_channel.Channel, "_close")  # It may be older than the harness, and have a core.
