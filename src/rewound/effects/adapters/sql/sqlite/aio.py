"""aiosqlite hands sqlite3's calls to a thread. They keep their caller's scope, and a replay needs no thread."""

from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from aiosqlite import Connection

from rewound.effects.adapters.intercepting import housekeeping, intercept
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import WATCH, Instead, Watching, guest
from rewound.effects.gateway.spies import within
from rewound.effects.patching import Function


def _watch_job(scope: Scope | None, job: Any) -> Watching:
    if type(job) is tuple:  # Anything else is the sign to stop.
        future, function = job
        yield Instead(None, ((future, partial(within, scope, function)),), {})


def _serve_job(live: Function, job: Any) -> None:
    if type(job) is not tuple:
        return
    future, function = job
    if future is not None and (scope := current()):
        scope.run.resolve(future, function)
    else:
        with suppress(Exception):
            function()


def _watch_queue(scope: Scope | None, connection: Any, /, *args: Any, **options: Any) -> None:
    """Puts the boundary at the thread's queue, to which SQLAlchemy adds jobs too."""
    if type(queue := connection._tx) is not SimpleNamespace:
        add = guest(queue.put_nowait, _watch_job, _serve_job, always=True)
        connection._tx = SimpleNamespace(get=queue.get, get_nowait=queue.get_nowait, put_nowait=add)


def install() -> None:
    for method in ("_connect", "_execute"):
        intercept(Connection, method, _watch_queue, WATCH, always=True)
    housekeeping(Connection, "__await__")  # The thread outlives the invocation that starts it.
    intercept(Connection, "__await__", serve=lambda live, connection: connection._connect().__await__())
