"""Stands in for a Celery worker during a replay."""

from collections.abc import Callable
from typing import Any

from celery import Celery, current_app, signals
from celery.app.trace import build_tracer

from rewound.effects.celery import ending
from rewound.effects.reasons import EffectReason
from rewound.refusal import ReplayRefusedError


def _celery(app: Any) -> Any:
    """`--app` may name the web app, or a module, which has made the Celery app along the way."""
    return app if isinstance(app, Celery) else current_app._get_current_object()


def start(app: Any) -> None:
    app = _celery(app)
    app.loader.import_default_modules()
    app.finalize()
    signals.worker_process_init.send(sender=None)


def body(app: Any, given: dict[str, Any]) -> Callable[[], Any]:
    app, name = _celery(app), given["task"]
    if name not in app.tasks:
        raise ReplayRefusedError(
            EffectReason.ENTRY_POINT_MISSING,
            f"the app has no Celery task {name}; name the app that has it, as in --app shop.tasks:app",
        )
    message = given["id"], given["args"], given["kwargs"], given["request"]

    def serve() -> Any:
        app.set_current()
        result, error = ending(build_tracer(name, app.tasks[name], app=app)(*message))
        if error is not None:
            raise error
        return result

    return serve
