"""A sqlite3 cursor's rows. SQLite works them out as they are fetched, so a recording holds those that were."""

import sqlite3
from collections import deque
from collections.abc import Callable
from copy import copy, deepcopy
from functools import lru_cache
from typing import Any

from rewound.effects.codec import Secret
from rewound.effects.gateway import current
from rewound.effects.secret_names import is_secret_name

# The C methods, taken before the adapter replaces them.
_connect, _execute = sqlite3.Connection.__init__, sqlite3.Cursor.execute
_fetchone, _fetchall = sqlite3.Cursor.fetchone, sqlite3.Cursor.fetchall
_ROWCOUNT: Any = vars(sqlite3.Cursor)["rowcount"]
_CELL_BYTES = 8
_IMMUTABLE_CONVERTERS = {"DATE", "TIMESTAMP"}

Row = tuple[Any, ...]


class Rows:
    """Rows that wait to be fetched, and the error that follows them."""

    def __init__(self) -> None:
        self.waiting: deque[Row] = deque()
        self.error: Exception | None = None
        self.ended = False

    def take(self, cursor: Any, count: int | None) -> list[Any]:
        """`count` rows, or all that are left, as the cursor's row factory makes them."""
        waiting = self.waiting
        if not self.ended:
            self._pull(cursor, count)
        if count is None or count > len(waiting):
            rows = list(waiting)
            waiting.clear()
            if error := self.error:
                self.error = None
                raise error
        else:
            rows = [waiting.popleft() for _ in range(count)]
        if (factory := cursor.row_factory) is None:
            return rows
        source = self._described(cursor, factory)
        return [factory(source, row) for row in rows]

    def _pull(self, cursor: Any, count: int | None) -> None:
        raise NotImplementedError

    def _described(self, cursor: Any, factory: Any) -> Any:
        return cursor


class LiveRows(Rows):
    def __init__(self, cursor: Any, result: dict[str, Any], grow: Callable[[int], bool]) -> None:
        super().__init__()
        self._result, self._grow = result, grow
        self._kept: list[Row] = []
        self._failure: Exception | None = None
        self._keeping = True
        # What the app's own converters make, the app may change afterwards.
        converts = sqlite3.converters.keys() - _IMMUTABLE_CONVERTERS
        self._copying = bool(converts) or cursor.connection.text_factory not in (str, bytes)

    def _pull(self, cursor: Any, count: int | None) -> None:
        """Stays one row ahead, which tells a replay that a single row was the only one."""
        factory, cursor.row_factory = cursor.row_factory, None
        rows: list[Row] = []
        try:
            if count is None:
                rows, self.ended = _fetchall(cursor), True
            while not self.ended and len(rows) + len(self.waiting) <= (count or 0):
                if (row := _fetchone(cursor)) is None:
                    self.ended = True
                else:
                    rows.append(row)
        except sqlite3.ProgrammingError:
            raise  # The wrong thread, or a closed database: nothing was fetched.
        except Exception as error:
            self.error, self._failure = error.with_traceback(None), copy(error)  # Neither holds the cursor.
            self.ended = True
        finally:
            cursor.row_factory = factory
        self.waiting += rows
        if self.ended and (rowcount := _ROWCOUNT.__get__(cursor)) != self._result["rowcount"]:
            self._result["last_rowcount"] = rowcount
        if self._keeping and rows:
            self._keep(rows)

    def _keep(self, rows: list[Row]) -> None:
        self._keeping = self._grow(len(rows) * len(rows[0]) * _CELL_BYTES)
        try:
            self._kept += deepcopy(rows) if self._copying else rows
        except Exception:
            self._kept += rows  # What cannot be copied cannot be encoded, and that is reported by name.

    def saved(self) -> dict[str, Any]:
        self._keeping = False
        names = self._result["columns"]
        columns = [list(column) for column in zip(*self._kept, strict=True)] or [[] for _ in names]
        values = [Secret(c) if is_secret_name(name) else c for name, c in zip(names, columns, strict=True)]
        saved = self._result | {"values": values}
        if self._failure is not None:
            saved["error"] = self._failure
        return saved if self.ended else saved | {"unfinished": True}


class RecordedRows(Rows):
    def __init__(self, saved: dict[str, Any]) -> None:
        super().__init__()
        self._saved = saved
        self.waiting += zip(*saved.get("values", ()), strict=True)
        self.error, self.ended = saved.get("error"), "unfinished" not in saved
        self._names = tuple(saved.get("columns", ()))
        self.description = tuple((name, *[None] * 6) for name in self._names) or None
        self.lastrowid = saved.get("lastrowid")

    @property
    def rowcount(self) -> int:
        """A statement with RETURNING is counted once its rows are fetched."""
        at_first = self._saved.get("rowcount", -1)
        return int(at_first if self.waiting else self._saved.get("last_rowcount", at_first))

    def close(self) -> None:
        self.waiting.clear()
        self.error, self.ended = sqlite3.ProgrammingError("Cannot operate on a closed cursor."), True

    def _pull(self, cursor: Any, count: int | None) -> None:
        if (count is None or count > len(self.waiting)) and (scope := current()):
            scope.incomplete("fetching rows from SQLite that the recorded invocation left unread")

    def _described(self, cursor: Any, factory: Any) -> Any:
        is_row = isinstance(factory, type) and issubclass(factory, sqlite3.Row)
        return _cursor_with(self._names) if is_row else cursor


@lru_cache(maxsize=256)
def _cursor_with(names: tuple[str, ...]) -> sqlite3.Cursor:
    """`sqlite3.Row` reads its names from the C side of a cursor."""
    quoted = (name.replace('"', '""') for name in names)
    return _execute(_scratch().cursor(), "SELECT " + ", ".join(f'NULL AS "{name}"' for name in quoted))


@lru_cache(maxsize=1)
def _scratch() -> sqlite3.Connection:
    connection = sqlite3.Connection.__new__(sqlite3.Connection)
    _connect(connection, ":memory:", check_same_thread=False)
    return connection
