"""Opening a connection is recorded only when it fails, since a replay connects at other moments than production."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from rewound.effects.gateway import Run, current

_FAILED = "failed_steps"
_steps_taken: WeakKeyDictionary[Run, Counter[str]] = WeakKeyDictionary()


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
