"""Work handed to `multiprocessing`'s ThreadPool is a task of the invocation that handed it over."""

from collections.abc import Iterator
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Scope, spawning_scope
from rewound.effects.gateway.boundary import WATCH, Instead, Watching
from rewound.effects.patching import Function


def install() -> None:
    intercept(ThreadPool, "apply_async", _apply_async, WATCH)
    intercept(ThreadPool, "_map_async", _map_async, WATCH)
    intercept(ThreadPool, "imap", _imap, WATCH)
    intercept(ThreadPool, "imap_unordered", _imap, WATCH)


def _apply_async(
    scope: Scope,
    pool: Any,
    func: Function,
    args: Any = (),
    kwds: Any = None,
    callback: Function | None = None,
    error_callback: Function | None = None,
) -> Watching:
    if spawning_scope():
        func = partial(scope.spawn().perform, func)
        yield Instead(
            None, (pool, func, args, kwds or {}, *_as_one_task(scope, (callback, error_callback))), {}
        )


def _map_async(
    scope: Scope, pool: Any, func: Function, items: Any, mapper: Function, chunksize: Any = None, *ends: Any
) -> Watching:
    if spawning_scope():
        # The pool reads an iterator itself. Other items are read here, and so come before the callbacks' task.
        tasks = _tasks(scope, items) if isinstance(items, Iterator) else list(_tasks(scope, items))
        run_chunk = lambda chunk: [child.perform(mapper, (func, [item]))[0] for child, item in chunk[1]]  # noqa: E731
        yield Instead(None, (pool, func, tasks, run_chunk, chunksize, *_as_one_task(scope, ends)), {})


def _as_one_task(parent: Scope, callbacks: tuple[Function | None, ...]) -> list[Function | None]:
    """The callback for a result and the one for an error. Only one of them runs."""
    child = parent.spawn() if any(callbacks) else parent
    return [callback and partial(child.perform, callback) for callback in callbacks]


def _imap(scope: Scope, pool: Any, func: Function, iterable: Any, *args: Any, **options: Any) -> Watching:
    if spawning_scope():
        # The pool's own thread reads the iterable, so that is a task too, and the items' tasks are its children.
        feeder = scope.spawn()
        tasks = iter(partial(feeder.perform, next, _tasks(feeder, iterable), None), None)
        yield Instead(None, (pool, lambda task: task[0].perform(func, task[1]), tasks, *args), options)


def _tasks(parent: Scope, items: Any) -> Iterator[tuple[Scope, Any]]:
    return ((parent.spawn(), item) for item in items)
