"""Work handed to a thread pool is a task of the invocation that handed it over."""

import contextvars
import threading
from concurrent.futures import Future
from concurrent.futures.thread import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.adapters.runtime.finishing import name_future
from rewound.effects.gateway import Scope, scope_var, spawning_scope
from rewound.effects.gateway.boundary import WATCH, Instead, Watching
from rewound.effects.patching import Function


def install() -> None:
    intercept(Future, "add_done_callback", _add_done_callback, WATCH)
    intercept(ThreadPoolExecutor, "submit", _submit, WATCH)


def _add_done_callback(scope: Scope, future: Any, fn: Function) -> Watching:
    """The callback runs on whichever thread finishes the future. asyncio's own only wakes the loop."""
    if spawning_scope() and getattr(fn, "__module__", None) != "asyncio.futures":
        yield Instead(None, (future, partial(scope.spawn().perform, fn)), {})


def _submit(scope: Scope, pool: Any, work: Function, /, *args: Any, **kwargs: Any) -> Watching:
    if not spawning_scope() or any(cls.__name__ == "InterpreterPoolExecutor" for cls in type(pool).__mro__):
        return
    if scope.replaying and not all(thread.is_alive() for thread in pool._threads):
        # The pool was warm when the harness forked, and its threads stayed behind.
        pool._threads, pool._idle_semaphore, pool._work_queue = set(), threading.Semaphore(0), SimpleQueue()
    child = scope.spawn()
    # Work that runs in a copy of the caller's context, as asyncio.to_thread's does, would bring the parent back.
    context = getattr(work.func if isinstance(work, partial) else work, "__self__", None)
    if isinstance(context, contextvars.Context) and (isinstance(work, partial) or scope.run.version > 1):
        context.run(scope_var.set, child)
    future, error = yield Instead(None, (pool, child.perform, work, *args), kwargs)
    if error is not None:
        child.end()
        return
    name_future(future, child)
    if child.ended is None:
        child.worker = future
