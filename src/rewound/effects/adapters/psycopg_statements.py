"""psycopg 3, sync and async: each statement is a call, and so is each command that ends or marks a transaction."""

from collections.abc import Generator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec
import psycopg
from psycopg import errors, pq
from psycopg._connection_base import BaseConnection
from psycopg.adapt import PyFormat, Transformer
from psycopg.types.json import Json, Jsonb

from rewound.effects import codec
from rewound.effects.adapters import psycopg_offline, sql
from rewound.effects.adapters.connections import is_tidying_up, listener, remembered
from rewound.effects.adapters.patching import Function, around, uncovered
from rewound.effects.adapters.psycopg_offline import PORT, describe_server, offline
from rewound.effects.adapters.psycopg_results import Result, RowLoader, save
from rewound.effects.gateway import Scope, current

_AS_IS = frozenset({type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta})
_STATES = ("idle", "active", "open", "failed", "lost")  # By libpq's transaction status.
_IDLE, _OPEN, _LOST = 0, 2, 4
_CELL_BYTES = 8


def _adapt(cursor: Any, value: Any) -> object:
    if type(value) is list:
        return [item if type(item) in _AS_IS else _adapt(cursor, item) for item in value]
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    transformer = Transformer(cursor.adapters)
    try:
        dumper = transformer.get_dumper(value, PyFormat.TEXT)
    except psycopg.ProgrammingError:
        dumper = transformer.get_dumper(value, PyFormat.BINARY)
    if (data := dumper.dump(value)) is None:
        return None
    if isinstance(value, Json | Jsonb):
        return {"json": msgspec.json.decode(data, strict=False)}
    return bytes(data) if dumper.format else str(data, "utf-8", "surrogateescape")


def _database(scope: Scope, pgconn: Any) -> str:
    return scope.recorded_host(pgconn.db.decode()) if pgconn.transaction_status != _LOST else ""


class _Execution:
    """One `execute` or `executemany`, on its way to the server or to the recording."""

    __slots__ = ("call", "cursor", "operation", "reads", "request", "scope")

    def __init__(
        self, scope: Scope, cursor: Any, query: Any, params: Any, operation: str = "execute"
    ) -> None:
        self.scope, self.cursor, self.operation = scope, cursor, operation
        connection = cursor._conn
        pgconn = offline(connection) if scope.replaying else connection.pgconn
        try:
            if type(query) is not str:
                query = _text(query, cursor)
            statement = sql.parse(query, "postgresql")
            request = statement.request(_database(scope, pgconn))
            adapt = partial(_adapt, cursor)
            if operation == "executemany":
                request["rows"] = [statement.binds(row, _AS_IS, adapt) for row in params]
            elif params:
                request["params"] = statement.binds(params, _AS_IS, adapt)
            self.request, self.reads = request, statement.reads
        except Exception as error:  # psycopg is about to raise its own error.
            self.request, self.reads = {"sql": "", "unsendable": type(error).__name__}, False
        # The same statement is kept or lost, and sees other rows, by the kind of transaction around it.
        if connection._autocommit and pgconn.transaction_status == _IDLE:
            if not self.reads:
                self.request["autocommit"] = True
        else:
            if (begin := connection._get_tx_start_command()) != b"BEGIN":
                self.request["begin"] = begin.decode()
            if not self.reads:
                connection._rewound_wrote = True

    def __enter__(self) -> None:
        self.call = self.scope.record(PORT, self.operation, self.request, reads=self.reads)
        self.call.__enter__()

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> None:
        call, cursor = self.call, self.cursor
        pgconn = cursor._pgconn
        state = pgconn.transaction_status
        if isinstance(error, Exception):
            call.answer({"error": error, "transaction": _STATES[state]})
            error = None
        elif error is None and state != _LOST:
            self._keep(pgconn, state)
        call.__exit__(cls, error, traceback)

    def _keep(self, pgconn: Any, state: int) -> None:
        """libpq's results never change, so they are read later, off the request's path."""
        scope, cursor = self.scope, self.cursor
        results, size = cursor._results[:], 0
        for result in results:
            size += result.ntuples * result.nfields * _CELL_BYTES
        if "unsendable" in self.request:
            scope.incomplete("a psycopg parameter that only a live connection can adapt")
        if size and not (pgconn.parameter_status(b"DateStyle") or b"ISO").startswith(b"ISO"):
            scope.incomplete("a PostgreSQL DateStyle other than ISO")
        if PORT not in scope.notes:
            scope.notes[PORT] = describe_server(pgconn)
        if self.call.grow(size):
            summary = None if results else (cursor._rowcount, cursor.statusmessage)
            zone = pgconn.parameter_status(b"TimeZone")
            self.call.answer_later(partial(_answer, results, summary, state, pgconn._encoding, zone))

    def stub(self, digest: str) -> dict[str, Any]:
        connection = self.cursor._conn
        begins = not connection._autocommit or connection.pgconn.transaction_status != _IDLE
        result = sql.stub_result(self.request["sql"], "postgresql", digest)
        return {"results": [result], "transaction": "open" if begins else "idle"}

    def serve(self) -> None:
        if self.scope.housekeeping:
            self.deliver(self._housekeeping_answer())
        else:
            self.deliver(
                self.scope.serve(PORT, self.operation, self.request, reads=self.reads, stub=self.stub)
            )

    async def aserve(self) -> None:
        if self.scope.housekeeping:
            self.deliver(self._housekeeping_answer())
        else:
            how = {"reads": self.reads, "stub": self.stub}
            self.deliver(await self.scope.aserve(PORT, self.operation, self.request, **how))

    def _housekeeping_answer(self) -> dict[str, Any]:
        results = remembered(self.scope, self.request) or [{"columns": [], "values": []}]
        return self.stub("0") | {"results": results}

    def deliver(self, answer: dict[str, Any]) -> None:
        cursor = self.cursor
        cursor._reset()
        _settle(cursor._conn.pgconn, answer)
        cursor._tx = RowLoader(cursor._adapters)
        cursor._results = [Result(saved) for saved in answer["results"]]
        if cursor._results:
            cursor._select_current_result(0)
        else:
            cursor._rowcount, cursor._statusmessage = answer["rowcount"], (answer["status"] or "").encode()


