"""Finds the settings of Flask and of pydantic-settings, whose secrets are then known by name."""

import sys
from typing import Any

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import WATCH, Watching
from rewound.effects.secrets.settings import add_source


def install_flask() -> None:
    """An app may be older than the recorder, so it is met at its requests."""

    def watch(scope: Scope, app: Any, /, *args: Any, **kwargs: Any) -> None:
        add_source(app, app.config.copy)

    intercept(sys.modules["flask.app"].Flask, "request_context", watch, WATCH)


def install_pydantic() -> None:
    def fields(model: Any) -> dict[str, object]:
        items = vars(model).items()
        return {name: fields(item) if hasattr(type(item), "model_fields") else item for name, item in items}

    def watch(scope: Scope | None, settings: Any, /, *args: Any, **kwargs: Any) -> Watching:
        yield None
        add_source(type(settings), lambda: fields(settings))

    intercept(sys.modules["pydantic_settings"].BaseSettings, "__init__", watch, WATCH, always=True)
