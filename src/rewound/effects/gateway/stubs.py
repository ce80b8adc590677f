"""A shadow run's answers: made from the request's digest, in the shape of the port's return annotation."""

import dataclasses
from collections import abc
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict
from uuid import UUID

_MAX_DEPTH = 6
_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
_SCALARS: dict[Any, Callable[[str, int], object]] = {
    NoneType: lambda digest, number: None,
    bool: lambda digest, number: number % 2 == 0,
    int: lambda digest, number: number,
    float: lambda digest, number: number / 100,
    Decimal: lambda digest, number: Decimal(number).scaleb(-2),
    str: lambda digest, number: f"stub-{digest[:12]}",
    bytes: lambda digest, number: f"stub-{digest[:12]}".encode(),
    UUID: lambda digest, number: UUID(digest[:32], version=4),
    datetime: lambda digest, number: _EPOCH + timedelta(seconds=number),
    date: lambda digest, number: (_EPOCH + timedelta(seconds=number)).date(),
    timedelta: lambda digest, number: timedelta(seconds=number),
}
_COLLECTIONS: dict[Any, Any] = {
    **dict.fromkeys((list, abc.Sequence, abc.Iterable, abc.Collection), list),
    **dict.fromkeys(
        (abc.Iterator, abc.Generator, abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator), list
    ),
    **{cls: cls for cls in (set, frozenset, tuple)},
}


def stub_for(function: Callable[..., Any], digest: str) -> object:
    annotation = getattr(function, "__annotations__", {}).get("return", Any)
    if isinstance(annotation, str):
        annotation = get_type_hints(function)["return"]
    return _shaped(annotation, digest, 0)


def _shaped(annotation: Any, digest: str, depth: int) -> object:
    def part(inner: Any, label: object) -> object:
        return _shaped(inner, sha256(f"{digest}{label}".encode()).hexdigest(), depth + 1)

    number = int(digest[:5], 16)
    cls: Any = get_origin(annotation) or annotation or NoneType
    args = get_args(annotation)
    if cls in _SCALARS:
        return _SCALARS[cls](digest, number)
    if cls in (Any, object):
        return _SCALARS[str](digest, number)
    if cls is Annotated or hasattr(cls, "__supertype__"):
        return _shaped(args[0] if args else cls.__supertype__, digest, depth)
    if cls is Literal:
        return args[number % len(args)]
    if cls in (Union, UnionType):
        if depth >= _MAX_DEPTH and NoneType in args:
            return None
        return part(next(arg for arg in args if arg is not NoneType), "")
    if cls is tuple and args and args[-1] is not ...:
        return tuple(part(arg, at) for at, arg in enumerate(args))
    if cls in _COLLECTIONS:
        return _COLLECTIONS[cls]([part(args[0] if args else Any, 0)] if depth < _MAX_DEPTH else [])
    if cls in (dict, abc.Mapping, abc.MutableMapping):
        key, value = args or (str, Any)
        return (
            {"stub" if key is str else part(key, "key"): part(value, "value")} if depth < _MAX_DEPTH else {}
        )
    if isinstance(cls, type) and issubclass(cls, Enum):
        return list(cls)[number % len(cls)]
    if hasattr(cls, "model_construct"):
        return cls.model_construct(**{name: part(f.annotation, name) for name, f in cls.model_fields.items()})
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls) if field.init]
    elif is_typeddict(cls):
        names = list(cls.__annotations__)
    elif not (names := list(getattr(cls, "__struct_fields__", None) or getattr(cls, "_fields", ()))):
        raise TypeError(f"no stub has the shape of {annotation!r}")
    hints = get_type_hints(cls)
    return cls(**{name: part(hints.get(name, Any), name) for name in names})
