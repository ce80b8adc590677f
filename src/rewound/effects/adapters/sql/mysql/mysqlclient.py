"""mysqlclient. In a replay the part of a connection that is written in C is never opened."""

from functools import partial
from types import SimpleNamespace
from typing import Any

from MySQLdb import _exceptions, _mysql, connections, cursors
from MySQLdb.constants import CLIENT

from rewound.effects.adapters.intercepting import housekeeping, intercept, uncovered
from rewound.effects.adapters.sql.mysql import statements
from rewound.effects.adapters.sql.mysql.statements import PORT, MysqlSession, server
from rewound.effects.adapters.sql.mysql.unbuffered import Waiting, arriving
from rewound.effects.adapters.sql.offline import inherited, keep_offline, nothing, opens, replace_offline
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import WATCH, Watching

_is_open, _live_autocommit = vars(_mysql.connection)["open"].__get__, _mysql.connection.get_autocommit
_UNCOVERED = "change_user dump_debug_info send_query read_query_result set_server_option shutdown stat"


class _Session(MysqlSession):
    """In a replay, it also holds what the connection's C part would show."""

    driver, unbuffered = "mysqlclient", cursors.CursorUseResultMixIn
    closed_error = partial(_exceptions.OperationalError, 2006, "")
    open = autocommit = True
    server_capabilities = CLIENT.TRANSACTIONS
    charset = ""
    last: dict[str, Any]

    def __init__(self, connection: Any) -> None:
        self.name = getattr(connection, "db", None) or ""  # Only recent releases keep it.
        self.last = {"rowcount": 0, "lastrowid": 0, "warnings": 0}

    def go_offline(self, connection: Any) -> None:
        if _is_open(connection):
            inherited.append(connection)
            self.autocommit = _live_autocommit(connection)

    def decoders(self, connection: Any) -> Any:
        return connection.converter

    def literal(self, connection: Any, value: Any) -> bytes:
        return bytes(connection.literal(value))

    def disconnect(self, connection: Any) -> None:
        self.open = False

    def has_more(self, cursor: Any) -> bool:
        return True  # Only asking the server tells.

    def held(self, cursor: Any) -> tuple[Any, Any]:
        rows, keys = _as_tuples(cursor, cursor._rows)
        return rows, (keys | {"flags": cursor.description_flags}).copy

    def show(self, cursor: Any, saved: dict[str, Any], rows: tuple[Any, ...], description: Any) -> None:
        self.last = {name: saved[name] for name in self.last}
        cursor.rowcount, cursor.lastrowid, cursor.warning_count = self.last.values()
        cursor.description, cursor.description_flags = description, saved.get("flags")
        cursor.rownumber, cursor._result = 0, None
        if cursor._fetch_type:
            rows = tuple(dict(zip(saved["keys"], row, strict=True)) for row in rows)
        if not isinstance(cursor, self.unbuffered):
            cursor._rows = rows
        elif description:
            take = Waiting(rows, saved).take
            cursor._result = SimpleNamespace(fetch_row=lambda count, how: take(count), discard=nothing)


def _as_tuples(cursor: Any, rows: Any) -> tuple[Any, dict[str, Any]]:
    """The rows, and the keys that they had if they were dicts."""
    if rows and cursor._fetch_type:
        return list(map(tuple, map(dict.values, rows))), {"keys": list(rows[0])}
    return rows, {}


def _watch_rows(scope: Scope, cursor: Any, size: int = 1) -> Watching:
    if kept := arriving.get(cursor):
        fetched, error = yield None
        rows, keys = _as_tuples(cursor, fetched or ())
        kept.keys |= keys
        kept.add(rows, error, are_last=not 0 < size <= len(rows))


def _watch_name(scope: Scope | None, connection: Any, /, *args: Any, **options: Any) -> None:
    _Session.of(connection).name = options.get("database") or options.get("db") or "".join(args[3:4])


def _connect(connection: Any, *args: Any, conv: Any, charset: str = "", **options: Any) -> None:
    connection.converter = conv
    _Session.of(connection).charset = charset


def _close(connection: Any) -> None:
    session = _Session.of(connection)
    if not session.open:
        raise _exceptions.OperationalError(2006, "")
    session.open = False


def _last(name: str, connection: Any) -> Any:
    return _Session.of(connection).last[name]


def install() -> None:
    cls = connections.Connection
    uncovered(cls, "query", "mysqlclient's Connection.query")
    statements.install(_Session, cls, cursors.BaseCursor)
    intercept(cursors.BaseCursor, "_fetch_row", _watch_rows)
    opens(cls, "__init__", PORT)
    intercept(cls, "__init__", _watch_name, WATCH, always=True)
    housekeeping(cls, "set_sql_mode")
    opens(cls, "ping", PORT, "ping", nothing)
    keep_offline(cls, "open server_capabilities", _Session.of)
    replace_offline(
        _mysql.connection,
        __init__=_connect,
        autocommit=lambda connection, on: setattr(_Session.of(connection), "autocommit", on),
        set_character_set=lambda connection, name: setattr(_Session.of(connection), "charset", name),
    )
    replace_offline(
        cls,
        close=_close,
        get_autocommit=lambda connection: _Session.of(connection).autocommit,
        get_server_info=lambda connection: server()["version"],
        character_set_name=lambda connection: _Session.of(connection).charset or server()["charset"],
        next_result=lambda connection: -1,
        store_result=nothing,
        thread_id=lambda connection: 0,
        affected_rows=partial(_last, "rowcount"),
        insert_id=partial(_last, "lastrowid"),
        warning_count=partial(_last, "warnings"),
    )
    for method in _UNCOVERED.split():
        uncovered(cls, method, f"mysqlclient's Connection.{method}")
