"""A harness does not wait out sleeps: when no thread is working, the monotonic clock jumps to the next timer.

Zeroing sleeps instead would lose timeouts and spin heartbeats. Every timed wait goes through `_wait`, so that the
earliest of them fires first, as it did in production.
"""

import _thread
import os
import queue
import selectors
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, TypeVar

from rewound.effects.patching import put

T = TypeVar("T")
live_monotonic, _live_sleep = time.monotonic, time.sleep
_SLICE_SECONDS, _LONGEST_SLICE_SECONDS = 0.0005, 0.05
_CALM_LOOKS = 2
_BLOCKED_IN = {"wait", "join", "_wait_for_tstate_lock", "select", "_worker"}
_skipped = 0.0
_deadlines: dict[int, float] = {}
_installed = False


def skipped() -> float:
    """Seconds jumped over so far."""
    return _skipped


def skip(seconds: float) -> None:
    """Moves the clock on, as between two invocations."""
    global _skipped
    _skipped += seconds


def monotonic(loop: object = None) -> float:
    """It is also an event loop's `time` method."""
    return live_monotonic() + _skipped


def sleep(seconds: float) -> None:
    if _installed and seconds > 0:
        _wait(_live_sleep, seconds)
    else:
        _live_sleep(seconds)


def idle(seconds: float) -> None:
    """Really waits, without holding the clock back for other threads."""
    _live_sleep(seconds)


def _blocked(attempt: Callable[[float], T], seconds: float) -> T:
    return attempt(seconds)


def _wait(attempt: Callable[[float], T], seconds: float) -> T:
    """`attempt` really blocks for as long as it is told to, and returns something true if the wait is over."""
    global _skipped
    me = _thread.get_ident()
    deadline = _deadlines[me] = monotonic() + seconds
    calm, pause = 0, _SLICE_SECONDS
    try:
        while True:
            left = deadline - monotonic()
            alone = len(sys._current_frames()) == 1
            pause = _SLICE_SECONDS if calm else min(pause * 1.2, _LONGEST_SLICE_SECONDS)
            result = _blocked(attempt, 0 if alone else max(0, min(left, pause)))
            if result or left <= 0:
                return result
            # Another thread may have ended this wait just before it fell idle, so one more attempt comes first.
            if alone or calm == _CALM_LOOKS:
                _skipped += max(0, min(_deadlines.values()) - monotonic())
                calm = 0
            else:
                calm = calm + 1 if deadline <= min(_deadlines.values()) and _others_are_idle() else 0
    finally:
        _deadlines.pop(me, None)


def is_idle(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_filename == __file__:
        return code.co_name != "_wait" or frame.f_locals.get("left", 0) > 0
    return code.co_name in _BLOCKED_IN and code.co_filename.startswith(os.path.dirname(os.__file__))


def waits_for_a_timer(thread_id: int) -> bool:
    return thread_id in _deadlines


def _others_are_idle() -> bool:
    me = _thread.get_ident()
    # A thread that has just been woken still shows its waiting frame. Only the kernel knows better.
    with suppress(OSError):
        for task in os.listdir("/proc/self/task"):
            if int(task) != _thread.get_native_id():
                with open(f"/proc/self/task/{task}/stat", "rb") as stat:
                    if stat.read().rpartition(b") ")[2][:1] == b"R":
                        return False
    return all(is_idle(frame) for ident, frame in sys._current_frames().items() if ident != me)


class _Waiter:
    """The lock on which a `Condition` waits, and so every event, queue and future."""

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if blocking and timeout > 0:
            return _wait(lambda seconds: self._lock.acquire(True, seconds), timeout)
        return self._lock.acquire(blocking, timeout)

    def __enter__(self) -> bool:
        return self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lock, name)


def _jumping_select(select: Callable[..., Any]) -> Callable[..., Any]:
    def jumping(selector: Any, timeout: float | None = None) -> Any:
        if not timeout or timeout < 0:
            return select(selector, timeout)
        return _wait(lambda seconds: select(selector, seconds), timeout)

    return jumping


def install() -> None:
    """For a harness's own process only."""
    global _installed
    _deadlines.clear()
    if _installed:
        return
    _installed = True
    join = threading.Thread.join

    def jumping_join(thread: threading.Thread, timeout: float | None = None) -> None:
        def ended(seconds: float) -> bool:
            join(thread, seconds)
            return not thread.is_alive()

        _wait(ended, timeout) if timeout else join(thread, timeout)

    patches: list[tuple[object, str, object]] = [
        (threading, "_time", monotonic),
        (threading, "_allocate_lock", _Waiter),
        (threading.Thread, "join", jumping_join),
        (queue, "time", monotonic),
        *(
            (cls, "select", _jumping_select(cls.select))
            for cls in {selectors.DefaultSelector, selectors.PollSelector}
        ),
    ]
    for owner, name, replacement in patches:
        put(owner, name, replacement)
