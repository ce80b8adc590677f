"""Ways to put an adapter's function in a library's place."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from types import FunctionType
from typing import Any

from rewound.effects.gateway import current, replaying, unrecorded

Function = Callable[..., Any]


def around(owner: Any, name: str, replacement: Function) -> None:
    """`replacement(live, *args, **options)` takes the place of a method, if this version of the library has it."""
    found = inspect.getattr_static(owner, name, None)
    if found is None:
        return
    live = found.__func__ if isinstance(found, classmethod) else found

    def method(*args: Any, **options: Any) -> Any:
        return replacement(live, *args, **options)

    async def async_method(*args: Any, **options: Any) -> Any:
        return await replacement(live, *args, **options)

    wrapper = wraps(live)(async_method if inspect.iscoroutinefunction(live) else method)
    setattr(owner, name, classmethod(wrapper) if isinstance(found, classmethod) else wrapper)


def redirect(function: Function, replacement: Function) -> None:
    """As `around`, but changes the function itself, so that names bound by an earlier import follow too."""
    old = inspect.unwrap(function)
    live = FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__)
    live.__kwdefaults__, live.__annotations__ = old.__kwdefaults__, old.__annotations__

    def forward(*args: Any, _rewound: Any, **options: Any) -> Any:
        return _rewound(*args, **options)

    async def async_forward(*args: Any, _rewound: Any, **options: Any) -> Any:
        return await _rewound(*args, **options)

    old.__code__ = (async_forward if inspect.iscoroutinefunction(live) else forward).__code__
    old.__defaults__, old.__kwdefaults__ = None, {"_rewound": partial(replacement, live)}
    old.__wrapped__ = live


def uncovered(owner: Any, name: str, what: str) -> None:
    """The method marks a recording incomplete, and refuses a replay."""

    def mark(live: Function, *args: Any, **options: Any) -> Any:
        if scope := current():
            scope.incomplete(what)
        return live(*args, **options)

    around(owner, name, mark)


def housekeeping(owner: Any, name: str) -> None:
    """What the method does is never recorded."""

    def quietly(live: Function, *args: Any, **options: Any) -> Any:
        with unrecorded():
            return live(*args, **options)

    async def async_quietly(live: Function, *args: Any, **options: Any) -> Any:
        with unrecorded():
            return await live(*args, **options)

    around(owner, name, async_quietly if _is_async(owner, name) else quietly)


def live_only(owner: Any, name: str) -> None:
    """The method does nothing in a replay."""

    def skip(live: Function, *args: Any, **options: Any) -> Any:
        return None if replaying() else live(*args, **options)

    async def async_skip(live: Function, *args: Any, **options: Any) -> Any:
        return None if replaying() else await live(*args, **options)

    around(owner, name, async_skip if _is_async(owner, name) else skip)


def _is_async(owner: Any, name: str) -> bool:
    return inspect.iscoroutinefunction(getattr(owner, name, None))
