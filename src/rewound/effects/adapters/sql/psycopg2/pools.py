"""psycopg2.pool: borrowing is a call only if it fails, and the rollback on return is none."""

from psycopg2.pool import AbstractConnectionPool, SimpleConnectionPool, ThreadedConnectionPool

from rewound.effects.adapters.intercepting import housekeeping
from rewound.effects.adapters.sql.offline import opens
from rewound.effects.adapters.sql.postgresql import PORT


def install() -> None:
    opens(AbstractConnectionPool, "__init__", PORT)
    for pool in (SimpleConnectionPool, ThreadedConnectionPool):
        opens(pool, "getconn", PORT, "checkout")
        housekeeping(pool, "putconn")
