"""sqlite3: each statement is a call, and so is a commit or rollback inside a transaction.

The methods are replaced on sqlite3's own classes, since a connection is often opened before recording starts.
In a replay a new connection opens an empty database in memory, and no statement reaches it.
"""

import ctypes
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from rewound.effects.adapters.connecting import opening
from rewound.effects.adapters.patching import Function, around, uncovered
from rewound.effects.adapters.sql import uncommitted
from rewound.effects.adapters.sql.pool_setup import is_tidying_up, listener, remembered
from rewound.effects.adapters.sql.sqlite.rows import LiveRows, RecordedRows, Rows
from rewound.effects.adapters.sql.text import gather, parse, stub_result
from rewound.effects.gateway import Process, Scope, current

PORT = "sqlite"
_AS_IS = frozenset({type(None), bool, int, float, str, bytes})
_SCALARS: dict[type, Function] = {str: str.__str__, int: int.__int__, float: float.__float__}
_IMMUTABLE_TYPE = 1 << 8
_live_execute, _live_fetchall = sqlite3.Cursor.execute, sqlite3.Cursor.fetchall
_live_cursor = sqlite3.Connection.cursor
_OPERATIONS = ("execute", "executemany", "executescript")


@dataclass(eq=False)
class _Database:
    name: str
    in_memory_for_replay: bool = False
    in_transaction: bool | None = None  # In a replay, as the last answer left it.
    inherited: object = None  # Freeing a real connection in a replay would touch its files.


# A connection takes neither attributes nor weak references. Its entry is replaced when its address is reused.
_databases: dict[int, _Database] = {}
_rows: WeakKeyDictionary[sqlite3.Cursor, Rows] = WeakKeyDictionary()


def _name(path: Any) -> str:
    return os.path.basename(os.fsdecode(path).removeprefix("file:").partition("?")[0]) or ":memory:"


def _database(connection: Any) -> _Database:
    if (database := _databases.get(id(connection))) is None:
        cursor = sqlite3.Cursor(connection)
        path = _live_fetchall(_live_execute(cursor, "PRAGMA database_list"))[0][2]
        database = _databases[id(connection)] = _Database(_name(path))
    if Process.replaying and not database.in_memory_for_replay:
        database.inherited = connection
    return database


def _connect(live: Function, connection: Any, database: Any, *args: Any, **options: Any) -> None:
    with opening(PORT):
        live(connection, ":memory:" if Process.replaying else database, *args, **options)
    _databases[id(connection)] = _Database(_name(database), Process.replaying)


def _close(live: Function, connection: Any) -> None:
    with suppress(sqlite3.ProgrammingError):
        if Process.replaying and _database(connection).inherited:
            return
    live(connection)


def _adapt(value: Any) -> object:
    value = sqlite3.adapt(value, sqlite3.PrepareProtocol, value)
    for kind, plain in _SCALARS.items():
        if isinstance(value, kind):
            return plain(value)
    return bytes(memoryview(value)) if value is not None else None


def _autocommits(connection: Any) -> bool:
    mode = getattr(connection, "autocommit", None)
    return mode is True or (mode is not False and connection.isolation_level is None)


def _request(scope: Scope, connection: Any, operation: str, text: Any, params: Any) -> tuple[Any, bool]:
    try:
        statement = parse(text, "sqlite")
        request = statement.request(scope.recorded_host(_database(connection).name))
        if operation == "executemany":
            request["rows"] = [statement.binds(row, _AS_IS, _adapt) for row in params]
        elif params:
            request["params"] = statement.binds(params, _AS_IS, _adapt)
        # With no transaction around it a write is kept. Inside one it needs a commit.
        if not statement.reads and _autocommits(connection) and not connection.in_transaction:
            request["autocommit"] = True
        elif not statement.reads and operation != "executescript":
            uncommitted.note(scope, _database(connection), statement.text)
        return request, statement.reads
    except Exception as error:  # sqlite3 is about to raise its own error.
        return {"sql": "", "unsendable": type(error).__name__}, False


def _state(connection: Any) -> str:
    try:
        return "open" if connection.in_transaction else "idle"
    except sqlite3.ProgrammingError:  # It is closed.
        return "idle"


