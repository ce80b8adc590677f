"""psycopg 3, sync and async: each statement is a call."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial, wraps
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
import psycopg
from psycopg._encodings import pg2pyenc
from psycopg.adapt import PyFormat, Transformer
from psycopg.types.json import Json, Jsonb

from rewound.effects.adapters.patching import Function, around, uncovered
from rewound.effects.adapters.sql import uncommitted
from rewound.effects.adapters.sql.pool_setup import remembered
from rewound.effects.adapters.sql.psycopg.offline import PORT, describe_server, offline
from rewound.effects.adapters.sql.psycopg.results import Result, RowLoader, save
from rewound.effects.adapters.sql.psycopg.transactions import (
    IDLE,
    LOST,
    STATES,
    database_name,
    query_text,
    settle,
)
from rewound.effects.adapters.sql.text import Statement, gather, parse, stub_result
from rewound.effects.gateway import Scope, current

_AS_IS = frozenset({type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta})
_CONTAINERS = frozenset({tuple, list, dict})
_CELL_BYTES, _UNKNOWN_SIZE = 8, -1
_UNSENDABLE = Statement("", reads=False)


class _Adapted(NamedTuple):
    binds: Any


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


class _Execution:
    """One `execute` or `executemany`, on its way to the server or to the recording.

    On the request's path it only holds on to things that cannot change: plain parameters, and libpq's results.
    """

    operation = "execute"
    params: Any

    def __init__(self, scope: Any, cursor: Any, query: Any, params: Any) -> None:
        self.scope, self.cursor = scope, cursor
        connection = cursor._conn
        pgconn = offline(connection) if scope.replaying else connection.pgconn
        state = pgconn.transaction_status
        self.database = b"" if state == LOST else pgconn.db
        try:
            self.statement = parse(query if type(query) is str else query_text(query, cursor), "postgresql")
            self.params, self.size = self._hold(params) if params else (None, 0)
        except Exception:  # psycopg is about to raise its own error.
            self.statement, self.params, self.size = _UNSENDABLE, None, 0
        # The same statement is kept or lost, and sees other rows, by the kind of transaction around it.
        self.autocommit = connection._autocommit and state == IDLE
        if not self.autocommit:
            self.begin = connection._begin_statement or connection._get_tx_start_command()
            if not self.statement.reads:
                connection._rewound_wrote = True
                uncommitted.note(scope, connection, self.statement.text)

    def _hold(self, params: Any) -> tuple[Any, int]:
        """A copy that the app cannot change, and its size."""
        kind, size = type(params), 0
        if kind in _CONTAINERS:
            for value in params.values() if kind is dict else params:
                if type(value) is str or type(value) is bytes:
                    size += len(value)
                elif type(value) not in _AS_IS:
                    break
            else:
                return params.copy() if kind is dict else tuple(params), size
        binds = self.statement.binds(params, _AS_IS, partial(_adapt, self.cursor))
        return _Adapted(binds), _UNKNOWN_SIZE

    def request(self) -> dict[str, Any]:
        statement, params = self.statement, self.params
        request = statement.request(database_name(self.scope, self.database))
        if params is not None:
            request["params"] = (
                params.binds if type(params) is _Adapted else statement.binds(params, _AS_IS, str)
            )
        if not self.autocommit and self.begin != b"BEGIN":
            request["begin"] = self.begin.decode()
        elif self.autocommit and not statement.reads:
            request["autocommit"] = True
        return request

    def __enter__(self) -> None:
        scope, later = self.scope, self.size != _UNKNOWN_SIZE
        request = None if later else self.request()
        self.call = call = scope.run.record(scope, PORT, self.operation, request, self.statement.reads)
        if later:
            call.request_later(self.request)
        call.__enter__()

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> None:
        call, cursor = self.call, self.cursor
        self.call = self.cursor = None
        try:
            pgconn = cursor._pgconn
            self.state = pgconn.transaction_status
            if error is None and self.state != LOST:
                size = self.size
                for result in cursor._results:
                    size += result.ntuples * result.nfields * _CELL_BYTES
                if PORT not in (run := self.scope.run).notes:
                    run.notes[PORT] = describe_server(pgconn)
                if run.grow(size):
                    self.results = cursor._results or (cursor.rowcount, cursor.statusmessage)
                    self.encoding = pgconn.parameter_status(b"client_encoding")
                    self.zone = pgconn.parameter_status(b"TimeZone")
                    self.date_style = pgconn.parameter_status(b"DateStyle")
                    call.answer_later(self._answer)
            elif isinstance(error, Exception):
                call.answer({"error": error, "transaction": STATES[self.state]})
                error = None
        except Exception as lost:  # Such as a version of psycopg that keeps its results elsewhere.
            self.scope.incomplete(f"a psycopg result that could not be read ({type(lost).__name__})")
        call.__exit__(cls, error, traceback)

    def _answer(self) -> dict[str, Any]:
        if self.statement is _UNSENDABLE:
            self.scope.incomplete("a psycopg parameter that only a live connection can adapt")
        answer: dict[str, Any] = {"results": [], "transaction": STATES[self.state]}
        if type(self.results) is tuple:
            rowcount, status = self.results
            return answer | {"rowcount": rowcount, "status": status or ""}
        if self.date_style and not self.date_style.startswith(b"ISO"):
            self.scope.incomplete("a PostgreSQL DateStyle other than ISO")
        encoding = pg2pyenc(self.encoding or b"UTF8")
        return answer | {"results": [save(result, encoding, self.zone) for result in self.results]}

    def stub(self, digest: str) -> dict[str, Any]:
        connection = self.cursor._conn
        begins = not connection._autocommit or connection.pgconn.transaction_status != IDLE
        result = stub_result(self.statement.text, "postgresql", digest)
        return {"results": [result], "transaction": "open" if begins else "idle"}

    def serve(self) -> None:
        if self.scope.housekeeping:
            return self.deliver(self._housekeeping_answer())
        reads = self.statement.reads
        return self.deliver(
            self.scope.serve(PORT, self.operation, self.request(), reads=reads, stub=self.stub)
        )

    async def aserve(self) -> None:
        if self.scope.housekeeping:
            return self.serve()
        how = {"reads": self.statement.reads, "stub": self.stub}
        return self.deliver(await self.scope.aserve(PORT, self.operation, self.request(), **how))

    def _housekeeping_answer(self) -> dict[str, Any]:
        results = remembered(self.scope, self.request()) or [{"columns": [], "values": []}]
        return self.stub("0") | {"results": results}

    def deliver(self, answer: dict[str, Any]) -> None:
        cursor = self.cursor
        cursor._reset()
        settle(cursor._conn.pgconn, answer)
        cursor._tx = RowLoader(cursor._adapters)
        cursor._results = [Result(saved) for saved in answer["results"]]
        if cursor._results:
            cursor._select_current_result(0)
        else:
            cursor._rowcount = answer["rowcount"]
            if answer["status"] and hasattr(cursor, "_statusmessage"):  # Since psycopg 3.3.
                cursor._statusmessage = answer["status"].encode()


class _Batch(_Execution):
    operation = "executemany"

    def __init__(self, scope: Scope, cursor: Any, query: Any, rows: Any, returning: bool = False) -> None:
        seen, self.rows = gather(scope, rows)
        self.returning = returning
        super().__init__(scope, cursor, query, seen)

    def _hold(self, params: Any) -> tuple[Any, int]:
        adapt = partial(_adapt, self.cursor)
        return _Adapted([self.statement.binds(row, _AS_IS, adapt) for row in params]), _UNKNOWN_SIZE

    def request(self) -> dict[str, Any]:
        request = super().request()
        request["rows"] = request.pop("params", [])
        return request | {"returning": True} if self.returning else request


def _executing(live: Function) -> Function:
    @wraps(live)
    def execute(
        cursor: Any, query: Any, params: Any = None, *, prepare: Any = None, binary: Any = None
    ) -> Any:
        if (scope := current()) is None:
            return live(cursor, query, params, prepare=prepare, binary=binary)
        if scope.replaying:
            _Execution(scope, cursor, query, params).serve()
            return cursor
        with _Execution(scope, cursor, query, params):
            return live(cursor, query, params, prepare=prepare, binary=binary)

    return execute


async def _async_execute(live: Function, cursor: Any, query: Any, params: Any = None, **options: Any) -> Any:
    if (scope := current()) is None:
        return await live(cursor, query, params, **options)
    if scope.replaying:
        await _Execution(scope, cursor, query, params).aserve()
        return cursor
    with _Execution(scope, cursor, query, params):
        return await live(cursor, query, params, **options)


def _executemany(live: Function, cursor: Any, query: Any, params_seq: Any, **options: Any) -> Any:
    if (scope := current()) is None:
        return live(cursor, query, params_seq, **options)
    batch = _Batch(scope, cursor, query, params_seq, **options)
    if scope.replaying:
        return batch.serve()
    with batch:
        return live(cursor, query, batch.rows, **options)


async def _async_executemany(live: Function, cursor: Any, query: Any, params_seq: Any, **options: Any) -> Any:
    if (scope := current()) is None:
        return await live(cursor, query, params_seq, **options)
    batch = _Batch(scope, cursor, query, params_seq, **options)
    if scope.replaying:
        return await batch.aserve()
    with batch:
        return await live(cursor, query, batch.rows, **options)


def install() -> None:
    psycopg.Cursor.execute = _executing(psycopg.Cursor.execute)  # type: ignore[method-assign]
    around(psycopg.Cursor, "executemany", _executemany)
    around(psycopg.AsyncCursor, "execute", _async_execute)
    around(psycopg.AsyncCursor, "executemany", _async_executemany)
    for cursor in (psycopg.Cursor, psycopg.AsyncCursor):
        uncovered(cursor, "copy", "psycopg's COPY")
        uncovered(cursor, "stream", "psycopg's Cursor.stream")
    for named in (psycopg.ServerCursor, psycopg.AsyncServerCursor):
        for method in ("execute", "_fetch_gen", "_close_gen"):
            uncovered(named, method, "psycopg's server-side cursor")
    for connection in (psycopg.Connection, psycopg.AsyncConnection):
        uncovered(connection, "pipeline", "psycopg's pipeline mode")
        uncovered(connection, "notifies", "psycopg's LISTEN notifications")
