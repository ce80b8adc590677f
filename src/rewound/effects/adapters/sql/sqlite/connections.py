"""sqlite3's connections, and their commits and rollbacks. In a replay a new one opens an empty database in memory."""

import os
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from rewound.effects.adapters.connecting import serve_opening, watch_opening
from rewound.effects.adapters.intercepting import in_harness, intercept, uncovered
from rewound.effects.adapters.sql import uncommitted
from rewound.effects.adapters.sql.pool_setup import is_tidying_up
from rewound.effects.gateway import Process, Scope, current
from rewound.effects.gateway.boundary import Watching, guest
from rewound.effects.patching import Function, put

PORT = "sqlite"
_live_execute, _live_fetchall = sqlite3.Cursor.execute, sqlite3.Cursor.fetchall


@dataclass(eq=False)
class Database:
    name: str
    in_memory_for_replay: bool = False
    in_transaction: bool | None = None  # In a replay, as the last answer left it.
    inherited: object = None  # Freeing a real connection in a replay would touch its files.


# A connection takes neither attributes nor weak references. Its entry is replaced when its address is reused.
_databases: dict[int, Database] = {}


def _name(path: Any) -> str:
    return os.path.basename(os.fsdecode(path).removeprefix("file:").partition("?")[0]) or ":memory:"


def database_of(connection: Any) -> Database:
    if (database := _databases.get(id(connection))) is None:
        cursor = sqlite3.Cursor(connection)
        path = _live_fetchall(_live_execute(cursor, "PRAGMA database_list"))[0][2]
        database = _databases[id(connection)] = Database(_name(path))
    if Process.replaying and not database.in_memory_for_replay:
        database.inherited = connection
    return database


def state_of(connection: Any) -> str:
    try:
        return "open" if connection.in_transaction else "idle"
    except sqlite3.ProgrammingError:  # It is closed.
        return "idle"


def settle(connection: Any, answer: dict[str, Any]) -> None:
    """Leaves a replay's connection as the answer left production's, and raises its error."""
    database_of(connection).in_transaction = answer["transaction"] == "open"
    if "error" in answer:
        raise answer["error"]


def _watch_connect(scope: Scope | None, connection: Any, /, database: Any, *_: Any, **__: Any) -> Watching:
    _databases[id(connection)] = Database(_name(database))
    yield from watch_opening(scope, PORT)


def _serve_connect(live: Function, connection: Any, /, database: Any, *args: Any, **options: Any) -> None:
    serve_opening(PORT)
    live(connection, ":memory:", *args, **options)
    _databases[id(connection)] = Database(_name(database), in_memory_for_replay=True)


def _serve_close(live: Function, connection: Any) -> None:
    with suppress(sqlite3.ProgrammingError):
        if database_of(connection).inherited:
            return
    live(connection)


def _ending(scope: Scope, operation: str, connection: Any) -> dict[str, Any]:
    database = database_of(connection)
    return {"database": scope.recorded_host(database.name), **uncommitted.ended(scope, database, operation)}


def _watch_end(operation: str, scope: Scope, connection: Any) -> Watching:
    if state_of(connection) == "open":
        call = scope.record(PORT, operation, _ending(scope, operation, connection))
        _, error = yield call
        call.answer(({} if error is None else {"error": error}) | {"transaction": state_of(connection)})


def _serve_end(operation: str, live: Function, connection: Any) -> None:
    if (scope := current()) and state_of(connection) == "open":
        request = _ending(scope, operation, connection)
        answer = {"transaction": "open" if getattr(connection, "autocommit", None) is False else "idle"}
        if not is_tidying_up(scope, operation):
            answer = scope.serve(PORT, operation, request, stub=lambda _: answer)
        settle(connection, answer)


def _watch_exit(scope: Scope, connection: Any, cls: Any, *_: Any) -> Watching:
    return _watch_end("commit" if cls is None else "rollback", scope, connection)


def _serve_exit(live: Function, connection: Any, cls: Any, *_: Any) -> bool:
    _serve_end("commit" if cls is None else "rollback", live, connection)
    return False


def _follow_mode(name: str, commits_on: object) -> None:
    """Switching to autocommit commits the open transaction."""

    def watch(scope: Scope, connection: Any, value: object) -> Watching | None:
        return _watch_end("commit", scope, connection) if value is commits_on else None

    def serve(live: Function, connection: Any, value: object) -> None:
        if value is commits_on:
            _serve_end("commit", live, connection)
        live(connection, value)
        if value is commits_on or value is False:
            database_of(connection).in_transaction = None

    mode = vars(sqlite3.Connection)[name]
    put(sqlite3.Connection, name, property(mode.__get__, guest(mode.__set__, watch, serve), mode.__delete__))


def _watch_changes(scope: Scope, connection: Any) -> Watching:
    call = scope.record(PORT, "total_changes", {}, reads=True)
    count, error = yield call
    if error is None:
        call.answer(count)


def _serve_changes(live: Function, connection: Any) -> Any:
    if (scope := current()) is None or scope.housekeeping:
        return live(connection)
    return scope.serve(PORT, "total_changes", {}, reads=True, stub=lambda _: 0)


def _in_transaction(live: Function, connection: Any) -> bool:
    actual, known = live(connection), database_of(connection).in_transaction
    return bool(actual if known is None else known)


def install() -> None:
    cls = sqlite3.Connection
    intercept(cls, "__init__", _watch_connect, _serve_connect, always=True)
    intercept(cls, "close", serve=_serve_close)
    for operation in ("commit", "rollback"):
        intercept(cls, operation, partial(_watch_end, operation), partial(_serve_end, operation))
    intercept(cls, "__exit__", _watch_exit, _serve_exit)
    _follow_mode("isolation_level", None)
    if hasattr(cls, "autocommit"):
        _follow_mode("autocommit", True)
    put(
        cls,
        "total_changes",
        property(guest(vars(cls)["total_changes"].__get__, _watch_changes, _serve_changes)),
    )
    in_transaction = property(partial(_in_transaction, vars(cls)["in_transaction"].__get__))
    in_harness(partial(put, cls, "in_transaction", in_transaction))
    for method in ("backup", "blobopen", "serialize", "deserialize"):
        if hasattr(cls, method):  # The last two depend on how SQLite was built.
            uncovered(cls, method, f"sqlite3's Connection.{method}")
