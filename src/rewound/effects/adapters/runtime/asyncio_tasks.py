"""asyncio carries the context by itself. This gives each task its own place in the spawn tree."""

import asyncio
import sys
from contextvars import copy_context
from functools import wraps
from typing import Any

from rewound.effects.gateway import scope_var, virtual_time


def install() -> None:
    follow_tasks(asyncio.BaseEventLoop)
    # The loop reads its clock at every turn, for every request, and has no use for the tap on it.
    asyncio.BaseEventLoop.time = virtual_time.monotonic  # type: ignore[method-assign,assignment]


def install_uvloop() -> None:
    follow_tasks(sys.modules["uvloop"].Loop)


def follow_tasks(loop_class: Any) -> None:
    create_task = loop_class.create_task

    @wraps(create_task)
    def create_task_in_scope(loop: Any, coro: Any, **options: Any) -> Any:
        parent = scope_var.get(None)
        if parent is None and not options:
            return create_task(loop, coro)
        # A context that the caller supplies may be shared between tasks, so it is left as it is.
        if parent is None or parent.run.over or options.get("context") is not None:
            return create_task(loop, coro, **options)
        child, context = parent.spawn(), copy_context()
        context.run(scope_var.set, child)
        task = context.run(create_task, loop, coro, **options)
        task.add_done_callback(child.end)
        if child.replaying:
            child.worker = task
        return task

    loop_class.create_task = create_task_in_scope
