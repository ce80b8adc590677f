"""psycopg2. Its classes are written in C, and their methods are replaced in place, so every subclass follows."""

from rewound.effects.adapters.sql.psycopg2 import connections, copying, cursors, statements


def install() -> None:
    for part in (connections, cursors, statements, copying):
        part.install()
