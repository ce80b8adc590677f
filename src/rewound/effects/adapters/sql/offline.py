"""The ways in which a driver's connection does without its server in a replay."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from rewound.effects.adapters.connecting import serve_opening, watch_opening
from rewound.effects.adapters.intercepting import in_harness, intercept
from rewound.effects.gateway import Scope, unrecorded
from rewound.effects.gateway.boundary import MUTED, Watching
from rewound.effects.patching import Function, put

inherited: list[object] = []  # Freeing a real connection in a replay would say goodbye to its server.


def opens(owner: Any, name: str, port: str, step: str = "connect", offline: Function | None = None) -> None:
    """The method connects, or borrows a connection. It is a call only if it fails, and nothing inside it is one.

    In a replay, `offline(live, *args)` takes the place of a sync method that would reach the server.
    """

    def watch(scope: Scope, /, *args: Any, **options: Any) -> Watching:
        return watch_opening(scope, port, step, MUTED)

    def serve(live: Function, /, *args: Any, **options: Any) -> Any:
        serve_opening(port, step)
        with unrecorded():
            return offline(live, *args, **options) if offline else live(*args, **options)

    async def aserve(live: Function, /, *args: Any, **options: Any) -> Any:
        serve_opening(port, step)
        with unrecorded():
            return await live(*args, **options)

    intercept(owner, name, watch, aserve if inspect.iscoroutinefunction(getattr(owner, name)) else serve)


def replace_offline(owner: Any, /, **methods: Function) -> None:
    """In a replay, each function takes the place of the method of its name."""
    for name, method in methods.items():
        intercept(owner, name, serve=partial(_instead, method))


def _instead(method: Function, live: Function, /, *args: Any, **options: Any) -> Any:
    return method(*args, **options)


def keep_offline(cls: type, names: str, holder: Callable[[Any], object]) -> None:
    """In a replay, these attributes of a class written in C are those of `holder(instance)`."""

    def forward(name: str) -> property:
        return property(lambda it: getattr(holder(it), name), lambda it, new: setattr(holder(it), name, new))

    for name in names.split():
        in_harness(partial(put, cls, name, forward(name)))


def nothing(*args: Any, **options: Any) -> None:
    """For a method that has nothing to do without a server."""
