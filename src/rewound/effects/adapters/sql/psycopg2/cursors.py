"""psycopg2's cursors in a replay: they fetch from a recorded result."""

import json
from contextlib import suppress
from datetime import date, datetime, timezone
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

import psycopg2
from psycopg2 import _psycopg, extensions

from rewound.effects.adapters.intercepting import in_harness
from rewound.effects.adapters.sql.attachments import Attachments
from rewound.effects.adapters.sql.offline import keep_offline, nothing, replace_offline
from rewound.effects.adapters.sql.postgresql import BOOL, BYTEA, INTEGERS, TEXT_TYPES, as_sent, each, types_of
from rewound.effects.adapters.sql.psycopg2.results import DETAILS
from rewound.effects.patching import put

# The typecasters that would give a recorded cell of this type back as it is.
_NEEDLESS = {
    *((id(caster), oid) for caster in (extensions.INTEGER, extensions.LONGINTEGER) for oid in INTEGERS),
    *((id(caster), oid) for caster in (extensions.UNICODE, psycopg2.STRING) for oid in TEXT_TYPES),
    (id(extensions.BOOLEAN), BOOL),
}
# Those that a faster function equals, wherever that takes the cell.
_SHORTCUTS: dict[tuple[int, int], Any] = {
    (id(extensions.FLOAT), 701): float,
    (id(extensions.DECIMAL), 1700): Decimal,
    (id(extensions.DATE), 1082): date.fromisoformat,
    (id(psycopg2.DATETIME), 1114): datetime.fromisoformat,
    (id(_psycopg.DATETIMETZ), 1184): datetime.fromisoformat,
}
_results: Attachments["Recorded"] = Attachments()


class Recorded:
    """A cursor's result, and its place in it."""

    is_closed = False
    rownumber = lastrowid = 0
    sent: tuple[Any, Any] | None = None

    def __init__(self, saved: dict[str, Any]) -> None:
        self._saved, self._types = saved, types_of(saved)
        self._values: list[list[Any]] = saved.get("values", [])
        self.rowcount: int = len(self._values[0]) if self._values else saved.get("rowcount", -1)
        self.statusmessage = saved.get("status")

    @cached_property
    def description(self) -> tuple[Any, ...] | None:
        if (names := self._saved.get("columns")) is None:
            return None
        details = json.loads(self._saved["details"]) if "details" in self._saved else [()] * len(names)
        return tuple(
            extensions.Column(name, oid, **dict(zip(DETAILS, more, strict=False)))
            for name, oid, more in zip(names, self._types, details, strict=True)
        )

    def take(self, cursor: Any, count: int | None) -> list[Any]:
        """`count` rows, or all that are left, as the cursor's typecasters and its row factory make them."""
        if self.is_closed or cursor.connection.closed:
            raise psycopg2.InterfaceError("cursor already closed")
        if "columns" not in self._saved:
            raise psycopg2.ProgrammingError("no results to fetch")
        start, total = self.rownumber, max(self.rowcount, 0)
        self.rownumber = stop = total if count is None or count < 0 else min(start + count, total)
        columns = [
            _cast(cursor, oid, cells[start:stop])
            for oid, cells in zip(self._types, self._values, strict=True)
        ]
        rows = list(zip(*columns, strict=True)) if columns else [()] * (stop - start)
        return rows if cursor.row_factory is None else [_made(cursor, row) for row in rows]


def _cast(cursor: Any, oid: int, cells: list[Any]) -> list[Any]:
    caster = (
        (cursor.string_types or {}).get(oid)
        or cursor.connection.string_types.get(oid)
        or _psycopg.string_types.get(oid, psycopg2.STRING)
    )
    if (id(caster), oid) in _NEEDLESS:
        return cells
    if (convert := _SHORTCUTS.get((id(caster), oid))) and cursor.tzinfo_factory is timezone:
        try:
            return each(convert, cells)
        except (ValueError, TypeError, ArithmeticError):
            pass  # Such as 'infinity'. The typecaster has the last word.
    if oid == BYTEA:
        cells = [cell if cell is None else "\\x" + cell.hex() for cell in cells]
    return [
        caster(cell if type(cell) is str else as_sent(cell), cursor)
        if cell is not None
        else cursor.cast(oid, None)
        for cell in cells
    ]


def _made(cursor: Any, cells: tuple[Any, ...]) -> Any:
    row = cursor.row_factory(cursor)
    for place, cell in enumerate(cells):
        row[place] = cell
    return row


def result_of(cursor: Any) -> Recorded:
    return _results.get(id(cursor)) or _results.attach(cursor, Recorded({}))


def show(cursor: Any, saved: dict[str, Any], sent: tuple[Any, Any] | None) -> None:
    before = _results.pop(id(cursor), None)
    now = _results.attach(cursor, Recorded(saved))
    now.is_closed, now.sent = bool(before and before.is_closed), sent


def _query(cursor: Any) -> Any:
    with suppress(Exception):  # Nothing was sent.
        return cursor.mogrify(*result_of(cursor).sent or ())


def fetchone(cursor: Any) -> Any:
    return next(iter(result_of(cursor).take(cursor, 1)), None)


def fetchmany(cursor: Any, size: int | None = None) -> list[Any]:
    return result_of(cursor).take(cursor, cursor.arraysize if size is None else size)


def fetchall(cursor: Any) -> list[Any]:
    return result_of(cursor).take(cursor, None)


def next_row(cursor: Any) -> Any:
    for row in result_of(cursor).take(cursor, 1):
        return row
    raise StopIteration


def scroll(cursor: Any, value: int, mode: str = "relative") -> None:
    if cursor.name is None:
        result = result_of(cursor)
        place = value + result.rownumber * (mode == "relative")
        if not 0 <= place < result.rowcount:
            raise psycopg2.ProgrammingError("scroll destination out of bounds")
        result.rownumber = place


def _is_closed(cursor: Any) -> bool:
    return bool(result_of(cursor).is_closed or cursor.connection.closed)


def install() -> None:
    cls = extensions.cursor
    keep_offline(cls, "description rowcount rownumber lastrowid statusmessage", result_of)
    in_harness(partial(put, cls, "closed", property(_is_closed)))
    in_harness(partial(put, cls, "query", property(_query)))
    replace_offline(
        cls,
        close=lambda cursor: setattr(result_of(cursor), "is_closed", True),
        __iter__=lambda cursor: cursor,
        setinputsizes=nothing,
        setoutputsize=nothing,
    )
