"""Checks of credentials. A stand-in does not verify and a replay has no production key, so each check is a port."""

from collections.abc import Callable
from typing import Any

from rewound.effects.adapters.intercepting import Described, as_port
from rewound.effects.gateway import Scope
from rewound.effects.gateway.signatures import positional_names


def credential_port(
    owner: Any, name: str, describe: Callable[[dict[str, Any]], Described], *, since: int = 1
) -> None:
    """`describe` takes the arguments by name. A shadow run makes the real check: its input is not redacted.

    So does a replay of a recording older than the format `since`, and for a port that is newer, a start-up: what
    that hashes comes from configuration, and recording may begin only after it.
    """
    found = getattr(owner, name)
    names = positional_names(getattr(found, "__func__", found))

    def described(scope: Scope, /, *args: Any, **kwargs: Any) -> Described | None:
        run = scope.run
        if (
            (scope.replaying and not run.has_recording)
            or run.version < since
            or (since > 1 and run.starting_up)
        ):
            return None
        return describe(dict(zip(names, args, strict=False)) | kwargs)._replace(reads=True)

    as_port(owner, name, described)