def _settle(connection: Any, answer: dict[str, Any]) -> None:
    _database(connection).in_transaction = answer["transaction"] == "open"
    if "error" in answer:
        raise answer["error"]


def _stub(connection: Any, request: dict[str, Any], digest: str) -> dict[str, Any]:
    verb = request["sql"].partition(" ")[0].lower()
    begins = verb == "begin" or (
        verb in ("insert", "update", "delete", "replace") and "autocommit" not in request
    )
    is_open = (begins or connection.in_transaction) and verb not in ("commit", "end")
    result = stub_result(request["sql"], "sqlite", digest)
    return {"results": [result], "transaction": "open" if is_open else "idle"}


def _serve(scope: Scope, cursor: Any, operation: str, request: dict[str, Any], reads: bool) -> None:
    stub = partial(_stub, cursor.connection, request)
    if scope.housekeeping:
        answer = stub("0") | {"results": remembered(scope, request) or [{}]}
    else:
        answer = scope.serve(PORT, operation, request, reads=reads, stub=stub)
    _settle(cursor.connection, answer)
    _rows[cursor] = RecordedRows(answer["results"][0])


def _execute(operation: str, live: Function, cursor: Any, text: Any, /, *params: Any) -> Any:
    if _rows:
        _rows.pop(cursor, None)
    if (scope := current() or listener()) is None:
        return live(cursor, text, *params)
    connection, seen = cursor.connection, params[0] if params else ()
    if operation == "executemany" and len(params) == 1:
        seen, batch = gather(scope, seen)
        params = (batch,)
    request, reads = _request(scope, connection, operation, text, seen)
    if scope.replaying:
        _serve(scope, cursor, operation, request, reads)
        return cursor
    call = scope.run.record(scope, PORT, operation, request, reads)
    _attempt(call, connection, partial(live, cursor, text, *params))
    if "unsendable" in request:
        scope.incomplete("a sqlite3 parameter that cannot be read twice")
    _keep(call, cursor, _state(connection))
    return cursor


def _shortcut(operation: str, live: Function, connection: Any, /, *args: Any) -> Any:
    """`Connection.execute` and its kin call the cursor's C code, past the methods that were replaced."""
    if (current() or listener()) is None:
        return live(connection, *args)
    return getattr(_live_cursor(connection), operation)(*args)


def _attempt(call: Any, connection: Any, live: Function) -> None:
    """An error goes inside the answer, beside the state that it left the transaction in."""
    call.__enter__()
    try:
        live()
    except BaseException as error:
        call.answer({"error": error, "transaction": _state(connection)})
        raise
    finally:
        call.__exit__(None, None, None)


def _keep(call: Any, cursor: Any, state: str) -> None:
    result = {"rowcount": cursor.rowcount, "lastrowid": cursor.lastrowid}
    if cursor.description is None:
        call.answer_later(lambda: {"results": [result], "transaction": state})
        return
    result["columns"] = [column[0] for column in cursor.description]
    rows = _rows[cursor] = LiveRows(cursor, result, call.grow)
    call.answer_later(lambda: {"results": [rows.saved()], "transaction": state})


def _end(operation: str, live: Function, connection: Any, *args: Any) -> None:
    scope = current()
    if scope is None or _state(connection) == "idle":
        if not Process.replaying:
            live(connection, *args)
        return
    database = _database(connection)
    request = {
        "database": scope.recorded_host(database.name),
        **uncommitted.ended(scope, database, operation),
    }
    if scope.replaying:
        answer = {"transaction": "open" if getattr(connection, "autocommit", None) is False else "idle"}
        if not is_tidying_up(scope, operation):
            answer = scope.serve(PORT, operation, request, stub=lambda _: answer)
        _settle(connection, answer)
    else:
        call = scope.record(PORT, operation, request)
        _attempt(call, connection, partial(live, connection, *args))
        call.answer({"transaction": _state(connection)})


def _leave(live: Function, connection: Any, cls: Any, error: Any, traceback: Any) -> bool:
    _end("commit" if cls is None else "rollback", live, connection, cls, error, traceback)
    return False


