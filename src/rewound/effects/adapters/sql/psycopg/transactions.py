"""psycopg's transactions: the state that each answer leaves, and the commands that end or mark one."""

from collections.abc import Generator
from typing import Any

import psycopg
from psycopg._connection_base import BaseConnection

from rewound.effects.adapters.patching import Function, around
from rewound.effects.adapters.sql import uncommitted
from rewound.effects.adapters.sql.pool_setup import is_tidying_up
from rewound.effects.adapters.sql.psycopg.offline import PORT
from rewound.effects.gateway import Scope, current

STATES = ("idle", "active", "open", "failed", "lost")  # By libpq's transaction status.
IDLE, OPEN, LOST = 0, 2, 4


def database_name(scope: Scope, name: bytes) -> str:
    return scope.recorded_host(name.decode())


def query_text(query: Any, cursor: Any) -> str:
    if isinstance(query, bytes):
        return query.decode(errors="surrogateescape")
    if isinstance(query, psycopg.sql.Composable):
        return query.as_string(cursor.adapters)
    return str(query) if isinstance(query, str) else psycopg.sql.as_string(query, cursor.adapters)


def settle(pgconn: Any, answer: dict[str, Any]) -> None:
    pgconn.transaction_status = STATES.index(answer["transaction"])
    if pgconn.transaction_status == LOST:
        pgconn.finish()
    if "error" in answer:
        raise answer["error"]


def _command(live: Function, connection: Any, command: Any, *args: Any, **options: Any) -> Any:
    """psycopg's own commands: COMMIT, ROLLBACK, savepoints, and the BEGIN of a `transaction()` block."""
    steps = live(connection, command, *args, **options)
    if (scope := current()) is None:
        return steps
    text = query_text(command, connection)
    if text.startswith("DEALLOCATE"):  # It depends on what earlier requests have prepared.
        return iter(()) if scope.replaying else steps
    return _transaction_command(scope, connection, text, steps)


def _transaction_command(scope: Scope, connection: Any, text: str, steps: Any) -> Generator[Any, Any, Any]:
    connection._check_connection_ok()
    pgconn = connection.pgconn
    operation = text.partition(" ")[0].lower()
    request: dict[str, Any] = {"database": database_name(scope, pgconn.db)} | (
        {"sql": text} if " " in text else {}
    )
    ends = operation in ("commit", "rollback", "prepare") and not text.startswith("ROLLBACK TO")
    if ends:
        request |= uncommitted.ended(scope, connection, operation)
    # The end of a transaction that only read may swap with other reads.
    reads = ends and " " not in text and not vars(connection).pop("_rewound_wrote", False)
    if scope.replaying:
        usual = {"transaction": STATES[IDLE if ends else OPEN]}
        if not is_tidying_up(scope, operation):
            usual = scope.serve(PORT, operation, request, reads=reads, stub=lambda _: usual)
        return settle(pgconn, usual)
    # The call is not entered around the wait: a cancelled task abandons this generator and would stay muted.
    call = scope.record(PORT, operation, request, reads=reads)
    answer: dict[str, Any] = {}
    try:
        result = yield from steps
    except Exception as error:
        answer["error"] = error
        raise
    finally:
        with call:
            call.answer(answer | {"transaction": STATES[pgconn.transaction_status]})
    return result


def install() -> None:
    around(BaseConnection, "_exec_command", _command)
