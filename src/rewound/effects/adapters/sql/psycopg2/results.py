"""psycopg2's results, to a recording. It holds each column as it was sent, so the app's typecasters run again."""

import ctypes
import json
from operator import attrgetter
from typing import Any

from psycopg2 import _psycopg, extensions

from rewound.effects.adapters.sql.postgresql import BOOL, BYTEA, INTEGERS, each, secret_column
from rewound.effects.secret_names import is_secret_name

_COLUMNS_AND_ROWS = 3  # For PQcopyResult.
_KEEP = {BOOL: b"t".__eq__, BYTEA: lambda cell: bytes.fromhex(cell[2:].decode())} | dict.fromkeys(
    INTEGERS, int
)
DETAILS = ("internal_size", "precision", "scale", "table_oid", "table_column")


def _libpq(name: str, result: Any, numbers: int = 0) -> Any:
    """A function of the libpq that psycopg2 is linked to. It takes a result and then some numbers."""
    function = ctypes.PyDLL(_psycopg.__file__)[name]
    function.restype, function.argtypes = result, [ctypes.c_void_p, *[ctypes.c_int] * numbers]
    return function


_copy, _clear = _libpq("PQcopyResult", ctypes.c_void_p, 1), _libpq("PQclear", None)
_size, _is_binary = _libpq("PQresultMemorySize", ctypes.c_size_t), _libpq("PQbinaryTuples", ctypes.c_int)
_value, _is_null = _libpq("PQgetvalue", ctypes.c_char_p, 2), _libpq("PQgetisnull", ctypes.c_int, 2)


class Held:
    """What a cursor shows after a statement, with a copy of libpq's result, which the next statement frees."""

    _rows = None

    def __init__(self, cursor: Any) -> None:
        self._columns, self._count, self._status = cursor.description, cursor.rowcount, cursor.statusmessage
        self._encoding, self.size = cursor.connection.encoding, 0
        if self._columns is not None:
            self._rows = _copy(cursor.pgresult_ptr, _COLUMNS_AND_ROWS)
            self.size = _size(self._rows)

    def __del__(self, clear: Any = _clear) -> None:
        clear(self._rows)

    def saved(self) -> dict[str, Any]:
        saved = {"status": self._status, "rowcount": self._count}
        if self._columns is None:
            return saved
        if not self._rows or _is_binary(self._rows):
            raise ValueError("the rows are not text")
        return saved | {
            "columns": [column.name for column in self._columns],
            "types": [column.type_code for column in self._columns],
            "details": json.dumps(
                list(map(attrgetter(*DETAILS), self._columns))
            ),  # One text decodes fastest.
            "values": [self._column(place, column) for place, column in enumerate(self._columns)],
        }

    def _column(self, place: int, column: Any) -> Any:
        rows, encoding = self._rows, extensions.encodings[self._encoding]
        sent = [
            _value(rows, row, place) or (None if _is_null(rows, row, place) else b"")
            for row in range(self._count)
        ]
        cells = each(_KEEP.get(column.type_code) or (lambda cell: cell.decode(encoding)), sent)
        return secret_column(cells, column.type_code) if is_secret_name(column.name) else cells
