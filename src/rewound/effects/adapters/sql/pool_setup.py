"""Keeps what a pool asks a new connection out of the calls, and remembers the answers for a replay's cold pool."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

from rewound.effects.adapters.intercepting import housekeeping, in_harness, intercept
from rewound.effects.codec import encode
from rewound.effects.gateway import Run, Scope, current
from rewound.effects.gateway.boundary import Watching
from rewound.effects.recording import digest

Answers = dict[str, Any]
_ANSWERS = "new_connection_answers"
_MAX_ANSWERS = 32


class _Overheard:
    """Takes the place of a recorded call, for a statement on a new connection."""

    def __init__(self, request: Any) -> None:
        self.request: Callable[[], Any] = lambda: request
        self.make: Callable[[], Any] = dict

    def __enter__(self) -> Self:
        return self

    def _ignore(self, *_: Any) -> None:
        """Only rows matter, and those come by `answer_later`."""

    __exit__ = answer = fail = discard = close = _ignore

    def request_later(self, make: Callable[[], Any]) -> None:
        self.request = make

    def answer_later(self, make: Callable[[], Any]) -> None:
        self.make = make

    def grow(self, size: int) -> bool:
        return True


class Listener(Run):
    """The run under which a pool sets a connection up, live. A watch yields its `root`, and then calls `remember`."""

    def __init__(self, outer: Scope | None) -> None:
        super().__init__()
        self._outer = outer
        self._heard: list[_Overheard] = []

    def record(self, scope: Scope, port: str, operation: str, request: object, reads: bool) -> _Overheard:
        call = _Overheard(request)
        if operation == "execute":
            self._heard.append(call)
        return call

    def read(self, scope: Scope, source: str, module: str, line: str, live: Any) -> Any:
        return live

    def incomplete(self, what: str) -> None:
        if self._outer is not None:
            self._outer.incomplete(what)

    def opaque(self, name: str) -> None:
        """A pool's hooks are not compared."""

    def remember(self, pool: object) -> None:
        """Keeps the answers with `pool`, since a replay on a cold pool asks again."""
        self.over = True
        answers = answers_of(pool)
        for call in self._heard:
            request, results = call.request(), call.make().get("results", ())
            if len(answers) < _MAX_ANSWERS and any(any(result.get("values", ())) for result in results):
                answers[question(request["sql"], request.get("params"))] = results


def answers_of(pool: object) -> Answers:
    answers: Answers = vars(pool).setdefault("_rewound_answers", {})
    return answers


def question(sql: str, params: object = None) -> str:
    return digest(encode([sql, params or None]))[:12]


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


def sets_up(owner: Any, name: str, holder: Callable[[Any], object]) -> None:
    """The method sets a new connection up. `holder(self)` keeps the answers that it gets."""

    def watch(scope: Scope | None, instance: Any, /, *args: Any, **options: Any) -> Watching:
        listener = Listener(scope)
        yield listener.root
        listener.remember(holder(instance))

    intercept(owner, name, watch, always=True)
    in_harness(partial(housekeeping, owner, name))
