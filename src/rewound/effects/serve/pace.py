"""Gives concurrent calls their answers in the order in which they finished, each after the time that it took.

An answer waits only on the replay's clock, and only while something else can run. So code that no longer makes a
call, or makes it later, is never kept waiting for it.
"""

import sys
import threading
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from rewound.effects.gateway import Scope, virtual_time
from rewound.effects.recording import Call

_RACE_SECONDS = 0.005  # A call that was shorter, and during which nothing else happened, raced with nothing.
_GRACE_SECONDS = 0.02  # For a task that is still asleep, and whose call should finish first.


class _Collecting(threading.local):
    calls: list[Call] | None = None


_collecting = _Collecting()


class Pace:
    def __init__(self, calls: list[Call], unfinished: set[Scope]) -> None:
        self._calls, self._unfinished = calls, unfinished
        self._latest = 0  # The last recorded tick at which a call that has been answered ended.

    def wait(self, call: Call) -> None:
        """Returns when the call's turn has come. An event loop's thread is never blocked."""
        if _collecting.calls is not None:
            _collecting.calls.append(call)
        elif self._unfinished and self._races(call) and not running_loop():
            virtual_time.wait_for_turn(call.ended, self._delay(call), partial(self._answered, call))
        else:
            self._pass(call)

    def resolve(self, future: Any, work: Callable[[], object]) -> None:
        """Does `work` now, and gives an asyncio future its result when the turn of its last call has come."""
        calls: list[Call] = []
        outer, _collecting.calls = _collecting.calls, calls
        try:
            finish = partial(future.set_result, work())
        except Exception as error:
            finish = partial(future.set_exception, error)
        finally:
            _collecting.calls = outer
        loop = future.get_loop()
        if not (calls and (self._unfinished or getattr(loop, "_scheduled", True)) and self._races(calls[-1])):
            for call in calls:
                self._pass(call)
            finish()
            return

        def release() -> None:
            self._answered(calls[-1])
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(lambda: future.done() or finish())

        seconds = sum(call.seconds for call in calls[:-1]) + self._delay(calls[-1], calls[0])
        ticket = virtual_time.hold(calls[-1].ended, seconds, release, in_loop=hasattr(loop, "_selector"))
        future.add_done_callback(lambda _: virtual_time.withdraw(ticket))

    def _races(self, call: Call) -> bool:
        return call.seconds >= _RACE_SECONDS or call.ended - call.began > 1 or self._is_early(call.began)

    def _is_early(self, tick: int) -> bool:
        """Whether a call that had ended by `tick` is still to be answered."""
        before = bisect_left(self._ends, tick)
        return before > 0 and self._ends[before - 1] > self._latest

    @cached_property
    def _ends(self) -> list[int]:
        return sorted(call.ended for call in self._calls if not call.cancelled)

    def _delay(self, call: Call, first: Call | None = None) -> float:
        return call.seconds + _GRACE_SECONDS * self._is_early((first or call).began)

    def _pass(self, call: Call) -> None:
        virtual_time.skip(call.seconds)
        self._answered(call)

    def _answered(self, call: Call) -> None:
        self._latest = max(self._latest, call.ended)


def running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio and asyncio._get_running_loop()
