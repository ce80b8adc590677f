"""asyncpg. Connections, pools, prepared statements and cursors all speak through one protocol object."""

from rewound.effects.adapters.sql.asyncpg import connections, statements, values


def install() -> None:
    for part in (values, connections, statements):
        part.install()
