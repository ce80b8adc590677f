"""Takes the app's own objects apart, and puts them together again.

An object is saved after its hooks have run (`__post_init__`, validators), so they must not change it a second time.
What an object holds beside its fields is its `extras`: those are kept where they can be encoded.
"""

import dataclasses
from collections import OrderedDict
from contextlib import suppress
from functools import cached_property
from types import BuiltinFunctionType
from typing import Any

import msgspec

Attributes = dict[str, Any]
_IMMUTABLE, _MUTABLE = (str, bytes, int, float, tuple, frozenset), (list, set, dict, OrderedDict)


def field_names(cls: type) -> tuple[str, ...] | None:
    """The fields of a dataclass, a struct or a named tuple, and None for any other class."""
    if dataclasses.is_dataclass(cls):
        # Reading a field of SQLAlchemy's may run a query.
        return None if hasattr(cls, "_sa_class_manager") else tuple(f.name for f in dataclasses.fields(cls))
    if issubclass(cls, msgspec.Struct):
        return cls.__struct_fields__
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None


def extras(value: object, fields: Attributes) -> Attributes:
    """Public attributes, such as `__post_init__` sets."""
    return {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in fields
        and name[:1] != "_"
        and not isinstance(getattr(type(value), name, None), cached_property)
    }


def build(cls: Any, attributes: Attributes) -> object:
    """A field that the class has gained since gets its default."""
    if (names := field_names(cls)) is None:
        raise TypeError(f"{cls.__qualname__} is no dataclass, named tuple or model")
    if issubclass(cls, tuple):
        return cls(**attributes)
    if issubclass(cls, msgspec.Struct):
        struct = cls(**{name: item for name, item in attributes.items() if name in names})
        for name in attributes.keys() & names if hasattr(cls, "__post_init__") else ():
            msgspec.structs.force_setattr(struct, name, attributes[name])
        return struct
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in attributes:
            object.__setattr__(value, field.name, attributes[field.name])
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
    getattr(value, "__dict__", {}).update({name: attributes[name] for name in attributes.keys() - set(names)})
    return value


def _slots(cls: type) -> list[str]:
    return [name for base in cls.__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__"]


def attributes_of(value: object) -> Attributes:
    """Those in its slots and its dict. No `__getattr__` runs."""
    attributes = {}
    for name in (*_slots(type(value)), "__dict__"):
        with suppress(AttributeError):
            attributes[name] = object.__getattribute__(value, name)
    return dict(attributes.pop("__dict__", {})) | attributes


def _set_attributes(value: object, attributes: Attributes) -> None:
    slots = _slots(type(value))
    for name, item in attributes.items():
        if name in slots or (name == "filename" and isinstance(value, OSError)):
            object.__setattr__(value, name, item)
        else:
            vars(value)[name] = item


def builtin_base(cls: type) -> Any:
    """The built-in text, number or container that the class extends, if any."""
    return next((base for base in cls.__mro__ if base in _IMMUTABLE or base in _MUTABLE), None)


def builtin_value(value: Any) -> object:
    """A copy as its built-in class, made without the subclass's own methods."""
    base = builtin_base(type(value))
    if base in (str, bytes, int, float):
        return base.__getnewargs__(value)[0]
    return base(base.items(value) if issubclass(base, dict) else base.__iter__(value))


def build_subclass(cls: Any, value: Any, attributes: Attributes) -> object:
    if (base := builtin_base(cls)) is not type(value):
        raise TypeError(f"{cls.__qualname__} is no {type(value).__name__}")
    # A class of C, such as numpy's float64, allows only its own constructor.
    new: Any = (cls if type(cls.__new__) is BuiltinFunctionType else base).__new__
    made = new(cls, value) if base in _IMMUTABLE else new(cls)
    if base is OrderedDict:  # Its own `__init__` would call the subclass's `__setitem__`.
        for key, item in value.items():
            base.__setitem__(made, key, item)
    elif base in _MUTABLE:
        base.__init__(made, value)
    _set_attributes(made, attributes)
    return made


def error_attributes(error: BaseException) -> Attributes:
    attributes = attributes_of(error)
    if isinstance(error, OSError) and error.filename is not None:
        attributes["filename"] = error.filename
    return attributes


def build_error(cls: type[BaseException], args: list[Any], attributes: Attributes) -> BaseException:
    builtin: Any = next(
        base for base in cls.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException)
    )
    # An error class written in C, such as psycopg2's, allows only its own constructor.
    native: Any = next(base for base in cls.__mro__ if type(vars(base).get("__new__")) is BuiltinFunctionType)
    error: BaseException = (builtin if issubclass(builtin, native) else native).__new__(cls, *args)
    builtin.__init__(error, *args)
    _set_attributes(error, attributes)
    return error
