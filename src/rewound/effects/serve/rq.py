"""Stands in for an RQ worker during a replay."""

from collections.abc import Callable
from typing import Any

from redis import Redis
from rq.job import Job

from rewound.effects.adapters.queues.rq import loaded_function, restore
from rewound.effects.reasons import EffectReason
from rewound.refusal import ReplayRefusedError


def start(app: Any) -> None:
    """RQ has no start-up but the import."""


def body(app: Any, given: dict[str, Any]) -> Callable[[], Any]:
    job = restore(Job(connection=Redis(db=given["db"])), given["job"])
    # RQ would import whatever the recording names.
    if job.instance is None and loaded_function(job.func_name) is None:
        raise ReplayRefusedError(
            EffectReason.ENTRY_POINT_MISSING,
            f"the app has not loaded the RQ job {job.func_name}; name a module that imports it, as in --app shop.jobs",
        )
    perform: Callable[[], Any] = job.perform
    return perform
