"""A call's manner: how it is made, as against what it asks. Its timeout, its key, its object or its database's folder.

A manner is a few facts by name. They do not choose the call's answer, and a replay compares them afterwards, since
some may rightly differ from one machine to the next. A fact is plain JSON, or one of those made here.
"""

import os
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from rewound.effects.gateway.call_sites import app_file
from rewound.effects.recording import MANNER, WRAPPED_REQUEST
from rewound.effects.secrets import settings

Fact = Any
Facts = dict[str, Fact]
UNKNOWN: Fact = {"from": []}
_TEMPORARY_NAME = re.compile(r"(?<=tmp)[a-z0-9_]{8}\b")


def manner(describe: Callable[..., Facts], *given: Any) -> str:
    """The facts as JSON. `given` must be hashable: the text is kept for as long as the environment stays the same."""
    return _written(describe, given, hash(tuple(os.environ._data.values())))  # type: ignore[attr-defined]


@lru_cache(maxsize=1024)
def _written(describe: Callable[..., Facts], given: tuple[Any, ...], environment: int) -> str:
    return written(describe(*given))


def written(facts: Facts) -> str:
    return msgspec.json.encode(facts).decode() if facts else ""


def in_manner(request: object, text: str) -> object:
    """What to record or serve in place of `request`."""
    return {MANNER: text, WRAPPED_REQUEST: request} if text else request


def default(value: object) -> Fact:
    """What a library or a machine chose, and not the app."""
    return {"default": value}


def setting(value: object) -> Fact:
    """A text, with each variable or setting that it begins with, and what follows that."""
    text = _text(value)
    return {"is": text, "from": settings.sources_of(text)}


def key(value: object) -> Fact:
    """A secret. The recording gets only where it came from."""
    text = _text(value) or "None"
    return {"key": text, "from": [source for source in settings.sources_of(text) if not source[1]]}


def place(path: Any) -> Fact:
    """A path, as seen from the app's folders (`.`), the user's (`~`), the topmost one, and the variables."""
    whole = os.path.abspath(os.fsdecode(path))
    own = [os.path.abspath(entry) for entry in sys.path if type(entry) is str and app_file(entry + os.sep)]
    roots = [(".", folder) for folder in (os.getcwd(), *own)] + [("~", os.path.expanduser("~"))]
    roots.append((top := os.sep.join(whole.split(os.sep)[:2]), top))
    views = [
        (name, whole[len(folder) :])
        for name, folder in roots
        if folder != os.sep and (whole + os.sep).startswith(folder + os.sep)
    ]
    views += [*settings.sources_of(whole), ("..", os.path.relpath(whole))]
    views = [(name, _TEMPORARY_NAME.sub("*", _text(rest))) for name, rest in dict.fromkeys(views)]
    return {"is": _text(whole), "from": views}


def _text(value: object) -> str:
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.decode("latin-1")
    return str(value).encode(errors="backslashreplace").decode()
