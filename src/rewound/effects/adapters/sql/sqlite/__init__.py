"""The standard library's sqlite3, and aiosqlite on top of it.

The methods are replaced on sqlite3's own classes, since a connection is often opened before recording starts.
"""

from rewound.effects.adapters.sql.sqlite import connections, fetching, rows, statements


def install() -> None:
    rows.check_interpreter()
    for part in (connections, statements, fetching):
        part.install()
