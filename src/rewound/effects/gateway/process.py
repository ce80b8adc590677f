"""The state that all of a process's threads share, and which run the calling code belongs to.

`current()` is None outside a run and inside another port: the call then goes straight through. Otherwise it is the
`Scope` of the calling task, which either records the call or serves it. In a harness's process it is never None,
so no route leads to the real thing.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from typing import Any, ClassVar

from rewound.effects.gateway.scope import Scope, scope_var


class Process:
    # The scope of code that has none of its own: start-up, or a harness's stray thread.
    ambient: ClassVar[Scope | None] = None
    replaying: ClassVar[bool] = False
    adapting: ClassVar[bool] = False  # Adapters are installed as their libraries are imported.
    recorders: ClassVar[list[Any]] = []  # Those that are running. `@recorded` functions go to the first.
    # Adapters that failed in a way that hides which invocations use their library. Every recording lists them.
    blind_spots: ClassVar[list[str]] = []
    # Patches that only a harness needs, and that production is therefore spared.
    harness_patches: ClassVar[tuple[Callable[[], None], ...]] = ()


def current() -> Scope | None:
    scope = scope_var.get(Process.ambient)
    return None if scope is None or scope.run.over else scope


def spawning_scope() -> Scope | None:
    """The parent for work that is handed to another thread. None in a live start-up, which covers all threads."""
    scope = current()
    return None if scope is None or (scope.run.starting_up and not scope.replaying) else scope


def replaying() -> bool:
    """Whether this process belongs to a harness, for a shadow run or a replay."""
    return Process.replaying


@contextmanager
def unrecorded() -> Iterator[None]:
    """Keeps the block's calls out of the run. Live, `current()` is None inside; in a replay, it is `housekeeping`."""
    inner = None
    if Process.replaying and (outer := current()):
        inner = Scope(outer.run, outer.task)
        inner.housekeeping = True
    token = scope_var.set(inner)
    try:
        yield
    finally:
        scope_var.reset(token)


def protect_contexts() -> None:
    """Makes it safe for a finalizer, such as a Redis pipeline's, to call a patched method.

    Python 3.11 may collect garbage in the middle of `ContextVar.set`, and crashes if a finalizer then sets a variable
    too, which frees the mapping in use. A copy of the context keeps that mapping alive until the next collection.
    """
    held: list[Context] = []

    def hold(phase: str, _: object, copy: Callable[[], Context] = copy_context) -> None:
        if phase == "start":
            held[:] = [copy()]

    if sys.version_info < (3, 12):
        gc.callbacks.append(hold)
