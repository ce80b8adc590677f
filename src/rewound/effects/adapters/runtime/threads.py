"""A thread started by an invocation is one of its tasks, until the invocation ends."""

import threading
from functools import partial

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Process, Scope, scope_var
from rewound.effects.gateway.boundary import WATCH, Watching
from rewound.effects.gateway.spies import within

# A pool's threads serve whoever comes next. Their work items bring their own scope.
_POOLS = ("concurrent.futures.", "anyio.", "multiprocessing.pool", "asgiref.")


def install() -> None:
    intercept(threading.Thread, "start", _start, WATCH, always=True)


def _start(scope: Scope | None, thread: threading.Thread) -> Watching:
    is_muted = scope_var.get(Process.ambient or thread) is None
    if not is_muted and (scope is None or (scope.run.starting_up and not scope.replaying)):
        return
    owner = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None) or ""
    if owner.startswith(_POOLS) or thread.ident is not None:
        return
    child = scope.spawn() if scope else None
    if child and child.replaying:
        child.worker = thread
    work = partial(child.perform, thread.run) if child else partial(within, None, thread.run)
    # The attribute goes first, or it would keep the thread alive in a cycle.
    vars(thread)["run"] = lambda: (vars(thread).pop("run", None), work())[1]
    _, error = yield None
    if child and error is not None:
        child.end()
