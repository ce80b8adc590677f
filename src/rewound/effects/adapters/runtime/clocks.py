"""Taps on the clocks. Every way of asking for the time of day reads one source, so an edit may swap them."""

import datetime as dt
import sys
import time
from functools import partial
from importlib.util import module_from_spec
from types import FrameType
from typing import Any

from rewound.effects.adapters.runtime.taps import read, tap_function, warn_if_late
from rewound.effects.gateway import Scope, virtual_time
from rewound.effects.gateway.boundary import tap
from rewound.effects.gateway.call_sites import app_file
from rewound.effects.gateway.tape import MONOTONIC, TIME
from rewound.effects.patching import Function, all_or_nothing, put, set_aside, wrap
from rewound.effects.patching.look_alikes import BuiltinClassMethod

_time_ns, _localtime, _strftime, _asctime = time.time_ns, time.localtime, time.strftime, time.asctime
_from_timestamp = vars(dt.datetime)["fromtimestamp"]
_patches: list[Any] = []


def install() -> None:
    warn_if_late(time, dt, dt.datetime, dt.date)
    with all_or_nothing() as patches:
        tap_function(time, "time", lambda scope, caller, _: _now_ns(scope, caller) / 1e9)
        tap_function(time, "time_ns", lambda scope, caller, _: _now_ns(scope, caller))
        for name in ("monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"):
            tap_function(time, name, _stopwatch)
        for name in ("process_time", "thread_time", "clock_gettime"):
            for spelling in (name, f"{name}_ns") if hasattr(time, name) else ():
                tap_function(time, spelling, partial(_other_clock, spelling))
        tap_function(time, "asctime", _spelled_out)
        for name in ("gmtime", "localtime", "ctime"):
            tap_function(time, name, partial(_defaulting_to_now, getattr(time, name)))
        tap_function(time, "strftime", _formatted)
        for cls, name, through in (
            (dt.datetime, "now", _now),
            (dt.datetime, "utcnow", _utcnow),
            (dt.date, "today", _today),
        ):
            live = vars(cls)[name]
            put(cls, name, BuiltinClassMethod(tap(live, through), live))
    _patches.extend(patches)


def install_time_machine() -> None:
    """time-machine rewrites the C functions that it finds under the clocks' names, so it must find the real ones."""

    def without_taps(live: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with set_aside(_patches):
                return live(*args, **kwargs)

        return call

    extension: Any = sys.modules["_time_machine"]
    if getattr(
        spec := extension.__spec__, "_initializing", False
    ):  # It has just looked them up, and must again.
        with set_aside(_patches):
            spec.loader.exec_module(again := module_from_spec(spec))
        for name, function in vars(again).items():
            if callable(function):
                put(extension, name, function)
    for name in [name for name in vars(extension) if "patch" in name]:
        wrap(extension, name, without_taps)


def _now_ns(scope: Scope, caller: FrameType) -> int:
    now: int = read(scope, TIME, _time_ns() + int(virtual_time.skipped() * 1e9), caller)
    return now


def _stopwatch(scope: Scope, caller: FrameType, live: float) -> float:
    """A library that reads more often than it did is waiting for something, and gets a running clock."""
    in_seconds = type(live) is float
    now = round(live * 1e9) if in_seconds else live
    if scope.replaying:
        now = round(virtual_time.loop_time() * 1e9)
    source = MONOTONIC if app_file(caller.f_code.co_filename) else "library-monotonic"
    taped: int = read(scope, source, now, caller)
    return taped / 1e9 if in_seconds else taped


def _other_clock(name: str, scope: Scope, caller: FrameType, live: float, *which: int) -> Any:
    return read(scope, "-".join([name, *map(str, which)]), live, caller)


def _spelled_out(scope: Scope, caller: FrameType, live: str, *moment: Any) -> str:
    return live if moment else _asctime(_localtime(_now_ns(scope, caller) // 10**9))


def _defaulting_to_now(
    convert: Function, scope: Scope, caller: FrameType, live: Any, seconds: Any = None
) -> Any:
    return convert(_now_ns(scope, caller) // 10**9) if seconds is None else live


def _formatted(scope: Scope, caller: FrameType, live: str, layout: str, *moment: Any) -> str:
    return live if moment else _strftime(layout, _localtime(_now_ns(scope, caller) // 10**9))


def _now(scope: Scope, caller: FrameType, live: Any, cls: type, tz: dt.tzinfo | None = None) -> Any:
    return _from_timestamp(cls, _now_ns(scope, caller) // 1000 / 1e6, tz)


def _utcnow(scope: Scope, caller: FrameType, live: Any, cls: type) -> Any:
    return _now(scope, caller, live, cls, dt.UTC).replace(tzinfo=None)


def _today(scope: Scope, caller: FrameType, live: Any, cls: Any) -> Any:
    return cls.fromtimestamp(_now_ns(scope, caller) // 1000 / 1e6)
