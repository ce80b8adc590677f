"""A thread started by an invocation is one of its tasks."""

import threading
from collections.abc import Callable
from functools import partial

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Process, Scope, scope_var
from rewound.effects.gateway.boundary import WATCH, Watching
from rewound.effects.gateway.spies import within

# A pool's threads serve whoever comes next. Their work items bring their own scope.
POOLS = ("concurrent.futures.", "anyio.", "multiprocessing.pool", "asgiref.")
# What these send is about the app, and no effect of it. Their threads are not recorded, and do nothing in a replay.
TELEMETRY = (
    "logging.",
    "loguru.",
    "sentry_sdk.",
    "opentelemetry.",
    "ddtrace.",
    "datadog.",
    "newrelic.",
    "elasticapm.",
    "prometheus_client.",
    "logfire.",
    "rollbar.",
    "bugsnag.",
    "scout_apm.",
    "watchtower",
)


def install() -> None:
    intercept(threading.Thread, "start", _start, WATCH, always=True)


def _start(scope: Scope | None, thread: threading.Thread) -> Watching:
    is_muted = scope_var.get(Process.ambient or thread) is None
    if not is_muted and (scope is None or (scope.run.starting_up and not scope.replaying)):
        return
    owner = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None) or ""
    if owner.startswith(POOLS) or thread.ident is not None:
        return
    is_telemetry = owner.startswith(TELEMETRY) and not (
        scope and scope.run.version < 2 and not scope.run.starting_up
    )
    child = scope.spawn() if scope and not is_telemetry else None
    work: Callable[[], object] = partial(within, None, thread.run)
    if child:
        child.worker, work = thread, partial(child.perform, thread.run)
    elif is_telemetry and Process.replaying:
        work = object
    # The attribute goes first, or it would keep the thread alive in a cycle.
    vars(thread)["run"] = lambda: (vars(thread).pop("run", None), work())[1]
    _, error = yield None
    if child and error is not None:
        child.end()
