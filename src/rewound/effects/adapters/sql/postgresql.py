"""What PostgreSQL's drivers share: the server's description, and secret columns in the form that the server sends."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Final

from rewound.effects.codec import Secret
from rewound.effects.gateway import current

PORT: Final = "postgresql"
BOOL, BYTEA, INT8, TEXT, TIMESTAMPTZ = 16, 17, 20, 25, 1184
INTEGERS, JSON = (20, 21, 23), (114, 3802)
TEXT_TYPES = (0, 18, 19, TEXT, 1042, 1043)
_UUID, _TEXT_ARRAYS, _FIRST_USER_TYPE = 2950, (1002, 1003, 1009, 1014, 1015), 10_000
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"\s*:|"((?:[^"\\]|\\.)*+)"')
_ARRAY_ITEM = re.compile(r'NULL\b|"((?:[^"\\]|\\.)*+)"|([^{},"]++)')
_SETTINGS = ("server_version", "server_encoding", "TimeZone", "standard_conforming_strings")
_SHADOW_SERVER = {"version": 170000, "server_version": "17.0", "TimeZone": "UTC"}


def describe_server(database: str, version: int, setting: Callable[[str], str | None]) -> dict[str, Any]:
    """For a recording's notes, under `PORT`."""
    return {"database": database, "version": version, **{name: setting(name) or "" for name in _SETTINGS}}


def server() -> dict[str, Any]:
    """In a replay, what `describe_server` gave."""
    scope = current()
    return {"client_encoding": "UTF8"} | (scope.notes.get(PORT, _SHADOW_SERVER) if scope else _SHADOW_SERVER)


def secret_column(column: list[Any], oid: int, binary: bool = False) -> Any:
    """A stand-in has to stay a value of the column's type."""
    if oid >= _FIRST_USER_TYPE or oid in (*TEXT_TYPES, BYTEA) or (not binary and oid in (*INTEGERS, _UUID)):
        return Secret(column)
    if oid in (*JSON, *_TEXT_ARRAYS) and not binary:
        return each(partial(_pieces, _JSON_STRING if oid in JSON else _ARRAY_ITEM), column)
    return column


def _pieces(pattern: re.Pattern[str], cell: str | bytes) -> list[Any]:
    """A document or an array, cut up so that its strings are secrets and its punctuation is not."""
    text = cell if isinstance(cell, str) else cell.decode(errors="replace")
    pieces: list[Any] = []
    done = 0
    for match in pattern.finditer(text):
        if match.lastindex:
            pieces += [text[done : match.start(match.lastindex)], Secret(match[match.lastindex])]
            done = match.end(match.lastindex)
    return [*pieces, text[done:]]


def each(convert: Callable[[Any], Any], column: Iterable[Any]) -> list[Any]:
    return [None if cell is None else convert(cell) for cell in column]


def as_sent(cell: Any) -> bytes:
    """A recorded cell, in the server's text format."""
    if type(cell) is list:
        return "".join(cell).encode()
    return {True: b"t", False: b"f"}[cell] if type(cell) is bool else str(cell).encode()


def types_of(saved: dict[str, Any]) -> list[int]:
    """A result that no server sent has only numbers and text."""
    columns = saved.get("values", ())
    return saved.get("types") or [INT8 if column and type(column[0]) is int else TEXT for column in columns]
