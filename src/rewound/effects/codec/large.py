"""Lets whoever encodes a value keep its large texts, and the large JSON in it, out of the tree."""

from collections.abc import Callable
from contextvars import ContextVar

LARGE_BYTES = 1 << 21
Parse = Callable[[bytes], object]
# It takes bytes and their codec or parser, and gives a text that marks their place, or None if it cannot keep them.
set_aside: ContextVar[Callable[[bytes, str | Parse], str | None]] = ContextVar("set_aside")


def decoded(data: bytes, codec: str = "utf-8") -> str:
    """`data.decode(codec)`, or its mark."""
    return (len(data) > LARGE_BYTES and _mark(data, codec)) or data.decode(codec)


def parsed(data: bytes, parse: Parse) -> object:
    """`parse(data)`, or its mark."""
    return (len(data) > LARGE_BYTES and _mark(data, parse)) or parse(data)


def _mark(data: bytes, how: str | Parse) -> str | None:
    keep = set_aside.get(None)
    return keep(data, how) if keep else None
