"""Replacements for functions written in C that other libraries take for the original.

Numba, pickle and Django's migration writer know such a function by its type, its hash or its name.
"""

from functools import partial
from types import BuiltinFunctionType
from typing import Any

from rewound.effects.patching.attributes import Function


class Builtin(staticmethod):  # type: ignore[type-arg]
    """Calls `replacement`, and in every other way is `original`. Like it, it does not become a method in a class."""

    def __init__(self, replacement: Function, original: Any) -> None:
        super().__init__(replacement)
        vars(self).update({name: getattr(original, name) for name in _COPIED}, _original=original)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return BuiltinFunctionType

    @property
    def __wrapped__(self) -> Any:
        return self._original

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_original"], name)

    def __eq__(self, other: object) -> bool:
        return bool(self._original == (other._original if type(other) is Builtin else other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce__(self) -> Any:
        return self._original.__reduce__()


_COPIED = ("__name__", "__qualname__", "__module__", "__doc__")


class BuiltinClassMethod:
    """The same for a class method, such as `datetime.now`. `replacement` takes the class first."""

    def __init__(self, replacement: Function, original: Any) -> None:
        self._replacement, self._original = replacement, original
        self._owner = original.__objclass__
        self._usual = self._bound(self._owner)

    def _bound(self, cls: type) -> Builtin:
        return Builtin(partial(self._replacement, cls), self._original.__get__(None, cls))

    def __get__(self, instance: object, cls: type) -> Builtin:
        return self._usual if cls is self._owner else self._bound(cls)
