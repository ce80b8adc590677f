"""Keeps what a pool asks a new connection out of the calls, and remembers the answers for a replay's cold pool."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Self

from rewound.effects.codec import encode
from rewound.effects.gateway import Scope, current, replaying, unrecorded
from rewound.effects.recording import digest

Answers = dict[str, Any]
_ANSWERS = "new_connection_answers"
_MAX_ANSWERS = 32


def is_tidying_up(scope: Scope, operation: str) -> bool:
    """Whether a replay should skip this end of a transaction: the rollback after a refusal is no second finding."""
    return scope.housekeeping or (scope.run.is_refused and operation in ("rollback", "release"))


class _Overheard:
    """Takes the place of a recorded call, for a statement on a new connection."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.request: Callable[[], Any] = lambda: request
        self.make: Callable[[], Any] = dict

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def answer(self, value: object) -> None:
        pass

    def request_later(self, make: Callable[[], Any]) -> None:
        self.request = make

    def answer_later(self, make: Callable[[], Any]) -> None:
        self.make = make

    def grow(self, size: int) -> bool:
        return True


class _Listener:
    """Takes the place of a scope, and of its run, while a pool sets a connection up."""

    replaying = False

    def __init__(self) -> None:
        self.heard: list[_Overheard] = []
        self.notes: dict[str, Any] = {}
        self.run = self

    def record(self, scope: object, port: str, operation: str, request: Any, reads: bool) -> _Overheard:
        self.heard.append(_Overheard(request))
        return self.heard[-1]

    def grow(self, size: int) -> bool:
        return True

    def incomplete(self, what: str) -> None:
        pass

    def recorded_host(self, host: str) -> str:
        return host


_listener: ContextVar[Any] = ContextVar("rewound_listener", default=None)
# Database adapters run statements under `current() or listener()`.
listener = _listener.get


def answers_of(pool: object) -> Answers:
    answers: Answers = vars(pool).setdefault("_rewound_answers", {})
    return answers


def question(sql: str, params: object = None) -> str:
    return digest(encode([sql, params or None]))[:12]


@contextmanager
def setting_up(pool: object) -> Iterator[None]:
    """Housekeeping whose answers `pool` remembers, since a replay on a cold pool asks again."""
    listening = _Listener()
    token = _listener.set(None if replaying() else listening)
    try:
        with unrecorded():
            yield
    finally:
        _listener.reset(token)
    answers = answers_of(pool)
    for call in listening.heard:
        with suppress(Exception):
            request, answer = call.request(), call.make()
            if len(answers) < _MAX_ANSWERS and any(any(r.get("values", ())) for r in answer["results"]):
                answers[question(request["sql"], request.get("params"))] = answer["results"]


def carry(answers: Answers) -> None:
    """Gives the current recording what a new connection would need in its replay."""
    if answers and (scope := current()):
        known = scope.notes.get(_ANSWERS, {})
        scope.notes[_ANSWERS] = answers | known if scope.replaying else known | answers


def remembered(scope: Scope, request: dict[str, Any]) -> list[Any] | None:
    """In a replay, the results of a housekeeping statement."""
    with suppress(Exception):
        results: list[Any] = scope.notes[_ANSWERS][question(request["sql"], request.get("params"))]
        return results
    return None
