"""asyncpg. Connections, pools, prepared statements and cursors all speak through one protocol object."""

from rewound.effects.adapters.sql.asyncpg import connections, copying, statements, values


def install() -> None:
    for part in (values, connections, statements, copying):
        part.install()
