"""Clocks. An instant is a number of milliseconds since the Unix epoch."""

import time
from typing import Protocol


class Clock(Protocol):
    def now(self) -> float: ...


class SystemClock:
    """The wall clock, in whole milliseconds."""

    def now(self) -> float:
        return time.time_ns() // 1_000_000


class ManualClock:
    """A clock that moves only when told to, backwards included."""

    __slots__ = ("_now",)

    def __init__(self, now: float = 0) -> None:
        self._now = now

    def now(self) -> float:
        return self._now

    def set(self, now: float) -> None:
        self._now = now

    def advance(self, ms: float) -> None:
        self._now += ms

    def __repr__(self) -> str:
        return f"ManualClock({self._now!r})"
