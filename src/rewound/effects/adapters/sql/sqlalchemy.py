"""SQLAlchemy needs no port of its own: its drivers have them. This keeps its pools' housekeeping out of recordings."""

from typing import Any

from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.pool import base

from rewound.effects.adapters.connecting import opening
from rewound.effects.adapters.patching import Function, around, housekeeping
from rewound.effects.adapters.sql.pool_setup import Answers, answers_of, carry, question, setting_up
from rewound.effects.gateway import current, unrecorded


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
            "select current_schema()": dialect.default_schema_name or "public",
            "show transaction isolation level": (level or "read committed").lower(),
            "show standard_conforming_strings": "off" if escapes else "on",
        }
    return {question(sql): [{"columns": ["value"], "values": [[value]]}] for sql, value in values.items()}


def _check_out(live: Function, cls: Any, pool: Any, *args: Any, **options: Any) -> Any:
    dialect = pool._dialect
    if (scope := current()) is None or not isinstance(dialect, DefaultDialect):
        return live(cls, pool, *args, **options)
    if scope.replaying:
        carry(_first_answers(dialect))
    with opening(dialect.name):
        connection = live(cls, pool, *args, **options)
    if not scope.replaying:
        answers = answers_of(dialect)
        if "_rewound_described" not in vars(dialect):  # It may have connected before there was an adapter.
            answers |= _first_answers(dialect)
            vars(dialect)["_rewound_described"] = True
        carry(answers)
    return connection


def _connect(live: Function, record: Any) -> None:
    with setting_up(record._ConnectionRecord__pool._dialect):
        live(record)


def _reset(live: Function, connection: Any, pool: Any, *args: Any, **options: Any) -> Any:
    if pool._reset_on_return is base.reset_commit:  # That commit is how the app keeps its rows.
        return live(connection, pool, *args, **options)
    with unrecorded():
        return live(connection, pool, *args, **options)


def install() -> None:
    around(base._ConnectionFairy, "_checkout", _check_out)
    around(base._ConnectionFairy, "_reset", _reset)
    around(base._ConnectionRecord, "_ConnectionRecord__connect", _connect)
    housekeeping(DefaultDialect, "_do_ping_w_event")
