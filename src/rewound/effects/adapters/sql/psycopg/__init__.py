"""psycopg 3, sync and async, and its pools."""

from rewound.effects.adapters.sql.psycopg import commands, errors, offline, pipelines, statements, streams


def install() -> None:
    for part in (offline, errors, commands, statements, streams, pipelines):
        part.install()
