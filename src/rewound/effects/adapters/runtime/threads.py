"""A thread started by an invocation is one of its tasks, until the invocation ends."""

import threading
from functools import wraps

from rewound.effects.gateway import Process, scope_var

# A pool's threads serve whoever comes next. Their work items bring their own scope.
_POOLS = ("concurrent.futures.", "anyio.", "multiprocessing.pool", "asgiref.")
_NO_SCOPE = object()


def install() -> None:
    start = threading.Thread.start

    @wraps(start)
    def start_in_scope(thread: threading.Thread) -> None:
        scope = scope_var.get(Process.ambient or _NO_SCOPE)
        owner = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None) or ""
        if scope is _NO_SCOPE or owner.startswith(_POOLS) or thread.ident is not None:
            return start(thread)
        parent = scope_var.get(Process.ambient)
        if parent is not None and (parent.run.over or (parent.run.starting_up and not parent.replaying)):
            return start(thread)
        child, run = parent and parent.spawn(), thread.run

        def run_in_scope() -> None:
            scope_var.set(child)
            try:
                run()
            finally:
                vars(thread).pop("run", None)
                if child:
                    child.end()

        if child and child.replaying:
            child.worker = thread
        thread.run = run_in_scope  # type: ignore[method-assign]
        return start(thread)

    threading.Thread.start = start_in_scope  # type: ignore[method-assign,assignment]
