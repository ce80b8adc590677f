"""The event loop of a harness's process. Start-up and every invocation share it, as they do in a server."""

import asyncio
import inspect
import selectors
from collections.abc import Awaitable, Callable
from functools import cache
from itertools import count
from typing import Any, TypeVar

from rewound.effects.gateway.call_sites import app_file

T = TypeVar("T")
# Work that never ends, such as a heartbeat, is dropped once it has had both. The clock jumps over the seconds.
_BACKGROUND_SECONDS, _BACKGROUND_WAKINGS = 60, 100


@cache
def loop() -> asyncio.AbstractEventLoop:
    # poll() keeps no state in the kernel, which forked children would share.
    created = asyncio.SelectorEventLoop(selectors.PollSelector())
    asyncio.set_event_loop(created)
    return created


def run(work: Awaitable[T]) -> T:
    async def main() -> T:
        return await work

    # Not through create_task: the body is the run's root task, and no child of it.
    task = asyncio.Task(main(), loop=loop())
    try:
        return loop().run_until_complete(task)
    finally:
        task._log_destroy_pending = False  # type: ignore[attr-defined]  # A refusal may leave it waiting.


def has_work() -> bool:
    return bool(loop()._ready)  # type: ignore[attr-defined]


def finish(workers: Callable[[], list[Any]]) -> None:
    """Lets the tasks and timers that the body left behind do their work, and those that they start in turn."""
    deadline = loop().time() + _BACKGROUND_SECONDS
    for wakings in count():
        if has_work():
            run(asyncio.sleep(0))
        tasks = [task for task in workers() if isinstance(task, asyncio.Task) and task.get_loop() is loop()]
        timers = [timer for timer in _timers() if not timer.cancelled() and (tasks or _is_the_apps(timer))]
        now = loop().time()
        if not (tasks or timers or (has_work() and wakings < _BACKGROUND_WAKINGS)) or (
            now >= deadline and (not timers or wakings >= _BACKGROUND_WAKINGS)
        ):
            return
        seconds = min((timer.when() for timer in timers), default=deadline) - now
        if has_work() and wakings < _BACKGROUND_WAKINGS:
            continue  # A worker may be about to finish its item.
        if tasks:
            run(asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED))
        elif timers:
            run(asyncio.sleep(seconds))


def _timers() -> list[asyncio.TimerHandle]:
    return loop()._scheduled  # type: ignore[attr-defined,no-any-return]


def _is_the_apps(timer: Any) -> bool:
    """Libraries leave timers behind to close idle connections."""
    callback = inspect.unwrap(getattr(timer._callback, "func", timer._callback))
    code = getattr(callback, "__code__", None)
    return bool(code and app_file(code.co_filename)) or any(map(inspect.iscoroutine, timer._args))


def drop_timers() -> None:
    """Periodic work that began at start-up or in an earlier invocation must not wake during this one."""
    _timers().clear()
