"""psycopg 3, sync and async: each statement is a call."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
import psycopg
from psycopg._encodings import pg2pyenc
from psycopg.adapt import PyFormat, Transformer
from psycopg.types.json import Json, Jsonb

from rewound.effects.adapters.intercepting import housekeeping, intercept, uncovered
from rewound.effects.adapters.sql import uncommitted
from rewound.effects.adapters.sql.batches import gather, raise_failure
from rewound.effects.adapters.sql.cursor_names import cursor_label
from rewound.effects.adapters.sql.pool_setup import remembered
from rewound.effects.adapters.sql.psycopg.offline import PORT, describe_server, offline
from rewound.effects.adapters.sql.psycopg.results import Result, RowLoader, save, size_of
from rewound.effects.adapters.sql.psycopg.transactions import (
    IDLE,
    LOST,
    STATES,
    database_name,
    query_text,
    settle,
)
from rewound.effects.adapters.sql.text import Statement, parse, stub_result
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import Instead, Watching
from rewound.effects.patching import Function

_AS_IS = frozenset({type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta})
_CONTAINERS = frozenset({tuple, list, dict})
_CELL_BYTES = 32
_UNESCAPED = re.compile(rb"[ -\[\]-~]*")
_UNSENDABLE = Statement("", reads=False)


class _Adapted(NamedTuple):
    binds: Any


def _adapt(cursor: Any, value: Any) -> object:
    if type(value) is list:
        return [item if type(item) in _AS_IS else _adapt(cursor, item) for item in value]
    if isinstance(value, psycopg.Binary):  # How libpq escapes it depends on the process's last connection.
        data = bytes(value.obj)
        return data.decode() if _UNESCAPED.fullmatch(data) else data
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    transformer = Transformer(cursor.adapters)
    try:
        dumper = transformer.get_dumper(value, PyFormat.TEXT)
    except psycopg.ProgrammingError:
        dumper = transformer.get_dumper(value, PyFormat.BINARY)
    if (dumped := dumper.dump(value)) is None:
        return None
    if isinstance(value, Json | Jsonb):
        return {"json": msgspec.json.decode(dumped, strict=False)}
    return bytes(dumped) if dumper.format else str(dumped, "utf-8", "surrogateescape")


class _Execution:
    """One `execute` or `executemany`, on its way to the server or to the recording.

    On the request's path it only holds on to things that cannot change: plain parameters, and libpq's results.
    """

    operation = "execute"
    params: Any = None
    size: int | None = 0  # Of the parameters. None if only a snapshot can tell.

    def __init__(self, scope: Any, cursor: Any, /, query: Any, params: Any = None, **_: Any) -> None:
        self.scope = scope
        connection = cursor._conn
        pgconn = offline(connection) if scope.replaying else connection.pgconn
        state = pgconn.transaction_status
        self.database = b"" if state == LOST else pgconn.db
        try:
            self.statement = parse(query if type(query) is str else query_text(query, cursor), "postgresql")
            self._hold(cursor, params)
        except (TypeError, ValueError, psycopg.Error):  # psycopg is about to raise its own.
            self.statement = _UNSENDABLE
        # The same statement is kept or lost, and sees other rows, by the kind of transaction around it.
        self.autocommit = connection._autocommit and state == IDLE
        if not self.autocommit:
            self.begin = connection._begin_statement or connection._get_tx_start_command()
            if not self.statement.reads:
                connection._rewound_wrote = True
                uncommitted.note(scope, connection, self.statement.text)

    def _hold(self, cursor: Any, params: Any) -> None:
        """Keeps a copy of the parameters that the app cannot change."""
        if not params:
            return
        kind, size = type(params), 0
        if kind in _CONTAINERS:
            for value in params.values() if kind is dict else params:
                if type(value) is str or type(value) is bytes:
                    size += len(value)
                elif type(value) not in _AS_IS:
                    break
            else:
                self.params = params.copy() if kind is dict else tuple(params)
                self.size = size + _CELL_BYTES * len(params)
                return
        self.params, self.size = _Adapted(self.statement.binds(params, _AS_IS, partial(_adapt, cursor))), None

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

    def watch(self, cursor: Any, instead: tuple[Any, ...] = ()) -> Watching:
        scope, size = self.scope, self.size
        run = scope.run
        call = run.record(
            scope, PORT, self.operation, self.request() if size is None else None, self.statement.reads
        )
        if size is not None:
            call.request_later(self.request)
        _, error = yield Instead(call, *instead) if instead else call
        pgconn = cursor._pgconn
        self.state = pgconn.transaction_status
        if error is None and self.state != LOST:
            if PORT not in run.notes:
                run.notes[PORT] = describe_server(pgconn)
            # Only the call holds this object, so a recording that fills up frees the results.
            self.results = cursor._results[:] or (cursor.rowcount, cursor.statusmessage)
            self.encoding = pgconn.parameter_status(b"client_encoding")
            self.zone = pgconn.parameter_status(b"TimeZone")
            self.date_style = pgconn.parameter_status(b"DateStyle")
            call.answer_later(self._answer)
            run.grow(sum(map(size_of, cursor._results), size or 0))
        else:
            run.grow(size or 0)
            if isinstance(error, Exception):
                call.answer({"error": error, "transaction": STATES[self.state]})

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

    def _stub(self, digest: str) -> dict[str, Any]:
        result = stub_result(self.statement.text, "postgresql", digest)
        return {"results": [result], "transaction": "idle" if self.autocommit else "open"}

    def ask(self, serve: Function) -> Any:
        """The answer in a replay, by the scope's `serve` or `aserve`."""
        if not self.scope.housekeeping:
            return serve(PORT, self.operation, self.request(), reads=self.statement.reads, stub=self._stub)
        results = remembered(self.scope, self.request()) or [{"columns": [], "values": []}]
        return self._stub("0") | {"results": results}

    def deliver(self, cursor: Any, answer: dict[str, Any]) -> Any:
        """Leaves the cursor as the answer left production's, and gives the method's result."""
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
        return cursor


