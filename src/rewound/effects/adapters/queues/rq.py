"""RQ: each enqueuing is a call, and so is each look at a job. No recording holds a job's pickle."""

import inspect
import sys
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from rq import Queue
from rq.job import Job
from rq.results import Result

from rewound.effects.adapters.intercepting import Described
from rewound.effects.adapters.queues.tasks import arguments, chosen_id, given, queue_port, uncovered_here
from rewound.effects.adapters.redis import Labelled
from rewound.effects.codec import encodable

PORT = "rq"
_CALL = ("_func_name", "_instance", "_args", "_kwargs")
# A description is the arguments' repr, which hides a secret's name.
_NOT_KEPT = frozenset({*_CALL, "_data", "description", "redis_server_version"})
_LIMITS = ("timeout", "ttl", "result_ttl", "failure_ttl")
_SENT = ("_id", "_status", "origin", "enqueued_at")
_UNSETTLED = dict.fromkeys(("at_front", "limits"))  # A job that has been sent may show others.
# A job's methods: whether each only reads, the attributes that it sets, and a shadow run's answer.
_METHODS: dict[str, tuple[bool, tuple[str, ...], object]] = {
    "get_status": (True, ("_status",), "queued"),
    "get_meta": (True, ("meta",), {}),
    "get_redis_server_version": (True, (), (7, 0, 0)),
    "set_status": (False, ("_status",), None),
    "cancel": (False, ("_status",), None),
    "delete": (False, (), None),
    "save": (False, (), None),
    "save_meta": (False, (), None),
}


def loaded_function(name: str) -> Any:
    """The function of this dotted name, if its module has been imported already."""
    parts = name.split(".")
    for at in range(len(parts) - 1, 0, -1):
        if module := sys.modules.get(".".join(parts[:at])):
            with suppress(AttributeError):
                return attrgetter(".".join(parts[at:]))(module)
    return None


