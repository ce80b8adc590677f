"""An RPC's manner: where it goes, and how long it may take."""

from typing import Any

from rewound.effects.gateway import Scope, manners
from rewound.effects.gateway.boundary import Watching

# By the address of a channel's core, which takes no weak reference. A later core at that address replaces it.
_targets: dict[int, Any] = {}


def watch_channel(scope: Scope | None, channel: Any, /, target: Any, *args: Any, **options: Any) -> Watching:
    """Older releases do not show a channel's target."""
    _, error = yield None
    if error is None:
        _targets[id(channel._channel)] = target


def route(core: Any, target: Any, timeout: Any) -> str:
    """`target` is what gRPC shows, if anything."""
    return manners.manner(_facts, _targets.get(id(core), target), timeout)


def _facts(target: Any, timeout: Any) -> manners.Facts:
    facts = {"target": manners.UNKNOWN if target is None else manners.setting(target)}
    return facts if timeout is None else facts | {"timeout": float(timeout)}
