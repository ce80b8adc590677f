"""asyncio carries the context by itself. This gives each task its own place in the spawn tree."""

import asyncio
import sys
from typing import Any

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Scope, scope_var, virtual_time
from rewound.effects.gateway.boundary import WATCH, Watching
from rewound.effects.patching import put


def install() -> None:
    intercept(asyncio.BaseEventLoop, "create_task", _create_task, WATCH)
    # The loop reads its clock at every turn, for every request, and has no use for the tap on it.
    put(asyncio.BaseEventLoop, "time", virtual_time.monotonic)


def install_uvloop() -> None:
    intercept(sys.modules["uvloop"].Loop, "create_task", _create_task, WATCH)


def _create_task(scope: Scope, /, *args: Any, context: object = None, **options: Any) -> Watching:
    # A context that the caller supplies may be shared between tasks, so it is left as it is.
    if scope_var.get(None) is not scope or context is not None:
        return
    child = scope.spawn()
    task, error = yield child
    if error is not None:
        child.end()
        return
    task.add_done_callback(child.end)
    if child.replaying:
        child.worker = task
