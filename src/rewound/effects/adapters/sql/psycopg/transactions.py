"""psycopg's transactions: the state that each answer leaves, and the commands that end or mark one."""

from collections.abc import Generator
from typing import Any

import psycopg

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.adapters.sql import uncommitted
from rewound.effects.adapters.sql.cursor_names import cursor_label
from rewound.effects.adapters.sql.pool_setup import is_tidying_up
from rewound.effects.adapters.sql.psycopg.offline import PORT, quoted
from rewound.effects.adapters.sql.psycopg.results import Result, save_now
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import Watching
from rewound.effects.patching import Function

STATES = ("idle", "active", "open", "failed", "lost")  # By libpq's transaction status.
IDLE, OPEN, LOST = 0, 2, 4


def database_name(scope: Scope, name: bytes) -> str:
    return scope.recorded_host(name.decode())


def query_text(query: Any, cursor: Any) -> str:
    if isinstance(query, bytes):
        return query.decode(errors="surrogateescape")
    if type(query) is psycopg.sql.Composed:
        return "".join(query_text(part, cursor) for part in query)
    if isinstance(query, psycopg.sql.Identifier):
        return quoted(query)
    if isinstance(query, psycopg.sql.Composable):
        return query.as_string(cursor.adapters)
    return str(query) if isinstance(query, str) else psycopg.sql.as_string(query, cursor.adapters)


def settle(pgconn: Any, answer: dict[str, Any]) -> None:
    pgconn.transaction_status = STATES.index(answer["transaction"])
    if pgconn.transaction_status == LOST:
        pgconn.finish()
    if "error" in answer:
        raise answer["error"]


def _describe(scope: Scope, connection: Any, command: Any) -> tuple[str, dict[str, Any], bool, int] | None:
    """One of psycopg's own commands: COMMIT, ROLLBACK, a savepoint, a FETCH, or the BEGIN of a `transaction()` block.

    Gives its operation, its request, whether it only reads, and the state that it usually leaves.
    """
    text = query_text(command, connection)
    # What is deallocated depends on what earlier requests have prepared.
    if text.startswith("DEALLOCATE") or connection.closed:
        return None
    operation = text.partition(" ")[0].lower()
    request: dict[str, Any] = {"database": database_name(scope, connection.pgconn.db)}
    if operation in ("fetch", "move"):
        head, _, name = text.partition(" FROM ")
        request["sql"] = f"{head} FROM " + cursor_label(scope, name[1:-1].replace('""', '"'))
        return operation, request, True, connection.pgconn.transaction_status
    if " " in text:
        request["sql"] = text
    ends = operation in ("commit", "rollback", "prepare") and not text.startswith("ROLLBACK TO")
    if ends:
        request |= uncommitted.ended(scope, connection, operation)
    # The end of a transaction that only read may swap with other reads.
    reads = ends and " " not in text and not vars(connection).pop("_rewound_wrote", False)
    return operation, request, reads, IDLE if ends else OPEN


def _watch(scope: Scope, connection: Any, /, command: Any, *args: Any, **options: Any) -> Watching:
    if described := _describe(scope, connection, command):
        operation, request, reads, _ = described
        call = scope.run.record(scope, PORT, operation, None, reads)
        call.request_later(lambda: request)
        result, error = yield call
        answer: dict[str, Any] = {"transaction": STATES[connection.pgconn.transaction_status]}
        if isinstance(error, Exception):
            call.answer({"error": error} | answer)
        elif operation == "fetch" and result is not None:
            call.answer(answer | {"results": [save_now(result, connection.pgconn)]})
        else:
            call.answer_later(lambda: answer)


def _serve(
    live: Function, connection: Any, /, command: Any, *args: Any, **options: Any
) -> Generator[None, None, Result | None]:
    scope: Any = current()
    connection._check_connection_ok()
    yield from ()  # The steps to wait for.
    if described := _describe(scope, connection, command):
        operation, request, reads, state = described
        answer: dict[str, Any] = {"transaction": STATES[state]}
        if not is_tidying_up(scope, operation):
            answer = scope.serve(PORT, operation, request, reads=reads, stub=lambda _: answer)
        settle(connection.pgconn, answer)
        if operation == "fetch":
            return Result(answer["results"][0] if "results" in answer else {"columns": []})
    return None


def install() -> None:
    intercept(psycopg.BaseConnection, "_exec_command", _watch, _serve)
