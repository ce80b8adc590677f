"""psycopg 3, sync and async, and its pools."""

from rewound.effects.adapters.sql.psycopg import errors, offline, statements, transactions


def install() -> None:
    for part in (offline, errors, transactions, statements):
        part.install()
