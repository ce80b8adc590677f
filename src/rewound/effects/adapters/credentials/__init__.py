"""Checks of credentials. A stand-in does not verify and a replay has no production key, so each check is a port."""

from collections.abc import Callable
from typing import Any

from rewound.effects.adapters.intercepting import Described, as_port
from rewound.effects.gateway import Scope
from rewound.effects.gateway.signatures import positional_names


def credential_port(owner: Any, name: str, describe: Callable[[dict[str, Any]], Described]) -> None:
    """`describe` takes the arguments by name. A shadow run makes the real check: its input is not redacted."""
    names = positional_names(getattr(owner, name))

    def described(scope: Scope, /, *args: Any, **kwargs: Any) -> Described | None:
        if scope.replaying and not scope.run.has_recording:
            return None
        return describe(dict(zip(names, args, strict=False)) | kwargs)._replace(reads=True)

    as_port(owner, name, described)