def _fetchone(live: Function, cursor: Any) -> Any:
    if (rows := _rows.get(cursor)) is None:
        return live(cursor)
    return next(iter(rows.take(cursor, 1)), None)


def _fetchmany(live: Function, cursor: Any, size: int | None = None) -> Any:
    size = cursor.arraysize if size is None else size
    rows = _rows.get(cursor)
    return live(cursor, size) if rows is None else rows.take(cursor, size if size > 0 else None)


def _fetchall(live: Function, cursor: Any) -> Any:
    rows = _rows.get(cursor)
    return live(cursor) if rows is None else rows.take(cursor, None)


def _next(live: Function, cursor: Any) -> Any:
    if (rows := _rows.get(cursor)) is None:
        return live(cursor)
    for row in rows.take(cursor, 1):
        return row
    raise StopIteration


def _close_cursor(live: Function, cursor: Any) -> None:
    live(cursor)
    if isinstance(rows := _rows.get(cursor), RecordedRows):
        rows.close()
    else:
        _rows.pop(cursor, None)


def _cursor_attribute(name: str) -> property:
    live = vars(sqlite3.Cursor)[name].__get__

    def get(cursor: Any) -> Any:
        rows = _rows.get(cursor) if Process.replaying else None
        return getattr(rows, name) if isinstance(rows, RecordedRows) else live(cursor)

    return property(get)


def _in_transaction(live: Function, connection: Any) -> bool:
    actual = live(connection)
    known = _database(connection).in_transaction if Process.replaying else None
    return bool(actual if known is None else known)


def _total_changes(live: Function, connection: Any) -> Any:
    if (scope := current()) is None or scope.housekeeping:
        return live(connection)
    return scope.call(PORT, "total_changes", {}, partial(live, connection), reads=True, stub=lambda _: 0)


def _committing_setter(name: str, commits_on: object) -> property:
    """Switching to autocommit commits the open transaction."""
    live = vars(sqlite3.Connection)[name]

    def set_mode(connection: Any, value: object) -> None:
        if value is commits_on and current() and _state(connection) == "open":
            _end("commit", live.__set__, connection, value)
        live.__set__(connection, value)
        if Process.replaying and (value is commits_on or value is False):
            _database(connection).in_transaction = None

    return property(live.__get__, set_mode)


@contextmanager
def _writable(cls: type) -> Iterator[Any]:
    flags = ctypes.c_ulong.from_address(id(cls) + object.__basicsize__ + 19 * ctypes.sizeof(ctypes.c_void_p))
    if flags.value != cls.__flags__:
        raise RuntimeError("this interpreter lays its types out in an unknown way")
    locked = flags.value & _IMMUTABLE_TYPE
    flags.value ^= locked
    try:
        yield cls
    finally:
        flags.value |= locked


def install() -> None:
    with _writable(sqlite3.Cursor) as cursor:
        for operation in _OPERATIONS:
            around(cursor, operation, partial(_execute, operation))
        around(cursor, "fetchone", _fetchone)
        around(cursor, "fetchmany", _fetchmany)
        around(cursor, "fetchall", _fetchall)
        around(cursor, "__next__", _next)
        around(cursor, "close", _close_cursor)
        for name in ("description", "rowcount", "lastrowid"):
            setattr(cursor, name, _cursor_attribute(name))
    with _writable(sqlite3.Connection) as connection:
        around(connection, "__init__", _connect)
        for operation in _OPERATIONS:
            around(connection, operation, partial(_shortcut, operation))
        around(connection, "close", _close)
        around(connection, "commit", partial(_end, "commit"))
        around(connection, "rollback", partial(_end, "rollback"))
        around(connection, "__exit__", _leave)
        connection.in_transaction = property(partial(_in_transaction, connection.in_transaction.__get__))
        connection.total_changes = property(partial(_total_changes, connection.total_changes.__get__))
        connection.isolation_level = _committing_setter("isolation_level", None)
        if hasattr(connection, "autocommit"):
            connection.autocommit = _committing_setter("autocommit", True)
        for method in ("backup", "blobopen", "serialize", "deserialize"):
            uncovered(connection, method, f"sqlite3's Connection.{method}")
