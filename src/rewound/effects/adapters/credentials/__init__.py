"""What the adapters for credential checks share."""

from rewound.effects.gateway import Scope, current


def credential_scope() -> Scope | None:
    """None where the real check should run. It has no effects, and a shadow run's input is not redacted."""
    scope = current()
    return None if scope is None or (scope.replaying and not scope.run.has_recording) else scope
