"""Takes the app's own objects apart, and puts them together again.

An object is saved after its hooks have run (`__post_init__`, validators), so they must not change it a second time.
What an object holds beside its fields is its `extras`: those are kept where they can be encoded.
"""

import dataclasses
import sys
from functools import cached_property
from typing import Any, get_args

import msgspec

Attributes = dict[str, Any]


def derives_from(cls: type, module: str, base: str) -> bool:
    """It never imports the module."""
    return issubclass(cls, getattr(sys.modules.get(module), base, ()))


def is_model(cls: type) -> bool:
    return derives_from(cls, "pydantic.main", "BaseModel")


def field_names(cls: type) -> tuple[str, ...] | None:
    """None for a class of no known kind."""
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


def model_fields(model: Any) -> Attributes:
    declared = type(model).model_fields
    return {name: item for name, item in vars(model).items() if name in declared} | (model.model_extra or {})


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


def build_model(cls: Any, attributes: Attributes, unset: list[str]) -> object:
    model = cls.__new__(cls)
    private = {name: attributes.pop(name) for name in cls.__private_attributes__ if name in attributes}
    given = attributes.keys() - unset
    fields: Attributes = {}
    for name, field in cls.model_fields.items():
        if name in attributes:
            fields[name] = attributes.pop(name)
        elif not field.is_required():
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    state = {
        "__dict__": dict(fields),
        "__pydantic_fields_set__": given,
        "__pydantic_extra__": attributes if cls.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": None,
    }
    for name, item in state.items():
        object.__setattr__(model, name, item)
    if len(private) < len(cls.__private_attributes__):  # Only the hook can make what no recording holds.
        model.model_post_init(None)
        vars(model).update(fields)
    if private:
        object.__setattr__(model, "__pydantic_private__", (model.__pydantic_private__ or {}) | private)
    return model


def _slots(cls: type) -> list[str]:
    return [name for base in cls.__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__"]


def is_validation_error(cls: type) -> bool:
    return derives_from(cls, "pydantic_core", "ValidationError")


def error_attributes(error: BaseException) -> Attributes:
    attributes = {name: getattr(error, name) for name in _slots(type(error)) if hasattr(error, name)}
    if isinstance(error, OSError) and error.filename is not None:
        attributes["filename"] = error.filename
    return vars(error) | attributes


def build_error(cls: type[BaseException], args: list[Any], attributes: Attributes) -> BaseException:
    if is_validation_error(cls):
        return _build_validation_error(cls, attributes)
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


def _build_validation_error(cls: Any, attributes: Attributes) -> BaseException:
    core = sys.modules["pydantic_core"]
    known = get_args(core.core_schema.ErrorType)
    lines = [
        line
        if line["type"] in known
        else line | {"type": core.PydanticCustomError(line["type"], line["msg"])}
        for line in attributes["errors"]
    ]
    error: BaseException = cls.from_exception_data(attributes["title"], lines)
    return error
