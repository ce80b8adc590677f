"""The one door to the outside: every port and adapter asks `current()` whether to record a call or serve it."""

from rewound.effects.gateway.process import Process, current, replaying, spawning_scope, unrecorded
from rewound.effects.gateway.scope import (
    Interrupted,
    NeverAnswered,
    OpenCall,
    Run,
    Scope,
    Stub,
    scope_var,
)

__all__ = [
    "Interrupted",
    "NeverAnswered",
    "OpenCall",
    "Process",
    "Run",
    "Scope",
    "Stub",
    "current",
    "replaying",
    "scope_var",
    "spawning_scope",
    "unrecorded",
]