def _text(query: Any, cursor: Any) -> str:
    if isinstance(query, bytes):
        return query.decode(errors="surrogateescape")
    if isinstance(query, psycopg.sql.Composable):
        return query.as_string(cursor.adapters)
    return str(query) if isinstance(query, str) else psycopg.sql.as_string(query, cursor.adapters)


def _answer(
    results: list[Any], summary: Any, state: int, encoding: str, zone: bytes | None
) -> dict[str, Any]:
    answer = {"results": [save(result, encoding, zone) for result in results], "transaction": _STATES[state]}
    return answer | {"rowcount": summary[0], "status": summary[1]} if summary else answer


def _settle(pgconn: Any, answer: dict[str, Any]) -> None:
    pgconn.transaction_status = _STATES.index(answer["transaction"])
    if pgconn.transaction_status == _LOST:
        pgconn.finish()
    if "error" in answer:
        raise answer["error"]


def _execute(live: Function, cursor: Any, query: Any, params: Any = None, **options: Any) -> Any:
    if (scope := current() or listener()) is None:
        return live(cursor, query, params, **options)
    execution = _Execution(scope, cursor, query, params)
    if scope.replaying:
        execution.serve()
        return cursor
    with execution:
        return live(cursor, query, params, **options)


async def _async_execute(live: Function, cursor: Any, query: Any, params: Any = None, **options: Any) -> Any:
    if (scope := current() or listener()) is None:
        return await live(cursor, query, params, **options)
    execution = _Execution(scope, cursor, query, params)
    if scope.replaying:
        await execution.aserve()
        return cursor
    with execution:
        return await live(cursor, query, params, **options)


def _batch(
    scope: Scope, cursor: Any, query: Any, rows: Any, options: dict[str, Any]
) -> tuple[_Execution, Any]:
    seen, rows = sql.gather(scope, rows)
    execution = _Execution(scope, cursor, query, seen, "executemany")
    if options.get("returning"):
        execution.request["returning"] = True
    return execution, rows


