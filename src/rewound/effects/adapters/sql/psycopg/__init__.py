"""psycopg 3, sync and async, and its pools."""

from rewound.effects.adapters.sql.psycopg import commands, errors, offline, statements


def install() -> None:
    for part in (offline, errors, commands, statements):
        part.install()
