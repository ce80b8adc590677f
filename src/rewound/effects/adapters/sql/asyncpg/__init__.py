"""asyncpg. Connections, pools, prepared statements and cursors all speak through one protocol object."""

from rewound.effects.adapters.sql.asyncpg import codecs, connections, copying, statements, values


def install() -> None:
    for part in (values, connections, codecs, statements, copying):
        part.install()
