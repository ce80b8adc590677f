"""Opens a type written in C for changes. Changing it in place reaches the objects and names that exist already."""

from collections.abc import Iterator
from contextlib import contextmanager

_IMMUTABLE_TYPE = 1 << 8
_WORDS_BEFORE_FLAGS = 19


@contextmanager
def writable(owner: object) -> Iterator[None]:
    if not (isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE):
        yield
        return
    import ctypes

    offset = object.__basicsize__ + _WORDS_BEFORE_FLAGS * ctypes.sizeof(ctypes.c_void_p)
    flags = ctypes.c_ulong.from_address(id(owner) + offset)
    if flags.value != owner.__flags__:
        raise RuntimeError("this interpreter lays its types out in an unknown way")
    flags.value ^= _IMMUTABLE_TYPE
    try:
        yield
    finally:
        flags.value |= _IMMUTABLE_TYPE
