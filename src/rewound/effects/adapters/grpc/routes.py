"""Where an RPC goes and how long it may take, as its request holds them."""

import time
from typing import Any

from rewound.effects.adapters.connecting import step_name
from rewound.effects.gateway import Scope, unrecorded
from rewound.effects.gateway.boundary import Watching

_UNKNOWN, _COMPUTED = "grpc_unknown_targets", "grpc_computed_timeouts"  # Notes.
_SLACK_SECONDS = 1
# By the address of a channel's core, which takes no weak reference. A later core at that address replaces it.
_targets: dict[int, Any] = {}


def watch_channel(scope: Scope | None, channel: Any, /, target: Any, *args: Any, **options: Any) -> Watching:
    """Older releases do not show a channel's target."""
    _, error = yield None
    if error is None:
        _targets[id(channel._channel)] = target


def route(scope: Scope, method: bytes, core: Any, target: Any, timeout: Any) -> dict[str, Any]:
    """`target` is what gRPC shows, if anything."""
    step, notes = step_name(scope, "grpc", method.decode()), scope.notes
    target = _targets.get(id(core), target)
    found: dict[str, Any] = {}
    if target is None and not scope.replaying:
        notes.setdefault(_UNKNOWN, []).append(step)
    elif target is not None and step not in notes.get(_UNKNOWN, ()):
        name = target.decode() if isinstance(target, bytes) else str.__str__(target)
        found["target"] = scope.recorded_host(name.removeprefix("dns:///"))
    if timeout is not None:
        found["timeout"] = _steadied(scope, step, float(timeout))
    return found


def _steadied(scope: Scope, step: str, timeout: float) -> float:
    """What is left of a deadline is no whole number of milliseconds.

    A replay's clock may have run less than production's did, so it gets the recorded timeout if its own is near.
    """
    if scope.replaying:
        recorded, slack = scope.notes.get(_COMPUTED, {}).get(step, (timeout, 0))
        return float(recorded) if abs(timeout - recorded) <= slack else timeout
    if round(timeout, 3) != timeout:
        with unrecorded():
            now = time.time()
        elapsed = max(0, now - getattr(scope.run, "at", now))
        scope.notes.setdefault(_COMPUTED, {})[step] = [timeout, _SLACK_SECONDS + round(elapsed)]
    return timeout
