"""Work handed to `multiprocessing`'s ThreadPool is a task of the invocation that handed it over."""

from collections.abc import Iterator
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

from rewound.effects.adapters.patching import Function, around
from rewound.effects.gateway import Scope, spawning_scope


def _apply_async(
    live: Function,
    pool: Any,
    func: Function,
    args: Any = (),
    kwds: Any = None,
    callback: Function | None = None,
    error_callback: Function | None = None,
) -> Any:
    if parent := spawning_scope():
        func = partial(parent.spawn_in_pool().perform, func)
        callback, error_callback = _as_one_task(parent, (callback, error_callback))
    return live(pool, func, args, kwds or {}, callback, error_callback)


def _map_async(
    live: Function, pool: Any, func: Function, items: Any, mapper: Function, chunksize: Any = None, *ends: Any
) -> Any:
    if (parent := spawning_scope()) is None:
        return live(pool, func, items, mapper, chunksize, *ends)

    def perform(child: Scope, item: Any) -> Any:
        return child.perform(mapper, (func, [item]))[0]

    return live(pool, perform, list(_tasks(parent, items)), _starmap, chunksize, *_as_one_task(parent, ends))


def _as_one_task(parent: Scope, callbacks: tuple[Function | None, ...]) -> list[Function | None]:
    """The callback for a result and the one for an error. Only one of them runs."""
    child = parent.spawn_in_pool() if any(callbacks) else parent
    return [callback and partial(child.perform, callback) for callback in callbacks]


def _imap(live: Function, pool: Any, func: Function, iterable: Any, *args: Any, **options: Any) -> Any:
    if (parent := spawning_scope()) is None:
        return live(pool, func, iterable, *args, **options)
    # The pool's own thread reads the iterable, so that is a task too, and the items' tasks are its children.
    feeder = parent.spawn()

    def feed() -> Iterator[tuple[Scope, Any]]:
        tasks = _tasks(feeder, iterable)
        while task := feeder.perform(next, tasks, None):
            yield task

    return live(pool, lambda task: task[0].perform(func, task[1]), feed(), *args, **options)


def _tasks(parent: Scope, items: Any) -> Iterator[tuple[Scope, Any]]:
    for item in items:
        yield parent.spawn_in_pool(), item


def _starmap(chunk: tuple[Function, Any]) -> list[Any]:
    function, tasks = chunk
    return [function(*task) for task in tasks]


def install() -> None:
    around(ThreadPool, "apply_async", _apply_async)
    around(ThreadPool, "_map_async", _map_async)
    around(ThreadPool, "imap", _imap)
    around(ThreadPool, "imap_unordered", _imap)
