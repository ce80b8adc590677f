"""Celery's results: each look at one is a read, whatever the backend. What a backend does unasked is no call."""

import inspect
from functools import partial
from typing import Any

from celery.app.task import Task
from celery.backends.asynchronous import AsyncBackendMixin
from celery.backends.base import Backend
from celery.result import AsyncResult, EagerResult, GroupResult, ResultBase, ResultSet, result_from_tuple
from vine import barrier

from rewound.effects.adapters.connecting import serve_opening, watch_opening
from rewound.effects.adapters.intercepting import Described, intercept, uncovered
from rewound.effects.adapters.queues.tasks import given, is_covered, queue_port, uncovered_here
from rewound.effects.codec import register
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import MUTED, WATCH, safely
from rewound.effects.patching import Function, put

PORT = "celery"
_BOOKKEEPING = (
    *("on_task_call", "add_pending_result", "remove_pending_result", "apply_chord", "set_chord_size"),
    *("store_result", "mark_as_done", "mark_as_failure", "mark_as_retry", "process_cleanup"),
    "_apply_chord_incr",
)
_CALLBACKS = ("callback", "on_message", "on_interval")


def bookkeeping(owner: Any, name: str) -> None:
    """The method is recorded only if it fails, and a replay skips it."""

    def skip(live: Function, /, *args: Any, **kwargs: Any) -> Any:
        if (scope := current()) and not is_covered(scope):
            return live(*args, **kwargs)
        return serve_opening(PORT, name)

    intercept(owner, name, lambda scope, /, *args, **kwargs: watch_opening(scope, PORT, name, MUTED), skip)


def _cover_backend(cls: Any) -> None:
    for name in vars(cls).keys() & _BOOKKEEPING:
        if inspect.isfunction(vars(cls)[name]):
            bookkeeping(cls, name)
    for subclass in cls.__subclasses__():
        _cover_backend(subclass)


def _ids(result: Any) -> Any:
    return list(map(_ids, result.results)) if isinstance(result, ResultSet) else result.id


def _is_eager(result: Any) -> bool:
    return (
        any(map(_is_eager, result.results)) if isinstance(result, ResultSet) else type(result) is EagerResult
    )


def _get(signature: inspect.Signature, result: Any, /, *args: Any, **kwargs: Any) -> Described | None:
    if _is_eager(result):
        return None
    options = signature.bind(result, *args, **kwargs).arguments
    if any(map(options.get, _CALLBACKS)):
        uncovered_here("a callback on a Celery result")
    request = {"id": _ids(result), "propagate": bool(options.get("propagate", True))}
    blank = [None] * len(result) if isinstance(result, ResultSet) else None
    return Described(PORT, "get", request, reads=True, stub=lambda _: blank)


def _state(result: Any) -> Described:
    """It is a read even where the result is cached, since waiting for one result caches others by chance."""
    pending = {"status": "PENDING", "result": None}
    return Described(PORT, "state", {"id": result.id}, reads=True, stub=lambda _: pending)


def _update_state(task: Any, task_id: Any = None, state: Any = None, meta: Any = None, **_: Any) -> Described:
    request = given(id=task_id != task.request.id and task_id, state=state, meta=meta)
    return Described(PORT, "update_state", request, stub=lambda _: None)


def _change(operation: str, result: Any, /, *args: Any, **kwargs: Any) -> Described:
    def load(answered: bool) -> Any:
        return result if answered else None

    return Described(PORT, operation, {"id": _ids(result)}, stub=lambda _: False, save=bool, load=load)


def _restore(cls: type, id: str, *args: Any, **kwargs: Any) -> Described:
    return Described(PORT, "restore", {"id": id}, reads=True, stub=lambda _: None)


def _exists(result: Any) -> Described:
    return Described(PORT, "exists", {"id": result.id}, reads=True, stub=lambda _: False)


def _watch_then(scope: Scope, result: Any, callback: Any, *args: Any, **kwargs: Any) -> None:
    if not isinstance(callback, barrier):  # A group's own.
        scope.incomplete("a callback on a Celery result")


def _cover_result(cls: Any) -> None:
    """A result may be an argument, an answer or an outcome. Each app has subclasses of its own."""
    if hasattr(cls, "as_tuple") and not issubclass(cls, EagerResult):
        register(cls, "celery-result", cls.as_tuple, result_from_tuple)
    for subclass in cls.__subclasses__():
        _cover_result(subclass)


def _for_all_subclasses(base: type, cover: Function) -> None:
    cover(base)
    put(base, "__init_subclass__", classmethod(lambda cls, **_: safely(None, cover, cls)), new=True)


def install() -> None:
    _for_all_subclasses(Backend, _cover_backend)
    _for_all_subclasses(ResultBase, _cover_result)
    for name in ("add_pending_result", "remove_pending_result"):
        bookkeeping(AsyncBackendMixin, name)
    for owner, names in ((AsyncResult, "get wait maybe_throw"), (ResultSet, "join join_native")):
        for name in names.split():
            queue_port(owner, name, partial(_get, inspect.signature(getattr(owner, name))))
    queue_port(AsyncResult, "_get_task_meta", _state)
    if hasattr(AsyncResult, "exists"):
        queue_port(AsyncResult, "exists", _exists)
    queue_port(Task, "update_state", _update_state)
    queue_port(GroupResult, "restore", _restore)
    for owner, name in ((AsyncResult, "forget"), (GroupResult, "save"), (GroupResult, "delete")):
        queue_port(owner, name, partial(_change, name))
    intercept(AsyncResult, "then", _watch_then, WATCH)
    uncovered(ResultSet, "iter_native", "Celery's iter_native")
