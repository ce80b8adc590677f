"""sqlite3: each statement is a call. In a replay none reaches a database."""

import sqlite3
from functools import partial
from typing import Any

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.adapters.sql import uncommitted
from rewound.effects.adapters.sql.batches import gather, raise_failure
from rewound.effects.adapters.sql.pool_setup import remembered
from rewound.effects.adapters.sql.sqlite.connections import PORT, database_of, settle, state_of
from rewound.effects.adapters.sql.sqlite.fetching import live_rows, recorded_rows
from rewound.effects.adapters.sql.sqlite.rows import LiveRows, RecordedRows
from rewound.effects.adapters.sql.text import parse, stub_result
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import Instead, Watching
from rewound.effects.patching import Function

_AS_IS = frozenset({type(None), bool, int, float, str, bytes})
_SCALARS: dict[type, Function] = {str: str.__str__, int: int.__int__, float: float.__float__}
_live_cursor = sqlite3.Connection.cursor


def _adapt(value: Any) -> object:
    value = sqlite3.adapt(value, sqlite3.PrepareProtocol, value)
    for kind, plain in _SCALARS.items():
        if isinstance(value, kind):
            return plain(value)
    return bytes(memoryview(value)) if value is not None else None


def _autocommits(connection: Any) -> bool:
    mode = getattr(connection, "autocommit", None)
    return mode is True or (mode is not False and connection.isolation_level is None)


def _describe(scope: Scope, connection: Any, operation: str, text: Any, params: Any) -> tuple[Any, bool, Any]:
    """The request, whether it only reads, and the parameters to give sqlite3."""
    try:
        statement = parse(text, "sqlite")
        request = statement.request(scope.recorded_host(database_of(connection).name))
        # With no transaction around it a write is kept. Inside one it needs a commit.
        is_kept = not statement.reads and _autocommits(connection) and not connection.in_transaction
        if operation == "executemany":
            request["rows"], params = gather(scope, params, lambda row: statement.binds(row, _AS_IS, _adapt))
        elif params:
            request["params"] = statement.binds(params, _AS_IS, _adapt)
    except (TypeError, ValueError, sqlite3.Error) as error:  # sqlite3 is about to raise its own.
        return {"sql": "", "unsendable": type(error).__name__}, False, params
    if is_kept:
        request["autocommit"] = True
    elif not statement.reads and operation != "executescript":
        uncommitted.note(scope, database_of(connection), statement.text)
    return request, statement.reads, params


def _watch(operation: str, scope: Scope, owner: Any, text: Any, params: Any = (), /) -> Watching:
    """`owner` is a cursor, or a connection: `Connection.execute` and its kin go past the cursor's methods."""
    connection = owner if isinstance(owner, sqlite3.Connection) else owner.connection
    request, reads, given = _describe(scope, connection, operation, text, params)
    if given is params:
        call = scope.run.record(scope, PORT, operation, request, reads)
        cursor, error = yield call
    else:
        call = scope.run.record(scope, PORT, operation, None, reads)
        call.request_later(lambda: request)
        cursor, error = yield Instead(call, (owner, text, given), {})
    state = state_of(connection)
    if error is not None:  # It goes inside the answer, beside the state that it left the transaction in.
        call.answer({"error": error, "transaction": state})
        return
    if "unsendable" in request:
        scope.incomplete("a sqlite3 parameter that cannot be read twice")
    result = {"rowcount": cursor.rowcount, "lastrowid": cursor.lastrowid}
    if (description := cursor.description) is None:
        live_rows.pop(cursor, None)
        call.answer_later(lambda: {"results": [result], "transaction": state})
        return
    result["columns"] = [column[0] for column in description]
    rows = live_rows[cursor] = LiveRows(scope.run, cursor, result)
    call.answer_later(lambda: {"results": [rows.saved()], "transaction": state})


def _stub(connection: Any, request: dict[str, Any], digest: str) -> dict[str, Any]:
    verb = request["sql"].partition(" ")[0].lower()
    begins = verb == "begin" or (
        verb in ("insert", "update", "delete", "replace") and "autocommit" not in request
    )
    is_open = (begins or connection.in_transaction) and verb not in ("commit", "end")
    result = stub_result(request["sql"], "sqlite", digest)
    return {"results": [result], "transaction": "open" if is_open else "idle"}


def _serve(operation: str, live: Function, owner: Any, text: Any, params: Any = (), /) -> Any:
    scope: Any = current()
    cursor = _live_cursor(owner) if isinstance(owner, sqlite3.Connection) else owner
    recorded_rows.pop(cursor, None)
    request, reads, rows = _describe(scope, cursor.connection, operation, text, params)
    stub = partial(_stub, cursor.connection, request)
    if scope.housekeeping:
        answer = stub("0") | {"results": remembered(scope, request) or [{}]}
    else:
        answer = scope.serve(PORT, operation, request, reads=reads, stub=stub)
    settle(cursor.connection, answer)
    raise_failure(rows)
    recorded_rows[cursor] = RecordedRows(answer["results"][0])
    return cursor


def install() -> None:
    for cls in (sqlite3.Cursor, sqlite3.Connection):
        for operation in ("execute", "executemany", "executescript"):
            intercept(cls, operation, partial(_watch, operation), partial(_serve, operation))
