"""Opening a connection is recorded only when it fails, since a replay connects at other moments than production."""

from weakref import WeakKeyDictionary

from rewound.effects.gateway import Run, Scope, current
from rewound.effects.gateway.boundary import Watching

_FAILED = "failed_steps"
_steps_taken: WeakKeyDictionary[Run, dict[str, int]] = WeakKeyDictionary()


def watch_opening(scope: Scope | None, port: str, step: str = "connect", under: object = None) -> Watching:
    """For a watch to `yield from`. It records the step only if that fails, and returns how it ended."""
    name = scope and step_name(scope, port, step)
    result, error = yield under
    if scope and isinstance(error, Exception):
        scope.notes.setdefault(_FAILED, []).append(name)
        scope.record(port, step, {}).close(error)
    return result, error


def serve_opening(port: str, step: str = "connect") -> None:
    """In a replay, raises what this step raised in production."""
    scope = current()
    if scope and not scope.housekeeping and step_name(scope, port, step) in scope.notes.get(_FAILED, ()):
        scope.serve(port, step, {})


def step_name(scope: Scope, port: str, step: str) -> str:
    """Names a task's next such step, in the same way when recording and in a replay."""
    name = f"{port}.{step} in {'start-up ' * scope.run.starting_up}task {scope.task}"
    taken = _steps_taken.setdefault(scope.run, {})
    taken[name] = taken.get(name, 0) + 1
    return f"{name}, number {taken[name]}"
