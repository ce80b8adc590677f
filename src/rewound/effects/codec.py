"""Values to JSON trees and back, with their types.

What JSON cannot say is an object whose first key begins with `$`. Bytes are kept as text, so that they stay
readable and redaction reaches into them. Decoding builds only the kinds listed here, from classes already loaded.
"""

import dataclasses
import math
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

from rewound.effects.loaded_types import find_type, type_name
from rewound.effects.reasons import EffectReason
from rewound.refusal import ReplayRefusedError

Tree = Any
canonical: Callable[[Tree], bytes] = msgspec.json.Encoder(order="sorted").encode


class UnencodableError(Exception):
    """The value is of no kind that a recording can hold."""


class Secret:
    """Marks a value as secret where no name says so, such as a cell of a row. It decodes to the bare value."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value


def encode(value: object) -> Tree:
    """A snapshot: later changes to the value do not reach the tree."""
    try:
        return _encode(value)
    except RecursionError:
        raise UnencodableError("a value that contains itself or is nested too deeply") from None


def decode(tree: Tree) -> Any:
    try:
        return _decode(tree)
    except ReplayRefusedError:
        raise
    except Exception as error:
        raise ReplayRefusedError(
            EffectReason.RECORDING_MALFORMED,
            f"a recorded value cannot be rebuilt ({type(error).__name__}: {error}); record again",
        ) from None


def register(cls: type, tag: str, save: Callable[[Any], object], load: Callable[[Any], object]) -> None:
    """Adds a kind. `save` turns an instance of exactly `cls` into any encodable value, and `load` turns it back."""
    key = f"${tag}"
    _ENCODERS[cls] = lambda value: {key: _encode(save(value))}
    _DECODERS[key] = lambda node: load(_decode(node[key]))


_AS_IS = frozenset({int, bool, type(None)})
_NESTED = frozenset({list, dict})
_LONG = 16


def _encode(value: Any) -> Tree:
    cls = type(value)
    if cls in _AS_IS or (cls is str and value.isascii()):
        return value
    return (_ENCODERS.get(cls) or _encoder_for(cls))(value)


def _decode(node: Tree) -> Any:
    if type(node) is list:
        if len(node) > _LONG and _NESTED.isdisjoint(map(type, node)):
            return node.copy()
        return [_decode(item) if type(item) in _NESTED else item for item in node]
    if type(node) is not dict:
        return node
    for key in node:
        if key[:1] == "$":
            return _DECODERS[key](node)
    return {key: _decode(item) if type(item) in _NESTED else item for key, item in node.items()}


def _items(values: Any) -> list[Tree]:
    return [value if type(value) in _AS_IS else _encode(value) for value in values]


def _text(value: str) -> Tree:
    try:
        value.encode()
    except UnicodeEncodeError:
        return {"$surrogates": value.encode("utf-8", "surrogatepass").decode("latin-1")}
    return value


def _bytes(value: bytes) -> Tree:
    try:
        return {"$bytes": value.decode()}
    except UnicodeDecodeError:
        return {"$binary": value.decode("latin-1")}


def _mapping(value: Any) -> Tree:
    tree = {}
    for key, item in value.items():
        if type(key) is not str or key[:1] == "$" or not (key.isascii() or _text(key) is key):
            return {"$map": [[_encode(key), _encode(item)] for key, item in value.items()]}
        cls = type(item)
        tree[key] = item if cls in _AS_IS or (cls is str and item.isascii()) else _encode(item)
    return tree


def _datetime(value: datetime) -> Tree:
    zone = getattr(value.tzinfo, "key", None)
    return {"$datetime": value.isoformat() + (f"[{zone}]" if zone else "")}


def _load_datetime(node: Tree) -> datetime:
    text, _, zone = node["$datetime"].partition("[")
    value = datetime.fromisoformat(text)
    if zone:
        from zoneinfo import ZoneInfo

        return value.astimezone(ZoneInfo(zone[:-1]))
    return value


def _is_pydantic(cls: type, base: str = "BaseModel", module: str = "pydantic.main") -> bool:
    return module in sys.modules and issubclass(cls, getattr(sys.modules[module], base))


def _field_names(cls: type) -> tuple[str, ...] | None:
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if issubclass(cls, msgspec.Struct):
        return cls.__struct_fields__
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None


def _encoder_for(cls: type) -> Callable[[Any], Tree]:
    name = type_name(cls)
    encoder: Callable[[Any], Tree]
    if issubclass(cls, Enum):
        encoder = lambda value: {"$enum": name, "value": _encode(value.value)}  # noqa: E731
    elif issubclass(cls, BaseException):
        encoder = _error
    elif (names := _field_names(cls)) is not None:
        encoder = lambda value: {"$object": name, "fields": _fields(value, names)}  # noqa: E731
    elif _is_pydantic(cls):
        encoder = _model
    elif _is_pydantic(cls, "_SecretBase", "pydantic.types"):
        encoder = lambda value: {"$object": name, "secret": _encode(value.get_secret_value())}  # noqa: E731
    else:
        raise UnencodableError(f"a value of type {name.replace(':', '.')}")
    _ENCODERS[cls] = encoder
    return encoder


def _fields(value: object, names: tuple[str, ...]) -> Tree:
    return {name: _encode(getattr(value, name)) for name in names if hasattr(value, name)}


def _model(value: Any) -> Tree:
    fields = dict(value)
    tree = {"$object": type_name(type(value)), "fields": _mapping(fields)}
    if unset := sorted(fields.keys() - value.model_fields_set):
        tree["unset"] = unset
    return tree


def _load_object(node: Tree) -> object:
    cls: Any = find_type(node["$object"])
    if _is_pydantic(cls, "_SecretBase", "pydantic.types"):
        return cls(_decode(node["secret"]))
    fields = _decode(node["fields"])
    if _is_pydantic(cls):
        return cls.model_construct(fields.keys() - node.get("unset", ()), **fields)
    if _field_names(cls) is None:
        raise TypeError(f"{node['$object']} is no dataclass, named tuple or model")
    if not dataclasses.is_dataclass(cls):
        return cls(**fields)
    # The fields were saved after __post_init__, which must not run on them a second time.
    value = object.__new__(cls)  # type: ignore[arg-type]
    for field in dataclasses.fields(cls):
        if field.name in fields:
            object.__setattr__(value, field.name, fields[field.name])
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
    return value


def _load_enum(node: Tree) -> Enum:
    cls = find_type(node["$enum"])
    if not issubclass(cls, Enum):
        raise TypeError(f"{node['$enum']} is no enum")
    return cls(_decode(node["value"]))


def _without_addresses(value: object) -> Tree:
    return _text(re.sub(r" at 0x[0-9a-f]+", "", str(value)))


def _error(error: BaseException) -> Tree:
    """An argument that cannot be encoded is kept as its text; such an attribute is left out."""
    args = []
    for arg in error.args:
        try:
            args.append(_encode(arg))
        except (UnencodableError, RecursionError):
            args.append(_without_addresses(arg))
    tree: Tree = {"$error": type_name(type(error)), "args": args}
    named = dict(vars(error))
    if isinstance(error, OSError) and error.filename is not None:
        named["filename"] = error.filename
    for name, value in named.items():
        with suppress(UnencodableError, RecursionError):
            encoded = _encode(value)
            tree.setdefault("fields", {})[name] = encoded
    if not args:  # Some exceptions, such as Pydantic's, keep their story elsewhere.
        with suppress(Exception):
            tree["text"] = _without_addresses(error)
    return tree


def _load_error(node: Tree) -> BaseException:
    cls = find_type(node["$error"])
    if not issubclass(cls, BaseException):
        raise TypeError(f"{node['$error']} is no exception")
    args = _decode(node["args"])
    builtin: Any = next(
        base for base in cls.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException)
    )
    error: BaseException = builtin.__new__(cls, *args)
    builtin.__init__(error, *args)
    for name, value in _decode(node.get("fields", {})).items():
        if name == "filename" and isinstance(error, OSError):
            error.filename = value
        else:
            vars(error)[name] = value
    return error


_ENCODERS: dict[type, Callable[[Any], Tree]] = {
    str: _text,
    float: lambda value: value if math.isfinite(value) else {"$float": repr(value)},
    bytes: _bytes,
    list: _items,
    dict: _mapping,
    tuple: lambda value: {"$tuple": _items(value)},
    set: lambda value: {"$set": sorted(_items(value), key=canonical)},
    frozenset: lambda value: {"$frozenset": sorted(_items(value), key=canonical)},
    datetime: _datetime,
    Secret: lambda value: {"$secret": _encode(value.value)},
}
_DECODERS: dict[str, Callable[[Tree], Any]] = {
    "$surrogates": lambda node: node["$surrogates"].encode("latin-1").decode("utf-8", "surrogatepass"),
    "$float": lambda node: float(node["$float"]),
    "$bytes": lambda node: node["$bytes"].encode(),
    "$binary": lambda node: node["$binary"].encode("latin-1"),
    "$map": lambda node: dict(_decode(node["$map"])),
    "$tuple": lambda node: tuple(_decode(node["$tuple"])),
    "$set": lambda node: set(_decode(node["$set"])),
    "$frozenset": lambda node: frozenset(_decode(node["$frozenset"])),
    "$datetime": _load_datetime,
    "$secret": lambda node: _decode(node["$secret"]),
    "$enum": _load_enum,
    "$object": _load_object,
    "$error": _load_error,
}
_DEFAULT_FACTORIES = {cls.__name__: cls for cls in (list, set, dict, int, float, str)}


def _save_defaultdict(value: Any) -> object:
    if value.default_factory not in _DEFAULT_FACTORIES.values():
        raise UnencodableError("a defaultdict with a factory of its own")
    return [value.default_factory.__name__, dict(value)]


register(Decimal, "decimal", str, Decimal)
register(UUID, "uuid", str, UUID)
register(date, "date", date.isoformat, date.fromisoformat)
register(time, "time", time.isoformat, time.fromisoformat)
register(timedelta, "timedelta", lambda d: [d.days, d.seconds, d.microseconds], lambda d: timedelta(*d))
register(complex, "complex", str, complex)
register(range, "range", lambda r: [r.start, r.stop, r.step], lambda r: range(*r))
register(bytearray, "bytearray", bytes, lambda data: bytearray(memoryview(data)))
register(memoryview, "memoryview", bytes, memoryview)
register(type(Path()), "path", str, Path)
register(PurePosixPath, "purepath", str, PurePosixPath)
register(deque, "deque", lambda d: [list(d), d.maxlen], lambda d: deque(*d))
register(OrderedDict, "ordereddict", dict, OrderedDict)
register(Counter, "counter", dict, Counter)
register(defaultdict, "defaultdict", _save_defaultdict, lambda d: defaultdict(_DEFAULT_FACTORIES[d[0]], d[1]))
register(SimpleNamespace, "namespace", vars, lambda fields: SimpleNamespace(**fields))
register(msgspec.UnsetType, "unset", lambda _: None, lambda _: msgspec.UNSET)
