"""Copies a value quickly, for another process to encode.

Plain data is pickled, which C code does, and large texts are not even copied. Whatever else a value holds is encoded
on the spot, so the other process needs none of the app's classes. No pickle ever reaches a file.
"""

import pickle
from collections.abc import Callable
from typing import Any

from rewound.effects.codec.trees import Tree, encode, register_encoder

Snapshot = list[bytes]


class Deferred:
    """Encodes as `function(*args)`, which for a snapshot runs in the other process. For parsing a large body.

    `function` is a module's own, of rewound. It must only pass on whatever in `args` is not plain data.
    """

    __slots__ = ("args", "function")

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self.function, self.args = function, args


class Encoded:
    """Encodes as the tree."""

    __slots__ = ("tree",)

    def __init__(self, tree: Tree) -> None:
        self.tree = tree


class FullError(Exception):
    """There is no room for the snapshot."""


class _Sink:
    __slots__ = ("_grow", "chunks")

    def __init__(self, grow: Callable[[int], bool]) -> None:
        self._grow = grow
        self.chunks: Snapshot = []

    def write(self, chunk: bytes) -> None:
        if not self._grow(len(chunk)):
            raise FullError
        self.chunks.append(bytes(chunk))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if value is Encoded or value is _deferred:
            return NotImplemented
        if type(value) is Deferred:
            return _deferred, (value.function.__module__, value.function.__name__, value.args)
        return Encoded, (encode(value),)


def _deferred(module: str, name: str, args: tuple[object, ...]) -> Deferred:
    return Deferred(getattr(__import__(module, fromlist=[name]), name), *args)


def take(value: object, grow: Callable[[int], bool]) -> Snapshot:
    """`grow` is told of each piece's size, and says whether there is room for it."""
    sink = _Sink(grow)
    _Pickler(sink, 5).dump(value)
    return sink.chunks


def is_plain(snapshot: bytes) -> bool:
    """Whether it defers no work, which might unpack it to any size."""
    return _deferred.__name__.encode() not in snapshot


def thaw(snapshot: Snapshot) -> object:
    """A value that encodes as the original would have. It uses the snapshot up."""
    data = b"".join(snapshot)
    snapshot.clear()
    return pickle.loads(data)


register_encoder(Encoded, lambda value: value.tree)
register_encoder(Deferred, lambda value: encode(value.function(*value.args)))
