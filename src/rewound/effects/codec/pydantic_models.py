"""Takes Pydantic's models and errors apart, and puts them together again, without importing Pydantic."""

import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any, get_args

Attributes = dict[str, Any]


def _derives_from(cls: type, module: str, base: str) -> bool:
    """Whether `cls` is a subclass of `module.base`, without importing the module."""
    return issubclass(cls, getattr(sys.modules.get(module), base, ()))


def is_model(cls: type) -> bool:
    return _derives_from(cls, "pydantic.main", "BaseModel")


def model_fields(model: Any) -> Attributes:
    declared = type(model).model_fields
    return {name: item for name, item in vars(model).items() if name in declared} | (model.model_extra or {})


def computed_fields(model: Any) -> Attributes:
    """As `model_dump` would work them out, on a copy: a getter may cache its value."""
    found = {}
    for name in getattr(type(model), "model_computed_fields", ()):
        with suppress(Exception):
            found[name] = getattr(copy(model), name)
    hooks = type(model).__pydantic_decorators__
    if hooks.field_serializers or hooks.model_serializers:
        with suppress(Exception):
            found["model_dump()"] = copy(model).model_dump(warnings=False)
    return found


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


def is_validation_error(cls: type) -> bool:
    return _derives_from(cls, "pydantic_core", "ValidationError")


def build_validation_error(cls: Any, attributes: Attributes) -> BaseException:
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


def wrapped_by(cls: type) -> tuple[str, Callable[[Any], object]] | None:
    """Pydantic's types that stand for one value: its name in the tree, and how to get it."""
    if _derives_from(cls, "pydantic.types", "_SecretBase"):
        return "secret", lambda value: value.get_secret_value()
    urls = ("_BaseUrl", "_BaseMultiHostUrl")
    return ("url", str) if any(_derives_from(cls, "pydantic.networks", url) for url in urls) else None
