"""SQLAlchemy needs no port of its own: its drivers have them. This keeps its pools' housekeeping out of recordings."""

from contextlib import nullcontext, suppress
from importlib import import_module
from operator import attrgetter
from typing import Any

from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.pool import base
from sqlalchemy.sql import crud

from rewound.effects.adapters.connecting import serve_opening, watch_opening
from rewound.effects.adapters.intercepting import housekeeping, intercept
from rewound.effects.adapters.sql.pool_setup import Answers, answers_of, carry, question, sets_up
from rewound.effects.gateway import Scope, unrecorded
from rewound.effects.gateway.boundary import MUTED, WATCH, Watching
from rewound.effects.patching import Function


def _first_answers(dialect: Any) -> Answers:
    """What a dialect asks its first connection. A shadow run, which never had one, gets a server's defaults."""
    level = getattr(dialect, "default_isolation_level", None)
    values: dict[str, object] = {}
    if dialect.name == "sqlite":
        values = {"PRAGMA read_uncommitted": int(level == "READ UNCOMMITTED")}
    elif dialect.name == "postgresql":
        version = ".".join(map(str, dialect.server_version_info or (17, 0)))
        escapes = dialect.server_version_info and dialect._backslash_escapes
        values = {
            "select pg_catalog.version()": f"PostgreSQL {version}",
            "select version()": f"PostgreSQL {version}",  # Early in SQLAlchemy 1.4.
            "select current_schema()": dialect.default_schema_name or "public",
            "show transaction isolation level": (level or "read committed").lower(),
            "show standard_conforming_strings": "off" if escapes else "on",
        }
    elif dialect.name in ("mysql", "mariadb"):
        version = ".".join(map(str, dialect.server_version_info or (8, 4, 0)))
        level = (level or "repeatable read").upper().replace(" ", "-")
        values = {
            "SELECT VERSION()": version + "-MariaDB" * dialect.is_mariadb,
            "SELECT DATABASE()": dialect.default_schema_name,
            "SELECT @@transaction_isolation": level,
            "SELECT @@tx_isolation": level,
            "SELECT @@sql_mode": getattr(dialect, "_sql_mode", ""),
            "SELECT @@lower_case_table_names": getattr(dialect, "_casing", 0),
        }
    return {question(sql): [{"columns": ["value"], "values": [[value]]}] for sql, value in values.items()}


def _watch_checkout(scope: Scope, cls: Any, /, pool: Any, *args: Any, **options: Any) -> Watching:
    if not isinstance(dialect := pool._dialect, DefaultDialect):
        return
    _, error = yield from watch_opening(scope, dialect.name)
    if error is None:
        answers = answers_of(dialect)
        if "_rewound_described" not in vars(dialect):  # It may have connected before there was an adapter.
            answers |= _first_answers(dialect)
            vars(dialect)["_rewound_described"] = True
        carry(answers)


def _serve_checkout(live: Function, cls: Any, /, pool: Any, *args: Any, **options: Any) -> Any:
    if isinstance(dialect := pool._dialect, DefaultDialect):
        carry(_first_answers(dialect))
        serve_opening(dialect.name)
    return live(cls, pool, *args, **options)


def _commits_on_return(pool: Any) -> bool:
    """That commit is how the app keeps its rows, so it is no housekeeping."""
    return pool._reset_on_return is base.reset_commit


def _watch_reset(scope: Scope, connection: Any, /, pool: Any, *args: Any, **options: Any) -> Watching:
    yield None if _commits_on_return(pool) else MUTED


def _serve_reset(live: Function, connection: Any, /, pool: Any, *args: Any, **options: Any) -> Any:
    with nullcontext() if _commits_on_return(pool) else unrecorded():
        return live(connection, pool, *args, **options)


def _order_returning(
    scope: Scope | None, compiler: Any, statement: Any, /, *args: Any, **options: Any
) -> Watching:
    """Puts the columns that a DELETE returns in the order asked for, where SQLAlchemy leaves them in a set's.

    It applies outside recordings too, since any request may be the one that fills the cache of statements.
    """
    yield None
    places = {id(column): at for at, column in enumerate(statement._return_defaults_columns or ())}
    compiler.implicit_returning.sort(key=lambda column: places.get(id(column), len(places)))


def install() -> None:
    if hasattr(crud, "_setup_delete_return_defaults"):
        intercept(crud, "_setup_delete_return_defaults", _order_returning, WATCH, always=True)
    intercept(base._ConnectionFairy, "_checkout", _watch_checkout, _serve_checkout)
    intercept(base._ConnectionFairy, "_reset", _watch_reset, _serve_reset)
    sets_up(
        base._ConnectionRecord, "_ConnectionRecord__connect", attrgetter("_ConnectionRecord__pool._dialect")
    )
    if hasattr(DefaultDialect, "_do_ping_w_event"):
        housekeeping(DefaultDialect, "_do_ping_w_event")
        return
    # Before SQLAlchemy 2.0.5 the pool calls `do_ping` itself, and psycopg's dialect, new in 2.0, has its own.
    housekeeping(DefaultDialect, "do_ping")
    with suppress(ModuleNotFoundError):
        housekeeping(import_module("sqlalchemy.dialects.postgresql.psycopg").dialect, "do_ping")
