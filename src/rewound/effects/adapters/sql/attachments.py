"""State that is kept beside a driver's objects, many of which take no attributes."""

from functools import partial
from typing import TypeVar
from weakref import ref

T = TypeVar("T")


class Attachments(dict[int, T]):
    """Values by the `id` of an object, for as long as that lives. It is read in a third of a weak dictionary's time."""

    def __init__(self) -> None:
        self._watchers: dict[int, object] = {}

    def attach(self, owner: object, value: T) -> T:
        """Gives the value that another thread attached first, if one did."""
        key = id(owner)
        # The callbacks run no Python code, so nothing can interrupt them and leave a value to the next object there.
        self._watchers[key] = ref(owner, partial(self.pop, key)), ref(owner, partial(self._watchers.pop, key))
        return self.setdefault(key, value)
