"""Messages and metadata as plain data, so that diffs and redaction go by name."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from grpc._cython import cygrpc

from rewound.effects.codec import plain_text

# A message's protobuf class if it has one, and its bytes. It is quick to take, and the app cannot change it.
Frozen = tuple[Any, bytes]


def freeze(message: Any, wire: bytes) -> Frozen:
    message = getattr(message, "_pb", message)  # proto-plus wraps one.
    return type(message) if hasattr(message, "DESCRIPTOR") else None, bytes(wire)


def plain(frozen: Frozen) -> Any:
    """A protobuf message's type and fields. Any other message is its bytes."""
    cls, wire = frozen
    if cls is not None:
        formats = import_module("google.protobuf.json_format")
        with suppress(TypeError, ValueError, formats.Error):  # An `Any` of a type that is not loaded, say.
            fields = formats.MessageToDict(cls.FromString(wire), preserving_proto_field_name=True)
            return {"type": cls.DESCRIPTOR.full_name, "fields": fields}
    return wire


def to_wire(message: Any) -> bytes:
    """The reverse of `plain`."""
    if isinstance(message, bytes):
        return message
    pools, factory, formats = (
        import_module(f"google.protobuf.{name}")
        for name in ("descriptor_pool", "message_factory", "json_format")
    )
    empty = factory.GetMessageClass(pools.Default().FindMessageTypeByName(message["type"]))()
    return bytes(formats.ParseDict(message["fields"], empty, ignore_unknown_fields=True).SerializeToString())


def by_name(metadata: Any) -> dict[str, Any]:
    """Each key's value, or the list of them."""
    if isinstance(metadata, Iterator):
        raise TypeError("an iterator would be used up")
    grouped: dict[str, list[Any]] = {}
    for key, value in tuple(metadata or ()):
        name = key.decode() if isinstance(key, bytes) else plain_text(key)
        grouped.setdefault(name, []).append(value if isinstance(value, bytes) else plain_text(value))
    return {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}


def as_pairs(metadata: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(
        cygrpc._Metadatum(name, value)
        for name, values in metadata.items()
        for value in (values if isinstance(values, list) else [values])
    )