class _Batch(_Execution):
    operation = "executemany"

    def __init__(
        self, scope: Scope, cursor: Any, /, query: Any, params_seq: Any, *, returning: bool = False
    ) -> None:
        self.rows, self.returning = params_seq, returning
        super().__init__(scope, cursor, query, params_seq)

    def _hold(self, cursor: Any, params: Any) -> None:
        bind = partial(self.statement.binds, as_is=_AS_IS, adapt=partial(_adapt, cursor))
        bound, self.rows = gather(self.scope, params, bind)
        self.params = _Adapted(bound)

    def request(self) -> dict[str, Any]:
        request = super().request()
        request["rows"] = request.pop("params", [])
        return request | {"returning": True} if self.returning else request

    def deliver(self, cursor: Any, answer: dict[str, Any]) -> None:
        super().deliver(cursor, answer)
        raise_failure(self.rows)


class _Declaration(_Execution):
    """The `execute` of a server-side cursor. Its fetches are psycopg's own commands."""

    def __init__(self, scope: Scope, cursor: Any, /, query: Any, params: Any = None, **_: Any) -> None:
        scroll = {None: "", True: "SCROLL ", False: "NO SCROLL "}[cursor.scrollable]
        head = (
            f"DECLARE {cursor_label(scope, cursor.name)} {scroll}CURSOR {'WITH HOLD ' * cursor.withhold}FOR "
        )
        super().__init__(scope, cursor, head + query_text(query, cursor), params)

    def deliver(self, cursor: Any, answer: dict[str, Any]) -> Any:
        cursor._described = True
        if hasattr(cursor, "_iter_rows"):  # Since psycopg 3.3.
            cursor._iter_rows = None
        return super().deliver(cursor, answer)


def _watch_declare(scope: Scope, cursor: Any, /, query: Any, params: Any = None, **_: Any) -> Watching:
    return _Declaration(scope, cursor, query, params).watch(cursor)


def _watch(scope: Scope, cursor: Any, /, query: Any, params: Any = None, **_: Any) -> Watching:
    return _Execution(scope, cursor, query, params).watch(cursor)


def _watch_batch(scope: Scope, cursor: Any, /, query: Any, params_seq: Any, **options: Any) -> Watching:
    batch = _Batch(scope, cursor, query, params_seq, **options)
    return batch.watch(cursor, ((cursor, query, vars(batch).pop("rows")), options))


def _serve(kind: type[_Execution], live: Function, cursor: Any, /, *args: Any, **options: Any) -> Any:
    execution = kind(current(), cursor, *args, **options)
    return execution.deliver(cursor, execution.ask(execution.scope.serve))


async def _aserve(kind: type[_Execution], live: Function, cursor: Any, /, *args: Any, **options: Any) -> Any:
    execution = kind(current(), cursor, *args, **options)
    answer = execution.ask(execution.scope.aserve)
    return execution.deliver(cursor, answer if execution.scope.housekeeping else await answer)


def install() -> None:
    for cursor, serve in ((psycopg.Cursor, _serve), (psycopg.AsyncCursor, _aserve)):
        intercept(cursor, "execute", _watch, partial(serve, _Execution))
        intercept(cursor, "executemany", _watch_batch, partial(serve, _Batch))
        uncovered(cursor, "copy", "psycopg's COPY")
        uncovered(cursor, "stream", "psycopg's Cursor.stream")
    for named, serve in ((psycopg.ServerCursor, _serve), (psycopg.AsyncServerCursor, _aserve)):
        intercept(named, "execute", _watch_declare, partial(serve, _Declaration))
        housekeeping(named, "close")
        intercept(named, "_close_gen", serve=lambda live, cursor: ())
        uncovered(named, "_describe_gen", "a server-side cursor that psycopg did not declare")
    for connection in (psycopg.Connection, psycopg.AsyncConnection):
        uncovered(connection, "pipeline", "psycopg's pipeline mode")
        uncovered(connection, "notifies", "psycopg's LISTEN notifications")
