"""Only a column that did not exist may be taken for NULL. One that a recording names did exist."""

from collections.abc import Iterable
from contextlib import suppress

from rewound.effects.queries import rows, syntax
from rewound.effects.queries.findings import ASSUMED, is_query, statement
from rewound.effects.queries.syntax import Column
from rewound.effects.recording import Recording
from rewound.refusal import ReplayRefusedError


def existing(columns: set[str], paths: Iterable[str]) -> dict[str, str]:
    """Those of the columns, each `table.name`, that are in one of the recordings, to that recording's path."""
    found: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()
    for path in paths if columns else ():
        with suppress(ReplayRefusedError, OSError):
            recording = Recording.load(path)
            for text in columns.difference(found, recording.notes.get(ASSUMED, ())):
                if _names(recording, Column(*text.rsplit(".", 1)), seen):
                    found[text] = path
    return found


def _names(recording: Recording, column: Column, seen: set[tuple[str, str]]) -> bool:
    for call in filter(is_query, recording.calls):
        text = statement(call.request)
        if (key := (text, str(column))) in seen or column.table not in (lower := text.lower()):
            continue
        seen.add(key)
        if column.name in lower and syntax.mentions(text, call.port, column):
            return True
        if "*" in text and (result := rows.result_of(call.answer)):
            is_among = column.name in (str(name).lower() for name in result["columns"])
            if is_among and column.name not in lower and column.table in syntax.tables(text, call.port):
                return True
    return False
