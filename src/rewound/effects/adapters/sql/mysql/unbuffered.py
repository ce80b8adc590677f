"""The rows of an SSCursor, which arrive as they are fetched. A recording holds those that were."""

from collections import deque
from collections.abc import Sequence
from copy import copy
from typing import Any
from weakref import WeakKeyDictionary

from rewound.effects.adapters.sql.decoded import Decoded
from rewound.effects.gateway import Run, current

arriving: WeakKeyDictionary[Any, "Arriving"] = WeakKeyDictionary()  # By cursor.


class Arriving(Decoded):
    def __init__(self, run: Run) -> None:
        super().__init__((), ())
        self._run, self._parts = run, run.buffer()
        self._ending: dict[str, Any] = {"unfinished": True}
        self.keys: dict[str, Any] = {}

    def add(self, rows: Sequence[Any], error: BaseException | None, *, are_last: bool) -> None:
        if rows and self._run.grow((part := Decoded(rows, range(len(rows[0])))).size):
            self._parts.append(part)
        if isinstance(error, Exception):
            self._ending = {"failure": copy(error)}  # Without the traceback, which holds the cursor.
        elif are_last and error is None and "unfinished" in self._ending:
            self._ending = {}

    def columns(self) -> list[list[Any]]:
        parts = [part.columns() for part in self._parts]
        return [[cell for cells in column for cell in cells] for column in zip(*parts, strict=True)]

    def saved(self, names: Sequence[str]) -> dict[str, Any]:
        return super().saved(names) | self.keys | self._ending


class Waiting:
    """In a replay."""

    def __init__(self, rows: Sequence[Any], saved: dict[str, Any]) -> None:
        self._rows, self._saved = deque(rows), saved

    def take(self, count: int) -> tuple[Any, ...]:
        """0 stands for all."""
        if not 0 < count <= len(self._rows):
            count = len(self._rows)
            if "unfinished" in self._saved and (scope := current()):
                scope.incomplete("fetching rows from MySQL that the recorded invocation left unread")
            if failure := self._saved.pop("failure", None):
                raise failure
        return tuple(self._rows.popleft() for _ in range(count))
