"""The event loop of a harness's process. Start-up and every invocation share it, as they do in a server."""

import asyncio
import selectors
from collections.abc import Awaitable
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_BACKGROUND_SECONDS = 60  # On the jumping clock.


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
    return loop().run_until_complete(asyncio.Task(main(), loop=loop()))


def finish(workers: list[Any]) -> None:
    """Lets tasks that the body left behind do their work."""
    pending = [task for task in workers if isinstance(task, asyncio.Task) and task.get_loop() is loop()]
    run(asyncio.wait(pending, timeout=_BACKGROUND_SECONDS) if pending else asyncio.sleep(0))


def drop_timers() -> None:
    """Periodic work that began at start-up belongs to no invocation, and must not wake during one."""
    loop()._scheduled.clear()  # type: ignore[attr-defined]
