"""Gives each of Django's models the hash that it had in production.

A class hashes by its address, so a set of models has another order in every process. That order reaches queries.
"""

import sys
from typing import Any

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Process, Scope
from rewound.effects.gateway.boundary import Watching
from rewound.effects.patching import put

_NOTE = "django.model_hashes"
# Enough to order a set, and too few to give an address away. After each collision a small set looks five bits higher.
_ORDERING_BITS = (1 << 20) - 1 | 7 << 20 | 7 << 25 | 7 << 30


def _name(model: type) -> str:
    return f"{model.__module__}.{model.__name__}"


def _watch_populate(scope: Scope, registry: Any, /, *args: Any, **kwargs: Any) -> Watching:
    if scope.run.starting_up:
        yield None
        models = (model for of_app in registry.all_models.values() for model in of_app.values())
        # Pairs, since a number under a key such as `ApiToken` would be masked.
        scope.notes.setdefault(_NOTE, []).extend(
            [_name(model), hash(model) & _ORDERING_BITS] for model in models
        )


def install_registry() -> None:
    intercept(sys.modules["django.apps.registry"].Apps, "populate", _watch_populate)


def install_models() -> None:
    """In a worker, before any model exists. A fork of the app has the right hashes already."""
    base = sys.modules["django.db.models.base"]
    noted = Process.replaying and Process.ambient and Process.ambient.notes.get(_NOTE)
    if not isinstance(noted, list | dict) or base.Model.__subclasses__():
        return
    recorded = dict(noted)
    known = {id(base.Model): hash(base.Model)}

    def recorded_hash(model: type) -> int:
        try:
            return known[id(model)]
        except KeyError:
            return known.setdefault(id(model), recorded.get(_name(model), type.__hash__(model)))

    put(base.ModelBase, "__hash__", recorded_hash)
