"""Records the jobs that an RQ worker runs."""

import inspect
import os
from typing import Any

from rq import Worker
from rq.job import Job

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.adapters.queues.rq import state_of
from rewound.effects.gateway import Process, Scope
from rewound.effects.gateway.boundary import Watching
from rewound.effects.record.recorder import Recorder, switched_off
from rewound.effects.record.workers import TaskRecorder

__all__ = ["record_jobs"]


def record_jobs(folder: str | os.PathLike[str], sample: float = 1.0, **limits: int) -> Recorder:
    """Records each sampled job that this process's workers run in `folder`. The other options are a `Recorder`'s."""
    recorder = TaskRecorder("rq", folder, sample, **limits)
    if not (Process.replaying or switched_off()):
        jobs = _Jobs(recorder)
        for name, watch in (("work", recorder.worker_started), ("fork_work_horse", jobs.forking)):
            intercept(_defining(name), name, watch, always=True)
        intercept(_defining("perform_job"), "perform_job", jobs.working, always=True)
        intercept(Job, "perform", jobs.performing, always=True)
    return recorder


def _defining(method: str) -> type:
    """The class from which every kind of worker has the method."""
    return next(cls for cls in inspect.getmro(Worker) if method in vars(cls))


class _Jobs:
    def __init__(self, recorder: TaskRecorder) -> None:
        self._recorder = recorder
        self._horse: int | None = None  # What the worker decided about the job of the horse that it forks.

    def _sampled(self, job: Any) -> int:
        # Its description gives the function without unpickling anything.
        return self._recorder.sampled((job.description or "").partition("(")[0], "")

    def forking(self, scope: Scope | None, worker: Any, job: Any, *_: Any) -> Watching:
        """A horse is a new process, whose first invocation would always be sampled."""
        self._horse = self._sampled(job)
        yield None
        self._horse = None

    def working(self, scope: Scope | None, *args: Any, **kwargs: Any) -> Watching:
        yield None
        if self._horse:  # It ends by `os._exit`.
            self._recorder.stop()

    def performing(self, scope: Scope | None, job: Any) -> Watching | None:
        if scope is not None:  # A job that another runs on the spot is part of that one.
            return None

        def given() -> object:
            settings = job.connection.connection_pool.connection_kwargs
            return {"job": state_of(job), "db": int(settings.get("db") or 0)}

        number = self._sampled(job) if self._horse is None else self._horse
        return self._recorder.watch(number, job.func_name, given, lambda result: (result, None))
