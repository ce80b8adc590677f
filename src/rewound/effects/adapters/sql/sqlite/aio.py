"""aiosqlite hands sqlite3's calls to a thread. They keep their caller's scope, and a replay needs no thread."""

from contextvars import copy_context
from functools import partial
from typing import Any

from aiosqlite import Connection

from rewound.effects.adapters.patching import Function, around
from rewound.effects.gateway import replaying, unrecorded


class _Relay:
    """Takes the place of the thread's queue."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    def put_nowait(self, job: Any) -> None:
        if type(job) is not tuple:  # Before aiosqlite 0.22, the sign to stop.
            self._queue.put_nowait(job)
            return
        future, function = job
        if not replaying():
            self._queue.put_nowait((future, partial(copy_context().run, function)))
            return
        try:
            result = function()
        except Exception as error:
            if future is not None:
                future.set_exception(error)
        else:
            if future is not None:
                future.set_result(result)


def _relayed(live: Function, connection: Any, *args: Any, **options: Any) -> Any:
    if type(connection._tx) is not _Relay:
        connection._tx = _Relay(connection._tx)
    return live(connection, *args, **options)


def _start(live: Function, connection: Any) -> Any:
    if replaying():
        return connection._connect().__await__()
    with unrecorded():  # The thread outlives the invocation that starts it.
        return live(connection)


def install() -> None:
    for method in ("_connect", "_execute", "stop"):
        around(Connection, method, _relayed)
    around(Connection, "__await__", _start)
