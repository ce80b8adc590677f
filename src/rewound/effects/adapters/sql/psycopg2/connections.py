"""psycopg2's connections in a replay. A new one is a real object whose connecting failed, so it can reach nothing."""

import codecs
import ctypes
import os
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg2
from psycopg2 import extensions

from rewound.effects.adapters.intercepting import in_harness, uncovered
from rewound.effects.adapters.sql.attachments import Attachments
from rewound.effects.adapters.sql.offline import inherited, keep_offline, nothing, opens, replace_offline
from rewound.effects.adapters.sql.postgresql import PORT, server
from rewound.effects.gateway import current
from rewound.effects.patching import Function, put

_MODES = "autocommit isolation_level readonly deferrable"
_KEPT = f"closed status encoding dsn {_MODES}"
_LIVE = {name: vars(extensions.connection)[name].__get__ for name in (*_KEPT.split(), "info")}
_LEVELS = {
    "READ COMMITTED": 1,
    "REPEATABLE READ": 2,
    "SERIALIZABLE": 3,
    "READ UNCOMMITTED": 4,
    "DEFAULT": None,
}
_WORDS_TO_DECODER = 3  # In psycopg2's struct, from `cursor_factory` to `pydecoder`.
_offline: Attachments["Offline"] = Attachments()


class Offline:
    """What a connection shows of itself, and through its `info`."""

    closed = transaction_status = backend_pid = 0
    status, protocol_version, encoding = extensions.STATUS_READY, 3, "UTF8"
    autocommit = entered = False
    readonly: object = None
    deferrable: object = None
    _level: int | None = None

    def __init__(self, parameters: dict[str, str]) -> None:
        self.dsn_parameters = {name: value for name, value in parameters.items() if name != "password"}
        self.dsn = extensions.make_dsn(
            **parameters | {"password": "xxx" if "password" in parameters else None}
        )
        self.host, self.user = parameters.get("host"), parameters.get("user")
        self.port = int(port) if (port := parameters.get("port", "")).isdigit() else 5432

    @property
    def info(self) -> "_Info":
        return _Info(self)

    @property
    def dbname(self) -> str:
        return (
            self.dsn_parameters.get("dbname") or os.environ.get("PGDATABASE") or server().get("database", "")
        )

    @property
    def server_version(self) -> int:
        return int(server()["version"])

    @property
    def isolation_level(self) -> int | None:
        return self._level

    @isolation_level.setter
    def isolation_level(self, level: Any) -> None:
        self._level = _LEVELS[level.upper()] if isinstance(level, str) else level and int(level)

    def parameter_status(self, name: str) -> str | None:
        return server().get(name)

    def check_open(self) -> None:
        if self.closed:
            raise psycopg2.InterfaceError("connection already closed")

    def check_idle(self) -> None:
        self.check_open()
        if self.status != extensions.STATUS_READY:
            raise psycopg2.ProgrammingError("set_session cannot be used inside a transaction")

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and (scope := current()):
            scope.incomplete(f"psycopg2's info.{name}")
        raise AttributeError(name)


class _Info:
    def __init__(self, state: Offline) -> None:
        self._state, self.status = state, int(bool(state.closed))  # This is libpq's, and no transaction's.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)


def offline(connection: Any) -> Offline:
    """A connection that was open before the run is cut off from its server when it is first used."""
    if (state := _offline.get(id(connection))) is None:
        info = _LIVE["info"](connection)
        state = _offline.attach(
            connection, Offline({} if _LIVE["closed"](connection) else info.dsn_parameters)
        )
        for name in _KEPT.split():
            setattr(state, name, _LIVE[name](connection))
        state.transaction_status = info.transaction_status
        inherited.append(connection)
    return state


def _connect(live: Function, connection: Any, dsn: str, *args: Any, **options: Any) -> None:
    if (any(args) or any(options.values())) and (scope := current()):
        scope.incomplete("psycopg2's asynchronous connections")
    with suppress(psycopg2.OperationalError):
        live(connection, "sslmode=offline")  # libpq rejects it before it looks for a server.
    _give_decoder(connection)
    _offline.pop(id(connection), None)
    _offline.attach(connection, Offline(extensions.parse_dsn(dsn)))


