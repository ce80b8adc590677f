"""Takes the app's own objects apart, and puts them together again.

An object is saved after its hooks have run (`__post_init__`, validators), so they must not change it a second time.
What an object holds beside its fields is its `extras`: those are kept where they can be encoded.
"""

import dataclasses
from functools import cached_property
from typing import Any

import msgspec

Attributes = dict[str, Any]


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


def error_attributes(error: BaseException) -> Attributes:
    attributes = {name: getattr(error, name) for name in _slots(type(error)) if hasattr(error, name)}
    if isinstance(error, OSError) and error.filename is not None:
        attributes["filename"] = error.filename
    return vars(error) | attributes


def build_error(cls: type[BaseException], args: list[Any], attributes: Attributes) -> BaseException:
    builtin: Any = next(
        base for base in cls.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException)
    )
    error: BaseException = builtin.__new__(cls, *args)
    builtin.__init__(error, *args)
    slots = _slots(cls)
    for name, value in attributes.items():
        if name in slots or (name == "filename" and isinstance(error, OSError)):
            object.__setattr__(error, name, value)
        else:
            vars(error)[name] = value
    return error
