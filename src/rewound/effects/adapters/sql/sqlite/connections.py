"""sqlite3's connections, and their commits and rollbacks. In a replay a new one opens an empty database in memory."""

import json
import os
import sqlite3
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Final, Self

from rewound.effects.adapters.connecting import serve_opening, watch_opening
from rewound.effects.adapters.intercepting import in_harness, intercept, uncovered
from rewound.effects.adapters.sql.session import Answer, Command, Session, exchanges, serve, watch
from rewound.effects.gateway import Process, Scope, current, manners
from rewound.effects.gateway.boundary import Watching, guest
from rewound.effects.gateway.call_sites import app_file
from rewound.effects.patching import Function, put

PORT: Final = "sqlite"
_live_execute, _live_fetchall = sqlite3.Cursor.execute, sqlite3.Cursor.fetchall
_SCALARS: dict[type, Function] = {str: str.__str__, int: int.__int__, float: float.__float__}
# A connection takes neither attributes nor weak references. Its entry is replaced when its address is reused.
_databases: dict[int, Any] = {}


class Database(Session):
    driver, port = "sqlite3", PORT
    as_is = frozenset({type(None), bool, int, float, str, bytes})
    rejections = (TypeError, ValueError, sqlite3.Error)
    detect_types = 0  # In a replay, for the rows of a scratch database.
    inherited: object = None  # Freeing a real connection in a replay would touch its files.

    def __init__(self, path: Any, *, in_memory_for_replay: bool = False) -> None:
        folder, name = os.path.split(os.fsdecode(path).removeprefix("file:").partition("?")[0])
        self.name = name or ":memory:"
        if self.name != ":memory:" and "mode=memory" not in os.fsdecode(path):
            self.manner = manners.manner(_place, os.path.abspath(os.path.join(folder, name)), os.getcwd())
        self.in_memory_for_replay = in_memory_for_replay

    @classmethod
    def of(cls, connection: Any) -> Self:
        database: Self | None = _databases.get(id(connection))
        if database is None:
            cursor = sqlite3.Cursor(connection)
            path = _live_fetchall(_live_execute(cursor, "PRAGMA database_list"))[0][2]
            database = _databases[id(connection)] = cls(path)
        if Process.replaying and not database.in_memory_for_replay:
            database.inherited = connection
        return database

    def note_unseen(self, what: str, functions: Iterable[Any]) -> None:
        """A recording holds what the app's own functions gave, and a replay does not run them again."""
        modules = (sys.modules.get(getattr(each, "__module__", "")) for each in functions if callable(each))
        if any(app_file(getattr(module, "__file__", None) or "<none>") for module in modules):
            self.manner = manners.written(json.loads(self.manner or "{}") | {what: manners.UNKNOWN})

    @staticmethod
    def state(connection: Any) -> str:
        try:
            return "open" if connection.in_transaction else "idle"
        except sqlite3.ProgrammingError:  # It is closed.
            return "idle"

    def autocommits(self, connection: Any) -> bool:
        mode = getattr(connection, "autocommit", None)
        is_on = mode is True or (mode is not False and connection.isolation_level is None)
        return is_on and not connection.in_transaction

    def adapt(self, owner: Any, value: Any) -> object:
        value = sqlite3.adapt(value, sqlite3.PrepareProtocol, value)
        for kind, plain in _SCALARS.items():
            if isinstance(value, kind):
                return plain(value)
        return bytes(memoryview(value)) if value is not None else None


def _place(file: str, working_folder: str) -> manners.Facts:
    """The file's own name is a part of each request. `working_folder` is there for the cache."""
    folder, whole = manners.place(os.path.dirname(file)), manners.place(file)
    return {"folder": folder | {"from": folder["from"] + [view for view in whole["from"] if not view[1]]}}


def _watch_connect(scope: Scope | None, connection: Any, /, database: Any, *_: Any, **__: Any) -> Watching:
    _databases[id(connection)] = Database(database)
    yield from watch_opening(scope, PORT)


def _serve_connect(live: Function, connection: Any, /, database: Any, *args: Any, **options: Any) -> None:
    serve_opening(PORT)
    live(connection, ":memory:", *args, **options)
    _databases[id(connection)] = session = made = Database(database, in_memory_for_replay=True)
    if options.get("detect_types") or args[1:2] not in ((), (0,)):
        made.note_unseen("converters", sqlite3.converters.values())
    session.detect_types = args[1] if args[1:] else options.get("detect_types", 0)


def _serve_function(live: Function, connection: Any, /, *args: Any, **options: Any) -> Any:
    Database.of(connection).note_unseen("functions", [*args, *options.values()])
    return live(connection, *args, **options)


def _serve_close(live: Function, connection: Any) -> None:
    with suppress(sqlite3.ProgrammingError):
        if Database.of(connection).inherited:
            return
    live(connection)


class _End(Command):
    def stub(self, digest: str) -> Answer:
        return {"transaction": "open" if getattr(self.connection, "autocommit", None) is False else "idle"}


def _end(verb: str, scope: Scope, connection: Any) -> Command | None:
    if Database.state(connection) != "open":
        return None
    database = Database.of(connection)
    database.wrote = True  # SQLite's locks make the order of any transaction's end matter.
    return _End(scope, database, connection).say(verb)


def _exit(scope: Scope, connection: Any, cls: Any, *_: Any) -> Command | None:
    return _end("COMMIT" if cls is None else "ROLLBACK", scope, connection)


def _follow_mode(name: str, commits_on: object) -> None:
    """Switching to autocommit commits the open transaction."""

    def describe(scope: Scope, connection: Any, value: object) -> Command | None:
        return _end("COMMIT", scope, connection) if value is commits_on else None

    def switch(live: Function, connection: Any, value: object) -> None:
        serve(describe, live, connection, value)
        live(connection, value)
        if value is commits_on or value is False:
            Database.of(connection).settled = None

    mode = vars(sqlite3.Connection)[name]
    put(
        sqlite3.Connection,
        name,
        property(mode.__get__, guest(mode.__set__, partial(watch, describe), switch), mode.__delete__),
    )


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
    actual, known = live(connection), Database.of(connection).settled
    return bool(actual if known is None else known == "open")


def install() -> None:
    cls = sqlite3.Connection
    intercept(cls, "__init__", _watch_connect, _serve_connect, always=True)
    for method in ("create_function", "create_aggregate", "create_window_function", "create_collation"):
        intercept(cls, method, serve=_serve_function)
    intercept(cls, "close", serve=_serve_close)
    for operation in ("commit", "rollback"):
        exchanges(cls, operation, partial(_end, operation.upper()))
    exchanges(cls, "__exit__", _exit)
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
