"""Checks as packed rows, appended under the lock that orders the decisions."""

from array import array
from collections.abc import Callable
from struct import Struct
from typing import Any

_FIELDS = {"cost": "d", "at": "d", "remaining": "q", "reset_at": "q", "retry_after_ms": "q", "delay_ms": "q"}
_ROW = Struct(f"=I?3x{''.join(_FIELDS.values())}")
pack_row = _ROW.pack


class KeyIds(dict[str, int]):
    def __init__(self, on_new_key: Callable[[str], None]) -> None:
        self._on_new_key = on_new_key

    def __missing__(self, key: str) -> int:
        self._on_new_key(key)
        return self.setdefault(key, len(self))


class Journal:
    """`room` counts on below zero, and so tells how many checks were dropped."""

    __slots__ = ("ids", "room", "rows")

    def __init__(self, room: int, on_new_key: Callable[[str], None]) -> None:
        self.room = room
        self.ids = KeyIds(on_new_key)
        self.rows = bytearray()


def unpack_rows(rows: bytes) -> "dict[str, array[Any]]":
    views = {code: array(code, rows) for code in "Idq"}
    columns: dict[str, array[Any]] = {
        "key": views["I"][:: _ROW.size // 4],
        "allowed": array("B", rows[4 :: _ROW.size]),
    }
    for slot, (name, code) in enumerate(_FIELDS.items(), 1):
        columns[name] = array("d", views[code][slot :: _ROW.size // 8])
    return columns
