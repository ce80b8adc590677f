"""psycopg connections that have no server behind them, for a replay."""

import os
from functools import partial
from typing import Any

import psycopg
from psycopg import sql
from psycopg.adapt import AdaptersMap, Transformer
from psycopg.client_cursor import ClientCursorMixin
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ConnStatus, TransactionStatus
from psycopg.transaction import BaseTransaction

from rewound.effects.adapters.connecting import serve_opening, watch_opening
from rewound.effects.adapters.intercepting import intercept, live_only
from rewound.effects.adapters.sql.offline import inherited
from rewound.effects.adapters.sql.postgresql import PORT, describe_server, server
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import Watching, guest
from rewound.effects.patching import Function, redirect

_OPTIONS = ("row_factory", "cursor_factory", "prepare_threshold")


def note_server(scope: Scope, pgconn: Any) -> None:
    scope.notes[PORT] = describe_server(
        pgconn.db.decode(),
        pgconn.server_version,
        lambda name: (pgconn.parameter_status(name.encode()) or b"").decode(),
    )


class Offline:
    """Takes the place of libpq's connection."""

    notice_handler = notify_handler = None
    pipeline_status = backend_pid = 0
    protocol_version, full_protocol_version = 3, 30000
    hostaddr = password = options = error_message = b""
    info = ()
    _encoding = "utf-8"

    def __init__(self, db: bytes, host: bytes, port: bytes, user: bytes) -> None:
        self._db, self.host, self.port, self.user = db, host, port, user
        self.status: int = ConnStatus.OK
        self.transaction_status: int = TransactionStatus.IDLE

    @property
    def db(self) -> bytes:
        return self._db or str(server().get("database", "")).encode()

    @property
    def server_version(self) -> int:
        return int(server()["version"])

    def parameter_status(self, name: bytes) -> bytes | None:
        value = server().get(name.decode())
        return None if value is None else str(value).encode()

    def exit_pipeline_mode(self) -> None:
        self.pipeline_status = 0

    def finish(self) -> None:
        self.status, self.transaction_status = ConnStatus.BAD, TransactionStatus.UNKNOWN

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and (scope := current()):
            scope.incomplete(f"psycopg's pgconn.{name}")
        raise AttributeError(name)


def offline(connection: Any) -> Offline:
    """A connection that was open before the run is cut off from its server when it is first used."""
    real = connection.pgconn
    if type(real) is Offline:
        return real
    if real.status == ConnStatus.OK:
        fake = Offline(real.db, real.host, real.port, real.user)
        fake.transaction_status, fake.pipeline_status = real.transaction_status, real.pipeline_status
    else:
        fake = Offline(b"", b"", b"", b"")
        fake.finish()
    inherited.append(real)
    connection.pgconn = fake
    connection._prepared = type(connection._prepared)()
    return fake


def _serve_connect(
    live: Function,
    cls: Any,
    conninfo: str = "",
    *,
    autocommit: bool = False,
    context: Any = None,
    **options: Any,
) -> Any:
    serve_opening(PORT)
    chosen = {name: options.pop(name) for name in _OPTIONS if name in options}
    given = conninfo_to_dict(conninfo, **options)
    database = given.get("dbname") or os.environ.get("PGDATABASE")
    parts = database, given.get("host"), given.get("port"), given.get("user")
    connection = cls(Offline(*(str(part or "").encode() for part in parts)))
    connection._autocommit = bool(autocommit)
    if context:
        connection._adapters = AdaptersMap(context.adapters)
    for name, value in chosen.items():
        if value or name == "prepare_threshold":
            setattr(connection, name, value)
    return connection


def watch_connect(scope: Scope, /, *args: Any, **options: Any) -> Watching:
    """For a method that gives a connection."""
    connection, error = yield from watch_opening(scope, PORT)
    if error is None and PORT not in scope.notes and not connection.closed:
        note_server(scope, connection.pgconn)


def _wait(live: Function, connection: Any, steps: Any, *args: Any, **options: Any) -> Any:
    """Runs one of psycopg's generators. Offline, it has nothing to wait for."""
    offline(connection)
    try:
        next(steps)
    except StopIteration as done:
        return done.value
    raise psycopg.InterfaceError("a replay has no server to wait for")


def _close(live: Function, connection: Any) -> Any:
    offline(connection)
    return live(connection)


def _begin_block(live: Function, block: Any, connection: Any, *args: Any, **options: Any) -> None:
    offline(connection)
    live(block, connection, *args, **options)


def quoted(identifier: Any) -> str:
    """Before psycopg 3.2, only a live connection can quote a name."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in identifier._obj)


def _quote(live: Function, piece: Any, context: Any = None) -> Any:
    return live(piece, context and context.adapters)


def _mogrify(live: Function, cursor: Any, query: Any, params: Any = None) -> Any:
    cursor._tx = Transformer(cursor.adapters)
    return cursor._convert_query(query, params).query.decode()


def install() -> None:
    for connection in (psycopg.Connection, psycopg.AsyncConnection):
        # `psycopg.connect` is bound already.
        redirect(
            vars(connection)["connect"].__func__, partial(guest, watch=watch_connect, serve=_serve_connect)
        )
        intercept(connection, "wait", serve=_wait)
        intercept(connection, "close", serve=_close)
    # Early in psycopg 3.1, `cancel` does not ask first.
    live_only(
        psycopg.BaseConnection,
        "_should_cancel" if hasattr(psycopg.Connection, "_should_cancel") else "cancel",
    )
    intercept(BaseTransaction, "__init__", serve=_begin_block)
    intercept(sql.Identifier, "as_bytes", serve=lambda live, name, context=None: quoted(name).encode())
    intercept(sql.Literal, "as_bytes", serve=_quote)
    intercept(ClientCursorMixin, "mogrify", serve=_mogrify)