def _give_decoder(connection: Any) -> None:
    """psycopg2's typecasters decode with the connection's decoder, which only a server's greeting sets."""
    words = (
        ctypes.c_size_t * (extensions.connection.__basicsize__ // ctypes.sizeof(ctypes.c_size_t))
    ).from_address(id(connection))
    connection.cursor_factory = marker = object()
    place = list(words).index(id(marker)) + _WORDS_TO_DECODER
    connection.cursor_factory = None
    if any(words[place - _WORDS_TO_DECODER + 1 : place + 1]):
        raise RuntimeError("this psycopg2 lays its connections out in an unknown way")
    decoder = codecs.getdecoder("utf-8")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(decoder))
    words[place] = id(decoder)


def _cursor(
    connection: Any,
    name: Any = None,
    cursor_factory: Any = None,
    withhold: bool = False,
    scrollable: Any = None,
) -> Any:
    offline(connection).check_open()
    cursor = (cursor_factory or connection.cursor_factory or extensions.cursor)(connection, name)
    cursor.withhold, cursor.scrollable = withhold, scrollable
    return cursor


def _close(connection: Any) -> None:
    state = offline(connection)
    state.closed, state.transaction_status = 1, extensions.TRANSACTION_STATUS_UNKNOWN


def _enter(connection: Any) -> Any:
    state = offline(connection)
    state.check_open()
    if state.entered:
        raise psycopg2.ProgrammingError("the connection cannot be re-entered recursively")
    state.entered = True
    return connection


def _exit(connection: Any, cls: Any, *_: Any) -> None:
    offline(connection).entered = False
    connection.commit() if cls is None else connection.rollback()


def _set_session(
    connection: Any,
    isolation_level: Any = None,
    readonly: Any = None,
    deferrable: Any = None,
    autocommit: Any = None,
) -> None:
    state = offline(connection)
    state.check_idle()
    if isolation_level is not None:
        state.isolation_level = isolation_level
    for name, value in {"readonly": readonly, "deferrable": deferrable, "autocommit": autocommit}.items():
        if value is not None:
            setattr(state, name, None if str(value).upper() == "DEFAULT" else bool(value))


def _mode(name: str) -> property:
    def change(connection: Any, value: Any) -> None:
        _set_session(connection, **{name: value if value is not None or name == "autocommit" else "DEFAULT"})

    return property(lambda connection: getattr(offline(connection), name), change)


def set_isolation_level(connection: Any, level: int | None) -> None:
    state = offline(connection)
    state.autocommit = level == extensions.ISOLATION_LEVEL_AUTOCOMMIT
    if not state.autocommit:
        state.isolation_level = level


def reset(connection: Any) -> None:
    _set_session(connection, "DEFAULT", "DEFAULT", "DEFAULT", False)


def _quote_text(adapter: Any) -> bytes:
    text = adapter.adapted
    data: bytes = text.encode() if isinstance(text, str) else text
    if b"\0" in data:
        raise ValueError("A string literal cannot contain NUL (0x00) characters.")
    return b"'%s'" % data.replace(b"'", b"''")


def _quote_binary(adapter: Any) -> bytes:
    if adapter.adapted is None:
        return b"NULL"
    return b"'\\x%s'::bytea" % bytes(adapter.adapted).hex().encode()


def install() -> None:
    cls = extensions.connection
    opens(cls, "__init__", PORT, offline=_connect)
    keep_offline(cls, "closed status encoding dsn info server_version protocol_version", offline)
    for name in _MODES.split():
        in_harness(partial(put, cls, name, _mode(name)))
    replace_offline(
        cls,
        cursor=_cursor,
        close=_close,
        __enter__=_enter,
        __exit__=_exit,
        set_session=_set_session,
        set_client_encoding=nothing,
        cancel=nothing,
        get_transaction_status=lambda connection: offline(connection).transaction_status,
        get_parameter_status=lambda connection, name: offline(connection).parameter_status(name),
        get_dsn_parameters=lambda connection: dict(offline(connection).dsn_parameters),
        get_backend_pid=lambda connection: 0,
    )
    # Without a server, libpq escapes as PostgreSQL 8 wanted.
    replace_offline(extensions.QuotedString, getquoted=_quote_text)
    replace_offline(extensions.Binary, getquoted=_quote_binary)
    for method in (
        "tpc_begin",
        "tpc_prepare",
        "tpc_commit",
        "tpc_rollback",
        "tpc_recover",
        "lobject",
        "poll",
    ):
        uncovered(cls, method, f"psycopg2's connection.{method}")
