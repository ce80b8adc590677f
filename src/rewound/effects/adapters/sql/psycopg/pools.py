"""psycopg_pool. A replay has none of its workers, which a fork would lose: each borrower gets a new connection."""

from typing import Any

from psycopg_pool import AsyncConnectionPool, AsyncNullConnectionPool, ConnectionPool, NullConnectionPool

from rewound.effects.adapters.connecting import serve_opening
from rewound.effects.adapters.intercepting import housekeeping, intercept, live_only
from rewound.effects.adapters.sql.pool_setup import answers_of, carry, sets_up
from rewound.effects.adapters.sql.postgresql import PORT
from rewound.effects.adapters.sql.psycopg.offline import watch_connect
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import Watching
from rewound.effects.patching import Function


def _watch_borrow(scope: Scope, pool: Any, /, *args: Any, **options: Any) -> Watching:
    yield from watch_connect(scope)
    carry(answers_of(pool))


def _serve_borrow(live: Function, pool: Any, /, *args: Any, **options: Any) -> Any:
    serve_opening(PORT)
    return live(pool, *args, **options) if pool.closed else pool._connect()


def _serve_close(live: Function, pool: Any, /, *args: Any, **options: Any) -> None:
    pool._closed = True


def install() -> None:
    for pool in (ConnectionPool, AsyncConnectionPool):
        sets_up(pool, "_connect", lambda pool: pool)
        intercept(pool, "getconn", _watch_borrow, _serve_borrow)
        intercept(pool, "close", serve=_serve_close)
        for method in ("_start_workers", "_reset_connection", "check"):
            housekeeping(pool, method)
        if hasattr(pool, "check_connection"):  # Since psycopg-pool 3.2.
            housekeeping(pool, "_check_connection")
    for any_pool in (ConnectionPool, AsyncConnectionPool, NullConnectionPool, AsyncNullConnectionPool):
        for method in ("_start_workers", "_start_initial_tasks", "wait", "check", "putconn", "__del__"):
            if method in vars(any_pool):
                live_only(any_pool, method)