def _call(name: str, instance: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    function = loaded_function(name) if instance is None else getattr(instance, name, None)
    return {"_func_name": name, "_instance": instance, "_args": arguments(function, args), "_kwargs": kwargs}


def _plain(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if encodable(value)}


def state_of(job: Any) -> dict[str, Any]:
    """A stored job as plain data, for `restore`."""
    state = _plain({name: value for name, value in vars(job).items() if name not in _NOT_KEPT})
    name, instance, args, kwargs = job.serializer.loads(job.data)
    state |= {"meta": job.meta} | _call(name, instance, args, kwargs)
    return state | {"_args": tuple(state["_args"])} if isinstance(args, tuple) else state


def restore(job: Any, state: dict[str, Any]) -> Any:
    vars(job).update(state)
    job.description = job.get_call_string()
    return job


def _request(job: Any, **more: Any) -> dict[str, Any]:
    name, instance, args, kwargs = _call(job.func_name, job.instance, job.args, job.kwargs).values()
    callbacks = {kind: getattr(job, f"_{kind}_callback_name") for kind in ("success", "failure", "stopped")}
    return {"task": name, "args": args, "kwargs": kwargs} | given(
        instance=instance,
        id=chosen_id(job._id),
        depends_on=job._dependency_ids,
        retries=job.retries_left,
        repeats=getattr(job, "repeats_left", None),
        callbacks=given(**callbacks),
        meta=job.meta,
        limits={name: limit for name in _LIMITS if (limit := getattr(job, name)) is not None},
        **more,
    )


def _fields(job: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(job, name) for name in names}


def _sent(job: Any, fields: dict[str, Any]) -> Any:
    vars(job).update(fields)
    return job


def _in_pipeline(pipeline: Any, call: Described, job: Any = None) -> Described:
    """RQ only adds commands to the app's pipeline. Its `execute` is a call of Redis, which names this one for each."""
    if pipeline is None:
        return call
    before = len(pipeline.command_stack)

    def label(result: Any) -> None:
        for place, entry in enumerate(pipeline.command_stack[before:], before):
            labelled = pipeline.command_stack[place] = Labelled(entry)
            labelled.label = ("RQ", call.operation, *(each.id for each in ([job] if job else result[:1])))

    def save(result: Any) -> object:
        label(result)
        added = len(pipeline.command_stack) - before
        return [call.save(result), added, pipeline.watching, pipeline.explicit_transaction]

    def load(answer: list[Any]) -> Any:
        saved, added, pipeline.watching, pipeline.explicit_transaction = answer
        pipeline.command_stack += [((), {})] * added
        label(result := call.load(saved))
        return result

    request: Any = call.request
    stub: Any = call.stub
    return call._replace(
        request=request | {"pipeline": True},
        stub=lambda digest: [stub(digest), 1, False, True],
        save=save,
        load=load,
    )


def _send(queue: Any, job: Any, pipeline: Any, **more: Any) -> Described | None:
    if not queue.is_async and "eta" not in more:
        return None  # The job runs here and now, and its own calls are the effects.
    request = _request(job, queue=queue.name, **more)
    save, load = partial(_fields, names=_SENT), partial(_sent, job)
    return _in_pipeline(
        pipeline, Described(PORT, "send", request, stub=lambda _: {}, save=save, load=load), job
    )


def _enqueue(
    queue: Any, job: Any, pipeline: Any = None, at_front: bool = False, **more: Any
) -> Described | None:
    return _send(queue, job, pipeline, at_front=at_front, **more)


def _schedule(queue: Any, job: Any, datetime: Any, pipeline: Any = None, **more: Any) -> Described | None:
    return _send(queue, job, pipeline, eta=datetime, at_front=job.enqueue_at_front, **more)


def _create(queue: Any, data: Any, **changes: Any) -> Any:
    options = data._asdict() | changes
    del options["at_front"]
    return queue.create_job(**options)


def _enqueue_many(queue: Any, job_datas: Any, pipeline: Any = None, group_id: Any = None) -> Described | None:
    if not queue.is_async:
        return None
    if iter(job_datas) is job_datas:
        uncovered_here("RQ's enqueue_many with an iterator")
        return None
    # With a description, RQ takes no repr of the arguments.
    jobs = [_request(_create(queue, data, description="-"), at_front=data.at_front) for data in job_datas]

    def save(sent: list[Any]) -> object:
        """RQ gives the jobs in another order, so each comes with its place among those asked for."""
        left: list[Any] = [job | _UNSETTLED for job in jobs]
        places = []
        for job in sent:
            places.append(left.index(_request(job) | _UNSETTLED))
            left[places[-1]] = None
        return [[place, _fields(job, _SENT)] for place, job in zip(places, sent, strict=True)]

    def load(sent: list[Any]) -> list[Any]:
        return [_sent(_create(queue, job_datas[place], group_id=group_id), fields) for place, fields in sent]

    call = Described(
        PORT,
        "send_many",
        {"queue": queue.name, "jobs": jobs} | given(group=chosen_id(group_id)),
        stub=lambda _: [[place, {}] for place in range(len(jobs))],
        save=save,
        load=load,
    )
    return _in_pipeline(pipeline, call)


def _method(
    name: str, signature: inspect.Signature, job: Any, /, *args: Any, **kwargs: Any
) -> Described | None:
    reads, sets, blank = _METHODS[name]
    options = dict(list(signature.bind(job, *args, **kwargs).arguments.items())[1:])
    if not options.pop("refresh", True):
        return None
    pipeline = options.pop("pipeline", None)
    request = {"id": job.id, **options} | ({"meta": job.meta} if name.startswith("save") else {})

    def load(answer: list[Any]) -> Any:
        vars(job).update(answer[1])
        return job.meta if name == "get_meta" else answer[0]

    call = Described(
        PORT, name, request, reads, lambda _: [blank, {}], lambda value: [value, _fields(job, sets)], load
    )
    return _in_pipeline(pipeline, call, job)


def _refresh(job: Any) -> Described:
    def load(state: dict[str, Any]) -> None:
        if state:
            restore(job, state)

    return Described(PORT, "fetch", {"id": job.id}, True, lambda _: {}, lambda _: state_of(job), load)


def _fetch_many(cls: Any, job_ids: Any, connection: Any, serializer: Any = None) -> Described | None:
    if iter(job_ids) is job_ids:
        return None
    ids = list(job_ids)

    def save(jobs: list[Any]) -> object:
        return [job and state_of(job) for job in jobs]

    def load(states: list[Any]) -> list[Any]:
        return [state and restore(cls(state["_id"], connection, serializer), state) for state in states]

    return Described(PORT, "fetch_many", {"ids": ids}, True, lambda _: [None] * len(ids), save, load)


def _results(name: str, job: Any, /, *args: Any, **kwargs: Any) -> Described:
    def save(found: Any) -> object:
        if isinstance(found, list):
            return list(map(save, found))
        return found and _plain(vars(found)) | {"return_value": found.return_value}

    def load(found: Any) -> Any:
        if isinstance(found, list):
            return list(map(load, found))
        return found and _sent(Result(job.id, found["type"], job.connection), found)

    return Described(
        PORT, name, {"id": job.id}, True, lambda _: [] if name == "results" else None, save, load
    )


def install() -> None:
    for name in ("enqueue_job", "_enqueue_job"):  # A registry requeues by the second.
        queue_port(Queue, name, _enqueue)
    queue_port(Queue, "schedule_job", _schedule)
    queue_port(Queue, "enqueue_many", _enqueue_many)
    queue_port(Job, "refresh", _refresh)
    queue_port(Job, "fetch_many", _fetch_many)
    queue_port(Job, "restore", lambda *_: uncovered_here("reading several RQ jobs at once"))
    for name in ("latest_result", "results"):
        queue_port(Job, name, partial(_results, name))
    for name in _METHODS.keys() & vars(Job).keys():
        queue_port(Job, name, partial(_method, name, inspect.signature(getattr(Job, name))))
