"""What the adapters of task queues share."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from rewound.effects.adapters.intercepting import Described, as_port
from rewound.effects.codec import Secret
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.signatures import positional_names
from rewound.effects.secret_names import is_secret_name

_RANDOM_ID = re.compile(r"[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}")


def is_covered(scope: Scope) -> bool:
    """False for a version 1 recording, which holds the broker's own commands."""
    return scope.run.version > 1


def queue_port(owner: Any, name: str, describe: Callable[..., Described | None]) -> None:
    """As `as_port`, where the recording is `is_covered`. `describe` takes no scope."""
    as_port(owner, name, lambda scope, /, *args, **kw: describe(*args, **kw) if is_covered(scope) else None)


def uncovered_here(what: str) -> None:
    """Marks a recording incomplete, and refuses a replay."""
    if scope := current():
        scope.incomplete(what)


def arguments(function: Any, args: Iterable[Any]) -> list[Any]:
    """A task's positional arguments. Those that `function` takes under a secret's name are marked."""
    names = {}
    with suppress(TypeError, ValueError):  # The sender need not have the function.
        names = dict(enumerate(positional_names(function)))
    return [Secret(arg) if is_secret_name(names.get(at, "")) else arg for at, arg in enumerate(args)]


def chosen_id(task_id: object) -> object:
    """None for a UUID, which says nothing about the task."""
    return None if task_id is None or _RANDOM_ID.fullmatch(str(task_id)) else task_id


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