def _executemany(live: Function, cursor: Any, query: Any, params_seq: Any, **options: Any) -> Any:
    if (scope := current()) is None:
        return live(cursor, query, params_seq, **options)
    execution, rows = _batch(scope, cursor, query, params_seq, options)
    if scope.replaying:
        return execution.serve()
    with execution:
        return live(cursor, query, rows, **options)


async def _async_executemany(live: Function, cursor: Any, query: Any, params_seq: Any, **options: Any) -> Any:
    if (scope := current()) is None:
        return await live(cursor, query, params_seq, **options)
    execution, rows = _batch(scope, cursor, query, params_seq, options)
    if scope.replaying:
        return await execution.aserve()
    with execution:
        return await live(cursor, query, rows, **options)


def _command(live: Function, connection: Any, command: Any, *args: Any, **options: Any) -> Any:
    """psycopg's own commands: COMMIT, ROLLBACK, savepoints, and the BEGIN of a `transaction()` block."""
    steps = live(connection, command, *args, **options)
    if (scope := current()) is None:
        return steps
    text = _text(command, connection)
    if text.startswith("DEALLOCATE"):  # It depends on what earlier requests have prepared.
        return iter(()) if scope.replaying else steps
    return _transaction_command(scope, connection, text, steps)


def _transaction_command(scope: Scope, connection: Any, text: str, steps: Any) -> Generator[Any, Any, Any]:
    connection._check_connection_ok()
    pgconn = connection.pgconn
    operation = text.partition(" ")[0].lower()
    request = {"database": _database(scope, pgconn)} | ({"sql": text} if " " in text else {})
    ends = operation in ("commit", "rollback", "prepare") and not text.startswith("ROLLBACK TO")
    # The end of a transaction that only read may swap with other reads.
    reads = ends and " " not in text and not vars(connection).pop("_rewound_wrote", False)
    if scope.replaying:
        usual = {"transaction": _STATES[_IDLE if ends else _OPEN]}
        if not is_tidying_up(scope, operation):
            usual = scope.serve(PORT, operation, request, reads=reads, stub=lambda _: usual)
        return _settle(pgconn, usual)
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
            call.answer(answer | {"transaction": _STATES[pgconn.transaction_status]})
    return result


class _Diagnostics(dict[int, bytes]):
    """An error's fields, in the form that psycopg takes in place of a result."""


def _diagnostics(field: Function) -> dict[str, Any]:
    return {name.name.lower(): value for name in pq.DiagnosticField if (value := field(name)) is not None}


def _load_diagnostics(fields: dict[str, bytes]) -> _Diagnostics:
    return _Diagnostics({pq.DiagnosticField[name.upper()]: value for name, value in fields.items()})


def install() -> None:
    psycopg_offline.install()
    codec.register(
        pq.PGresult, "diagnostics", lambda result: _diagnostics(result.error_field), _load_diagnostics
    )
    codec.register(_Diagnostics, "diagnostics", lambda fields: _diagnostics(fields.get), _load_diagnostics)
    # The error of a failed connection carries its password.
    for carrier in (errors.FinishedPGconn, pq.PGconn):
        codec.register(carrier, "pgconn", lambda _: None, lambda _: errors.FinishedPGconn())
    around(psycopg.Cursor, "execute", _execute)
    around(psycopg.Cursor, "executemany", _executemany)
    around(psycopg.AsyncCursor, "execute", _async_execute)
    around(psycopg.AsyncCursor, "executemany", _async_executemany)
    around(BaseConnection, "_exec_command", _command)
    for cursor in (psycopg.Cursor, psycopg.AsyncCursor):
        uncovered(cursor, "copy", "psycopg's COPY")
        uncovered(cursor, "stream", "psycopg's Cursor.stream")
    for named in (psycopg.ServerCursor, psycopg.AsyncServerCursor):
        for method in ("execute", "_fetch_gen", "_close_gen"):
            uncovered(named, method, "psycopg's server-side cursor")
    for connection in (psycopg.Connection, psycopg.AsyncConnection):
        uncovered(connection, "pipeline", "psycopg's pipeline mode")
        uncovered(connection, "notifies", "psycopg's LISTEN notifications")
