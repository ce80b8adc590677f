"""Work handed to a thread pool is a task of the invocation that handed it over."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.thread import ThreadPoolExecutor
from functools import partial, wraps
from queue import SimpleQueue
from typing import Any

from rewound.effects.adapters.patching import Function, around
from rewound.effects.gateway import scope_var, spawning_scope


def _add_done_callback(live: Function, future: Any, fn: Function) -> None:
    """It runs on whichever thread finishes the future. asyncio's own callback only wakes the loop."""
    if (parent := spawning_scope()) and getattr(fn, "__module__", None) != "asyncio.futures":
        fn = partial(parent.spawn_in_pool().perform, fn)
    live(future, fn)


def install() -> None:
    around(Future, "add_done_callback", _add_done_callback)
    submit: Any = ThreadPoolExecutor.submit

    @wraps(submit)
    def submit_in_scope(pool: Any, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (parent := spawning_scope()) is None:
            return submit(pool, work, *args, **kwargs)
        if parent.replaying and not all(thread.is_alive() for thread in pool._threads):
            # The pool was warm when the harness forked, and its threads stayed behind.
            pool._threads, pool._idle_semaphore, pool._work_queue = (
                set(),
                threading.Semaphore(0),
                SimpleQueue(),
            )
        child = parent.spawn()
        # asyncio.to_thread runs the work in a copy of the caller's context, which would bring the parent back.
        context = getattr(work.func, "__self__", None) if isinstance(work, partial) else None
        if isinstance(context, contextvars.Context):
            context.run(scope_var.set, child)
        future = submit(pool, child.perform, work, *args, **kwargs)
        if child.replaying:
            child.worker = future
        return future

    ThreadPoolExecutor.submit = submit_in_scope  # type: ignore[method-assign]
