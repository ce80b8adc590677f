"""psycopg 3, sync and async: each statement is a call."""

from typing import Any

import psycopg

from rewound.effects.adapters.intercepting import housekeeping, intercept, uncovered
from rewound.effects.adapters.sql.cursor_names import declaration
from rewound.effects.adapters.sql.psycopg.commands import PsycopgSession
from rewound.effects.adapters.sql.psycopg.pipelines import Step
from rewound.effects.adapters.sql.psycopg.results import Held, counts, show
from rewound.effects.adapters.sql.session import Answer, Exchange, Execution, exchanges
from rewound.effects.gateway import Scope


class PsycopgExecution(Execution):
    def __init__(self, scope: Scope, cursor: Any, /, query: Any, params: Any = None, **_: Any) -> None:
        connection = cursor._conn
        Exchange.__init__(self, scope, PsycopgSession.of(connection), connection, cursor)
        self.send(query, params)
        if not self.autocommit:  # A statement sees other rows by the kind of transaction around it.
            begin = connection._begin_statement or connection._get_tx_start_command()
            if begin != b"BEGIN":
                self.extra["begin"] = begin.decode()

    def keep(self, result: Any) -> int:
        cursor = self.owner
        self.held = Held(self.scope, cursor._pgconn, cursor._results[:])
        if not cursor._results:
            self.counts = counts(cursor)
        return self.held.size

    def saved(self) -> Answer:
        results = self.held.saved()
        return {"results": results} if results else {"results": [], **self.counts}

    def finish(self, answer: Answer) -> Any:
        self.owner._reset()
        return super().finish(answer)

    def deliver(self, answer: Answer) -> Any:
        show(self.owner, answer)
        return self.owner if self.operation == "execute" else None


class _Batch(PsycopgExecution):
    operation = "executemany"

    def __init__(
        self, scope: Scope, cursor: Any, /, query: Any, params_seq: Any, *, returning: bool = False
    ) -> None:
        super().__init__(scope, cursor, query, params_seq)
        self.extra.setdefault("rows", [])
        if returning:
            self.extra["returning"] = True


class _QueuedExecution(Step, PsycopgExecution):
    pass


class _QueuedBatch(Step, _Batch):
    pass


def _execute(scope: Scope, cursor: Any, /, query: Any, params: Any = None, **_: Any) -> Execution:
    return (_QueuedExecution if cursor._conn._pipeline else PsycopgExecution)(scope, cursor, query, params)


def _execute_many(scope: Scope, cursor: Any, /, *args: Any, **options: Any) -> Execution:
    return (_QueuedBatch if cursor._conn._pipeline else _Batch)(scope, cursor, *args, **options)


class _Declaration(PsycopgExecution):
    """The `execute` of a server-side cursor. Its fetches are psycopg's own commands."""

    def send(self, query: Any, params: Any = None) -> None:
        cursor = self.owner
        head = declaration(self.scope, cursor.name, cursor.scrollable, cursor.withhold)
        super().send(head + self.session.text(cursor, query), params)

    def deliver(self, answer: Answer) -> Any:
        self.owner._described = True
        if hasattr(self.owner, "_iter_rows"):  # Since psycopg 3.3.
            self.owner._iter_rows = None
        return super().deliver(answer)


def install() -> None:
    for cursor in (psycopg.Cursor, psycopg.AsyncCursor):
        exchanges(cursor, "execute", _execute)
        exchanges(cursor, "executemany", _execute_many)
    for named in (psycopg.ServerCursor, psycopg.AsyncServerCursor):
        exchanges(named, "execute", _Declaration)
        housekeeping(named, "close")
        intercept(named, "_close_gen", serve=lambda live, cursor: ())
        uncovered(named, "_describe_gen", "a server-side cursor that psycopg did not declare")
    for connection in (psycopg.Connection, psycopg.AsyncConnection):
        uncovered(connection, "notifies", "psycopg's LISTEN notifications")
