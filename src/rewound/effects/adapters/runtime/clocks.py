"""Taps on the clocks. Every way of asking for the time of day reads one source, so an edit may swap them."""

import ctypes
import datetime as dt
import gc
import sys
import time
from collections.abc import Callable
from typing import Any

from rewound.effects.adapters.runtime.taps import read, replace_function, warn_if_late
from rewound.effects.gateway import Process, current, scope_var, virtual_time
from rewound.effects.gateway.call_sites import app_file
from rewound.effects.gateway.tape import MONOTONIC, TIME

_time_ns = time.time_ns


def install() -> None:
    warn_if_late(time, dt, dt.datetime, dt.date)
    for name, in_seconds in (("time", True), ("time_ns", False)):
        replace_function(time, name, _wall_clock(getattr(time, name), in_seconds))
    for name in ("monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"):
        replace_function(time, name, _stopwatch(getattr(time, name), not name.endswith("_ns")))
    for name in ("gmtime", "localtime", "ctime"):
        replace_function(time, name, _defaulting_to_now(getattr(time, name)))
    replace_function(time, "strftime", _strftime(time.strftime, time.localtime.__wrapped__))  # type: ignore[attr-defined]
    _tap_datetime()


def _now_ns() -> int | None:
    """The time for the caller's caller, or None outside a run."""
    scope = current()
    return (
        None
        if scope is None
        else read(scope, TIME, _time_ns() + int(virtual_time.skipped() * 1e9), sys._getframe(2))
    )


def _wall_clock(live: Callable[[], Any], in_seconds: bool) -> Callable[[], Any]:
    def tap() -> Any:
        if scope_var.get(Process.ambient) is None or (now := _now_ns()) is None:
            return live()
        return now / 1e9 if in_seconds else now

    return tap


def _stopwatch(live: Callable[[], Any], in_seconds: bool) -> Callable[[], Any]:
    """Only the app's own measurements are taped. Event loops and libraries time out by a running clock."""

    def tap() -> Any:
        scope = scope_var.get(Process.ambient)
        if scope is None or scope.run.over:
            return live()
        now = round(live() * 1e9) if in_seconds else live()
        now += int(virtual_time.skipped() * 1e9)
        caller = sys._getframe(1)
        if app_file(caller.f_code.co_filename):
            now = read(scope, MONOTONIC, now, caller)
        return now / 1e9 if in_seconds else now

    return tap


def _defaulting_to_now(live: Callable[..., Any]) -> Callable[..., Any]:
    def tap(seconds: float | None = None, /) -> Any:
        if seconds is None and (now := _now_ns()) is not None:
            seconds = now // 10**9
        return live(seconds)

    return tap


def _strftime(live: Callable[..., str], localtime: Callable[[float], Any]) -> Callable[..., str]:
    def tap(layout: str, /, *moment: Any) -> str:
        if not moment and (now := _now_ns()) is not None:
            return live(layout, localtime(now // 10**9))
        return live(layout, *moment)

    return tap


def _tap_datetime() -> None:
    """`datetime` is a C type. Changing it in place keeps `isinstance`, and reaches names imported earlier."""
    live_now, live_utcnow, live_today = (
        vars(dt.datetime)["now"],
        vars(dt.datetime)["utcnow"],
        vars(dt.date)["today"],
    )

    def at(cls: Any, nanoseconds: int, tz: dt.tzinfo | None) -> Any:
        return cls.fromtimestamp(nanoseconds // 1000 / 1e6, tz)

    def now(cls: Any, tz: dt.tzinfo | None = None) -> Any:
        if scope_var.get(Process.ambient) is None or (moment := _now_ns()) is None:
            return live_now(cls, tz)
        return at(cls, moment, tz)

    def utcnow(cls: Any) -> Any:
        moment = _now_ns()
        return live_utcnow(cls) if moment is None else at(cls, moment, dt.UTC).replace(tzinfo=None)

    def today(cls: Any) -> Any:
        moment = _now_ns()
        return live_today(cls) if moment is None else cls.fromtimestamp(moment // 1000 / 1e6)

    taps: tuple[tuple[type, Callable[..., Any]], ...] = (
        (dt.datetime, now),
        (dt.datetime, utcnow),
        (dt.date, today),
    )
    for cls, tap in taps:
        tap.__qualname__, tap.__module__ = f"{cls.__name__}.{tap.__name__}", "datetime"
        (attributes,) = gc.get_referents(vars(cls))
        attributes[tap.__name__] = classmethod(tap)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
