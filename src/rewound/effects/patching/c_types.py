"""Opens a type written in C for changes. Changing it in place reaches the objects and names that exist already."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_STATIC_BUILTIN, _IMMUTABLE_TYPE = 1 << 1, 1 << 8
_WORDS_BEFORE_FLAGS = 19


class _View:
    """Its attributes are those of the dict that it is given."""


@contextmanager
def writable(owner: object) -> Iterator[object]:
    """Yields the object on which to set or delete the attributes of `owner`."""
    if not (isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE):
        yield owner
        return
    import ctypes

    if owner.__flags__ & _STATIC_BUILTIN:  # As datetime's are since Python 3.13. `setattr` would do nothing.
        view = _View()
        (view.__dict__,) = gc.get_referents(vars(owner))
        yield view
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
        return
    offset = object.__basicsize__ + _WORDS_BEFORE_FLAGS * ctypes.sizeof(ctypes.c_void_p)
    flags = ctypes.c_ulong.from_address(id(owner) + offset)
    if flags.value != owner.__flags__:
        raise RuntimeError("this interpreter lays its types out in an unknown way")
    flags.value ^= _IMMUTABLE_TYPE
    try:
        yield owner
    finally:
        flags.value |= _IMMUTABLE_TYPE
