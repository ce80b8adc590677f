"""What the taps on time and randomness share. They note real values for one invocation, and freeze nothing."""

import linecache
import logging
import re
import sys
import traceback
from collections.abc import Callable
from functools import lru_cache
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any

from rewound.effects.codec.type_names import module_name
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import tap
from rewound.effects.gateway.call_sites import app_file
from rewound.effects.gateway.tape import line_digest
from rewound.effects.patching import put
from rewound.effects.patching.look_alikes import Builtin

# These only pass a value on: the reading belongs to their caller.
_GO_BETWEENS = frozenset(
    {
        "random",
        "secrets",
        "uuid",
        "email.utils",
        "rewound.effects.adapters.runtime.randomness",
        "rewound.effects.gateway.boundary",
        "rewound.effects.gateway.spies",
    }
)
# These read for their own needs, and always get live values.
_LIVE = frozenset(
    {"logging", "threading", "asyncio", "tempfile", "concurrent", "multiprocessing", "selectors"}
)


def read(scope: Scope, source: str, live: Any, frame: FrameType) -> Any:
    """The value that the code in `frame` gets: `live` while recording, and the recorded one in a replay."""
    while frame.f_globals.get("__name__") in _GO_BETWEENS and frame.f_back:
        frame = frame.f_back
    caller = _caller(frame.f_globals.get("__name__"), frame.f_code.co_filename, frame.f_lineno)
    return live if caller is None else scope.run.read(scope, source, *caller, live)


@lru_cache(maxsize=4096)
def _caller(module: str | None, filename: str, line: int) -> tuple[str, str] | None:
    if (module or "").partition(".")[0] in _LIVE:
        return None
    return module_name(module or ""), line_digest(linecache.getline(filename, line or 0))


def replace_function(module: ModuleType, name: str, replacement: Callable[..., Any]) -> None:
    """Also replaces the copies that the app's modules have made with `from module import name`."""
    original = getattr(module, name)
    if type(original) is BuiltinFunctionType:
        replacement = Builtin(replacement, original)
        replacement.__module__ = (
            module.__name__
        )  # Pickle looks it up there, and `os.urandom` is from `posix`.
    put(module, name, replacement)
    for app_module, names in app_modules().items():
        for alias in [alias for alias, value in names.items() if value is original]:
            put(sys.modules[app_module], alias, replacement)


def tap_function(module: ModuleType, name: str, through: Callable[..., Any]) -> None:
    replace_function(module, name, tap(getattr(module, name), through))


@lru_cache(maxsize=1)
def app_modules() -> dict[str, dict[str, Any]]:
    """The app's modules that were loaded before the taps."""
    loaded = (
        (name, vars(module)) for name, module in sys.modules.copy().items() if type(module) is ModuleType
    )
    return {name: names for name, names in loaded if app_file(names.get("__file__") or "<none>")}


def warn_if_late(*clocks: object) -> None:
    """A module may have stored a clock's function, as in `default=datetime.utcnow`. No tap reaches that."""
    late = [
        module_name(name)
        for name, names in app_modules().items()
        if any(value is clock for value in names.values() for clock in clocks)
        and _stores_a_clock("".join(_lines_run(names)))
    ]
    if late:
        logging.getLogger("rewound").warning(
            "Recording began after %s stored a clock function, whose times will not replay. "
            "Start the Recorder, or import the middleware, before the app's own modules.",
            ", ".join(late[:5]),
        )


def _lines_run(module: dict[str, Any]) -> list[str]:
    lines = linecache.getlines(module["__file__"])
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_globals is module and frame.f_code.co_name == "<module>":
            return lines[:line]
    return lines


def _stores_a_clock(source: str) -> bool:
    return bool(
        re.search(r"[=(,]\s*[\w.]*\b(datetime\.(utc)?now|date\.today|time\.time(_ns)?)\s*[,)\n]", source)
    )
