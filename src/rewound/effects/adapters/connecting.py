"""Opening a connection is recorded only when it fails, since a replay connects at other moments than production."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from rewound.effects.gateway import Run, Scope, current
from rewound.effects.gateway.boundary import Watching

_FAILED = "failed_steps"
_steps_taken: WeakKeyDictionary[Run, Counter[str]] = WeakKeyDictionary()


def watch_opening(scope: Scope | None, port: str, step: str = "connect", under: object = None) -> Watching:
    """For a watch to `yield from`. It records the step only if that fails, and returns how it ended."""
    name = scope and _next_name(scope, port, step)
    result, error = yield under
    if scope and isinstance(error, Exception):
        scope.notes.setdefault(_FAILED, []).append(name)
        scope.record(port, step, {}).close(error)
    return result, error


def serve_opening(port: str, step: str = "connect") -> None:
    """In a replay, raises what this step raised in production."""
    scope = current()
    if scope and not scope.housekeeping and _next_name(scope, port, step) in scope.notes.get(_FAILED, ()):
        scope.serve(port, step, {})


def _next_name(scope: Scope, port: str, step: str) -> str:
    name = f"{port}.{step} in {'start-up ' * scope.run.starting_up}task {scope.task}"
    taken = _steps_taken.setdefault(scope.run, Counter())
    taken[name] += 1
    return f"{name}, number {taken[name]}"


@contextmanager
def opening(port: str, step: str = "connect") -> Iterator[None]:
    """Records the step only if it fails. A replay fails at the same step."""
    scope = current()
    if scope is None or scope.housekeeping:
        yield
        return
    name = f"{port}.{step} in {'start-up ' * scope.run.starting_up}task {scope.task}"
    taken = _steps_taken.setdefault(scope.run, Counter())
    taken[name] += 1
    name = f"{name}, number {taken[name]}"
    if scope.replaying and name in scope.notes.get(_FAILED, ()):
        scope.serve(port, step, {})
    try:
        yield
    except Exception:
        if scope.replaying:
            raise
        scope.notes.setdefault(_FAILED, []).append(name)
        with scope.record(port, step, {}):
            raise
