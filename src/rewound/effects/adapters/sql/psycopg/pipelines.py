"""psycopg's pipeline mode, in which a statement's result, or its error, comes with some later step.

Each statement and command is a call as usual, and so is each sync and each wait for results. A statement's answer holds
its own results. Every answer says how many had `arrived` by its end, and a replay hands them over no sooner.
"""

from collections import deque
from collections.abc import Generator
from functools import partial
from typing import Any

import psycopg

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.adapters.sql.psycopg.commands import PsycopgSession
from rewound.effects.adapters.sql.psycopg.offline import offline
from rewound.effects.adapters.sql.session import Answer, Exchange, serve, watch
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import Watching
from rewound.effects.patching import Function


class _Flight:
    """A pipeline's statements whose results have not arrived, each with its cursor and a third item.

    Live, that is its last entry in psycopg's queue. In a replay it is its answer.
    """

    def __init__(self) -> None:
        self.waiting: deque[tuple[Any, Any, Any]] = deque()
        self.is_busy = False  # One of psycopg's steps may take another.


def _flight(pipeline: Any) -> _Flight:
    flight: _Flight = vars(pipeline).get("_rewound") or vars(pipeline).setdefault("_rewound", _Flight())
    return flight


class Step(Exchange):
    """A call during which results may arrive."""

    arrived = 0

    def watch(self, args: tuple[Any, ...], options: dict[str, Any]) -> Watching:
        flight = _flight(self.connection._pipeline)
        flight.is_busy = True
        try:
            yield from super().watch(args, options)
        finally:
            flight.is_busy = False

    def keep(self, result: Any) -> int:
        pipeline = self.connection._pipeline
        waiting, queued = _flight(pipeline).waiting, set(map(id, pipeline.result_queue))
        last_by_cursor = {}
        while waiting and id(waiting[0][2]) not in queued:
            statement, cursor, _ = waiting.popleft()
            if statement.scope.run is self.scope.run:
                self.arrived += 1
                last_by_cursor[cursor] = statement
            else:
                statement.scope.incomplete("a psycopg pipeline whose results another invocation fetched")
        return sum(statement.hold(cursor) for cursor, statement in last_by_cursor.items())

    def saved(self) -> Answer:
        return {"arrived": self.arrived}

    def failure(self, error: Exception) -> Answer:
        self.scope.run.grow(Step.keep(self, None))
        return super().failure(error) | Step.saved(self)

    def finish(self, answer: Answer) -> Any:
        waiting = _flight(self.connection._pipeline).waiting
        for _ in range(min(answer.get("arrived", len(waiting)), len(waiting))):
            statement, cursor, own = waiting.popleft()
            if "results" in own:
                statement.show(cursor, own)
        return Exchange.finish(self, answer)


class Queued(Step):
    """Goes before a statement's class, which has `hold` and `show`."""

    held: Any = None

    def keep(self, result: Any) -> int:
        pipeline = self.connection._pipeline
        last = next(filter(None, reversed(pipeline.result_queue)), object())
        _flight(pipeline).waiting.append((self, self.owner, last))
        return super().keep(result)

    def saved(self) -> Answer:
        return super().saved() | (super(Step, self).saved() if self.held else {})

    def finish(self, answer: Answer) -> Any:
        self.owner._reset()
        if "error" not in answer:
            _flight(self.connection._pipeline).waiting.append((self, self.owner, answer))
        return super().finish(answer)

    def deliver(self, answer: Answer) -> Any:
        return self.owner if self.operation == "execute" else None


class _Wait(Step):
    def stub(self, digest: str) -> Answer:
        return {"transaction": self.session.state(self.connection)}

    def unasked(self) -> Answer | None:
        """Leaving the pipeline after a refusal is no second finding."""
        return self.stub("0") if self.scope.run.is_refused else super().unasked()


def _describe(method: str, scope: Scope, pipeline: Any, /, **_: Any) -> _Wait | None:
    if _flight(pipeline).is_busy or (method == "_enter_gen" and not pipeline.level):
        return None
    wait = _Wait(scope, PsycopgSession.of(pipeline._conn), pipeline._conn)
    wait.reads = method == "_fetch_gen"
    wait.operation = "fetch" if wait.reads else "sync"  # In autocommit, a sync commits.
    return wait


def _serve(method: str, live: Function, pipeline: Any, /, **_: Any) -> Generator[None, None, None]:
    yield from ()  # The steps to wait for.
    pipeline.pgconn = offline(pipeline._conn)
    serve(partial(_describe, method), live, pipeline)
    if method == "_enter_gen":
        pipeline.level += 1
        pipeline.pgconn.pipeline_status = psycopg.pq.PipelineStatus.ON


def install() -> None:
    for method in ("_enter_gen", "_exit_gen", "_sync_gen", "_fetch_gen"):
        watcher = partial(watch, partial(_describe, method))
        intercept(psycopg.Pipeline.__mro__[1], method, watcher, partial(_serve, method))
