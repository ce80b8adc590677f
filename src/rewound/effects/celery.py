"""Records the tasks that a Celery worker runs."""

import os
from functools import partial
from typing import Any

from celery import signals
from celery.app import trace
from celery.exceptions import Retry

from rewound.effects.adapters.queues.celery import signatures, task_arguments
from rewound.effects.codec import encodable
from rewound.effects.gateway import Process, Scope
from rewound.effects.gateway.boundary import Ending, Watching, guest
from rewound.effects.patching import Function, redirect
from rewound.effects.record.recorder import Recorder, switched_off
from rewound.effects.record.workers import TaskRecorder

__all__ = ["record_tasks"]

_NOT_KEPT = frozenset({"args", "kwargs", "argsrepr", "kwargsrepr"})  # A repr hides a secret's name.
_recorders: dict[Any, TaskRecorder] = {}


def record_tasks(app: Any, folder: str | os.PathLike[str], sample: float = 1.0, **limits: int) -> Recorder:
    """Records each sampled task that a worker of `app` runs in `folder`. The other options are a `Recorder`'s."""
    recorder = TaskRecorder("celery", folder, sample, **limits)
    if not (Process.replaying or switched_off()):
        if not _recorders:
            redirect(trace.build_tracer, lambda live: partial(_build_tracer, live))
            signals.worker_init.connect(_start)
            signals.worker_process_shutdown.connect(_stop)
        _recorders[app] = recorder
    return recorder


def ending(traced: Any) -> Ending:
    """What a task returned or raised, from the result of Celery's tracer."""
    if traced.info is None:
        return traced.retval, None
    error = traced.info.retval
    # A retry's signature holds addresses that vary by run, and its sending is a call already.
    return None, Retry(error.message, error.exc, error.when) if isinstance(error, Retry) else error


def _start(sender: Any, **_: Any) -> None:
    if recorder := _recorders.get(sender.app):
        recorder.worker_started()


def _stop(**_: Any) -> None:
    """A pool's child ends by `os._exit`."""
    for recorder in _recorders.values():
        recorder.stop()


def _build_tracer(live: Function, name: str, task: Any, *args: Any, **options: Any) -> Any:
    tracer = live(name, task, *args, **options)
    if options.get("eager") or (recorder := _recorders.get(options.get("app") or task.app)) is None:
        return tracer
    recorder.worker_started()  # A child that was spawned has had no `worker_init`.
    return guest(tracer, partial(_watch, recorder, task), always=True)


def _watch(
    recorder: TaskRecorder,
    task: Any,
    scope: Scope | None,
    id: str,
    args: Any,
    kwargs: Any,
    request: Any = None,
) -> Watching:
    def given() -> object:
        context = {key: item for key, item in (request or {}).items() if key not in _NOT_KEPT}
        context = signatures(task.app, context, whole=True)
        return {
            "task": task.name,
            "id": id,
            "args": task_arguments(task.app, task.name, args),
            "kwargs": kwargs,
            "request": {key: item for key, item in context.items() if encodable(item)},
        }

    return recorder.watch(recorder.sampled(task.name, ""), task.name, given, ending)
