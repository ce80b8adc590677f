"""A recording that holds values after a driver's converters also says which converters those were.

They do not run again, so a replay whose connection has another for a type that it meets is refused.
"""

import inspect
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType
from typing import Any

from rewound.effects.gateway import Scope, unrecorded
from rewound.effects.gateway.call_sites import app_file
from rewound.effects.reasons import EffectReason
from rewound.effects.recording import digest

# A fingerprint for each type that has a converter. None if they were set before recording began.
Converters = Mapping[str, str] | None
_NOTE = "sql_converters"
_LAYOUT = re.compile(r"#.*|[\s,'\"()]")


def fingerprint(converter: Any) -> str:
    """The app's function goes by its source. A library's goes by its package, which an upgrade leaves alone."""
    if isinstance(converter, list | tuple):
        return " ".join(map(fingerprint, converter))
    if isinstance(converter, partial):
        return fingerprint(converter.func)
    if (code := getattr(converter, "__code__", None)) is None:
        return str(getattr(converter, "__qualname__", type(converter).__qualname__))
    return _of_source(code) if app_file(code.co_filename) else str(converter.__module__).partition(".")[0]


@lru_cache(maxsize=256)
def _of_source(code: CodeType) -> str:
    with suppress(OSError), unrecorded():
        return digest(_LAYOUT.sub("", inspect.getsource(code)))[:12]
    return code.co_name


def note(scope: Scope, converters: Converters) -> None:
    noted = scope.run.notes.setdefault(_NOTE, [])
    if converters not in noted:
        noted.append(converters)


def check(scope: Scope, converters: Converters, types: Iterable[str]) -> None:
    """In a replay. `types` is read only if the converters have changed."""
    noted = scope.notes.get(_NOTE)
    if not noted or converters is None or converters in noted or None in noted or scope.housekeeping:
        return
    for name in types:
        if all(each.get(name) != converters.get(name) for each in noted):
            scope.run.refuse(
                EffectReason.RECORDING_INCOMPLETE,
                f"the connection's converter for the type {name} has changed, and the recording holds "
                "values as the old one gave them; record again",
            )
