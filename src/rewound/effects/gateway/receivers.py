"""What tells one object of a port's class from another: the attributes that its constructor was given."""

import dis
import re
import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from types import FunctionType
from typing import Any

from rewound.effects.codec.objects import attributes_of
from rewound.effects.gateway import manners
from rewound.effects.gateway.call_sites import app_file
from rewound.effects.secret_names import is_secret_name
from rewound.effects.secrets.rules import is_uuid, looks_random

_CONSTRUCTORS = ("__init__", "__post_init__")
_SIMPLE = frozenset({str, bytes, int, float, bool})
_MAY_BE_SECRET = re.compile(r"(?i)key|cred|auth|pass|secret|token|salt|pepper|seed|pin$")
_SETS_UP = re.compile(
    r"(?i)(?:^|_)(?:url|host|endpoint|env|environment|mode|region|tenant|account|sandbox|api_key)$"
)
_MAX_DEPTH, _MAX_ITEMS, _MAX_LENGTH = 2, 50, 4096


def receiver_manner(client: object, name: str) -> str:
    given = tuple(_attributes(client, name, 1))
    return manners.manner(_facts, *given) if given else ""


def _attributes(client: Any, path: str, depth: int) -> Iterator[tuple[str, type, Any]]:
    """A number's type is there for the cache, to which 1 is True."""
    for name, value in _parts(client, depth):
        if (cls := type(value)) in _SIMPLE:
            if cls not in (str, bytes) or len(value) <= _MAX_LENGTH:
                yield f"{path}.{name}", cls, value
        elif issubclass(cls, Enum | PurePath):
            yield f"{path}.{name}", cls, value
        elif depth < _MAX_DEPTH and value is not None:
            yield from _attributes(value, f"{path}.{name}", depth + 1)


def _parts(value: Any, depth: int) -> Iterable[tuple[str, Any]]:
    cls: Any = type(value)
    own = getattr(value, "__dict__", None) if cls.__dictoffset__ else None
    if cls is dict:  # Only what looks like settings: it may be a cache, or a fake's data.
        return [
            (key, value[key]) for key in list(value)[:_MAX_ITEMS] if type(key) is str and _SETS_UP.search(key)
        ]
    if depth > 1 and not _is_the_apps(cls):  # Of a library's client, only where it goes.
        return [("base_url", str(own[name])) for name in ("base_url", "_base_url") if own and own.get(name)]
    fixed, changed = _names(cls)
    found = dict(own) if own else attributes_of(value)
    return [
        (name, item)
        for name, item in found.items()
        if name in fixed or (name not in changed and type(item) is str and _SETS_UP.search(name))
    ]


def _facts(*given: tuple[str, type, Any]) -> manners.Facts:
    return {path: _fact(path.rpartition(".")[2], value) for path, _, value in given}


def _fact(name: str, value: object) -> manners.Fact:
    if isinstance(value, PurePath) or (type(value) is str and re.match(r"/\w+/", value)):
        return manners.place(value)
    if type(value) is bytes or (
        type(value) is str
        and (is_secret_name(name) or _MAY_BE_SECRET.search(name) or looks_random(value) or is_uuid(value))
    ):
        return manners.key(value)
    return manners.setting(value.name if isinstance(value, Enum) else value)


@lru_cache(maxsize=512)
def _is_the_apps(cls: Any) -> bool:
    return bool(app_file(getattr(sys.modules.get(cls.__module__), "__file__", None) or "<none>"))


@lru_cache(maxsize=512)
def _names(cls: Any) -> tuple[set[str], set[str]]:
    """The attributes that only a constructor sets, from its arguments, and those that another method sets."""
    given = {
        name
        for fields in ("__dataclass_fields__", "__pydantic_fields__")
        for name in getattr(cls, fields, ())
    }
    changed: set[str] = set()
    for base in cls.__mro__:
        for method, found in list(vars(base).items()):
            function = getattr(found, "fget", found)
            while type(inner := getattr(function, "__wrapped__", None)) is FunctionType:
                function = inner
            if type(function) is FunctionType:
                stores = list(_stores(function.__code__))
                if method in _CONSTRUCTORS:
                    given |= {name for name, from_arguments in stores if from_arguments}
                else:
                    changed |= {name for name, _ in stores}
            if isinstance(found, property):
                changed.add(method)
    return given - changed, changed


def _stores(code: Any) -> Iterator[tuple[str, bool]]:
    """Each attribute that the code sets, and whether that statement reads an argument or a local name."""
    arguments = set(code.co_varnames[1:])
    reads, stored_at = False, None
    for step in dis.get_instructions(code):
        line = step.positions and step.positions.lineno
        if stored_at not in (None, line):
            reads, stored_at = False, None
        if step.opname == "STORE_ATTR":
            yield step.argval, reads
            stored_at = line
        elif step.opname == "POP_TOP":
            reads = False
        elif step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            reads |= not arguments.isdisjoint(step.argval if type(step.argval) is tuple else [step.argval])
    for inner in code.co_consts:
        if type(inner) is type(code):
            yield from _stores(inner)
