"""Celery's sending: each task's message is a call. Routing, signals and canvases run in a replay as they do live."""

import json
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import kombu.utils.json
from celery import Celery
from celery.app.control import Control
from celery.events.dispatcher import EventDispatcher
from kombu import Producer

from rewound.effects.adapters.intercepting import Described, intercept
from rewound.effects.adapters.queues import celery_results
from rewound.effects.adapters.queues.celery_results import PORT, bookkeeping
from rewound.effects.adapters.queues.tasks import arguments, chosen_id, given, queue_port
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import WATCH, Watching

# The options of a signature that are compared. The others are ids and addresses, which vary by run.
_COMPARED = frozenset(
    {"queue", "routing_key", "countdown", "eta", "expires", "priority", "link", "link_error", "chord"}
    | {"time_limit", "soft_time_limit"}
)
_FOLLOWERS = ("callbacks", "errbacks", "chain", "chord")
# The app whose `send_task` is under way, and the spans of time that its message holds as moments.
_sending: ContextVar[tuple[Any, dict[str, Any]] | None] = ContextVar("rewound_celery", default=None)


def task_arguments(app: Any, name: str, args: Any) -> list[Any]:
    return arguments(getattr(app._tasks.get(name), "run", None), args or ())


def signatures(app: Any, value: Any, *, whole: bool = False) -> Any:
    """`value` with its signatures' secrets marked. Unless `whole`, they keep only the options that are compared."""
    if type(value) is list:
        return [signatures(app, item, whole=whole) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: signatures(app, item, whole=whole) for key, item in value.items()}
    if value.keys() >= {"task", "args", "options", "subtask_type"}:
        value["args"] = task_arguments(app, value["task"], value["args"])
        value["options"] = {key: item for key, item in value["options"].items() if whole or key in _COMPARED}
    return value


def _watch_send(
    scope: Scope, app: Any, name: str, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any
) -> Watching:
    spans = given(eta=rest[0] if rest else options.get("countdown"), expires=options.get("expires"))
    token = _sending.set((app, spans))
    yield None
    _sending.reset(token)


def _publish(producer: Any, body: Any, *_: Any, **options: Any) -> Described | None:
    sending, headers = _sending.get(), options.get("headers") or {}
    message = body if isinstance(body, dict) else headers  # Protocol 1 has everything in its body.
    if sending is None or "task" not in message:
        return None
    app, spans = sending
    args, kwargs, embedded = (body["args"], body["kwargs"], body) if message is body else body
    content = [list(args), kwargs, given(**{name: embedded.get(name) for name in _FOLLOWERS})]
    if options.get("serializer") == "json":
        with suppress(TypeError, ValueError):  # The real call says so.
            content = json.loads(kombu.utils.json.dumps(content))
    args, kwargs, followers = signatures(app, content)
    exchange = options.get("exchange")
    request = {"task": message["task"], "args": task_arguments(app, message["task"], args), "kwargs": kwargs}
    request |= followers | given(
        id=chosen_id(message["id"]),
        queue=options.get("routing_key"),
        exchange=getattr(exchange, "name", exchange),
        countdown=spans.get("eta"),
        eta="eta" not in spans and message.get("eta"),
        expires=spans.get("expires") or message.get("expires"),
        priority=options.get("priority"),
        retries=message.get("retries"),
        time_limits=any(limits := message.get("timelimit") or ()) and list(limits),
    )
    return Described(PORT, "send", request, stub=lambda _: None, save=lambda _: None)


def _broadcast(
    control: Any, command: str, arguments: Any = None, destination: Any = None, *_: Any, **options: Any
) -> Described:
    request = {"command": command} | given(arguments=arguments, destination=destination)
    return Described(PORT, "control", request, stub=lambda _: [] if options.get("reply") else None)


def install() -> None:
    intercept(Celery, "send_task", _watch_send, WATCH)
    queue_port(Producer, "publish", _publish)
    queue_port(Control, "broadcast", _broadcast)
    bookkeeping(EventDispatcher, "publish")
    celery_results.install()
