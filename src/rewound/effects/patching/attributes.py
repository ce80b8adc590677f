"""Replaces attributes of modules, classes and functions, and remembers what they were."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import update_wrapper
from types import FunctionType
from typing import Any, NamedTuple

from rewound.effects.patching.c_types import writable

Function = Callable[..., Any]
_ABSENT: Any = object()


class _Patch(NamedTuple):
    owner: Any
    name: str
    before: Any

    def swap(self) -> "_Patch":
        """Puts `before` in place, and returns the patch that reverses that."""
        owner, name = self.owner, self.name
        now = getattr(owner, name, _ABSENT) if type(owner) is FunctionType else vars(owner).get(name, _ABSENT)
        with writable(owner) as target:
            delattr(target, name) if self.before is _ABSENT else setattr(target, name, self.before)
        return _Patch(owner, name, now)


_pending: ContextVar[list[_Patch] | None] = ContextVar("rewound_patches", default=None)


def put(owner: Any, name: str, value: object, *, new: bool = False) -> None:
    """Sets an attribute. Unless it is `new`, one that the library lacks is an AttributeError."""
    if not new:
        inspect.getattr_static(owner, name)
    undo = _Patch(owner, name, value).swap()
    if (pending := _pending.get()) is not None:
        pending.append(undo)


def wrap(owner: Any, name: str, make: Callable[[Function], Function]) -> None:
    """Replaces a method, or a module's function, with `make(original)`."""
    found = inspect.getattr_static(owner, name)
    kind = type(found) if isinstance(found, classmethod | staticmethod) else None
    live = found.__func__ if kind else found
    wrapper = update_wrapper(make(live), live)
    put(owner, name, kind(wrapper) if kind else wrapper)


def redirect(function: Function, make: Callable[[Function], Function]) -> None:
    """As `wrap`, but changes the function itself, so that names bound by an earlier import follow too."""
    old = inspect.unwrap(function)
    live = FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__, old.__closure__)
    live.__kwdefaults__, live.__annotations__ = old.__kwdefaults__, old.__annotations__

    def forward(*args: Any, _rewound: Any, **options: Any) -> Any:
        return _rewound(*args, **options)

    async def async_forward(*args: Any, _rewound: Any, **options: Any) -> Any:
        return await _rewound(*args, **options)

    def generator_forward(*args: Any, _rewound: Any, **options: Any) -> Any:
        return (yield from _rewound(*args, **options))

    plain = generator_forward if inspect.isgeneratorfunction(live) else forward
    put(old, "__kwdefaults__", {**(old.__kwdefaults__ or {}), "_rewound": make(live)})
    put(old, "__code__", (async_forward if inspect.iscoroutinefunction(live) else plain).__code__)
    put(old, "__defaults__", None)
    put(old, "__wrapped__", live, new=True)


@contextmanager
def all_or_nothing() -> Iterator[list[_Patch]]:
    """Undoes the block's patches if it raises. Yields them, for `set_aside`."""
    patches: list[_Patch] = []
    token = _pending.set(patches)
    try:
        yield patches
    except BaseException:
        while patches:
            patches.pop().swap()
        raise
    finally:
        _pending.reset(token)


@contextmanager
def set_aside(patches: list[_Patch]) -> Iterator[None]:
    """Shows the block the attributes as they were before `patches`."""
    lifted = [patch.swap() for patch in reversed(patches)]
    try:
        yield
    finally:
        for patch in reversed(lifted):
            patch.swap()
