"""psycopg_pool. A replay has none of its workers, which a fork would lose: each borrower gets a new connection."""

from typing import Any

from psycopg_pool import AsyncConnectionPool, AsyncNullConnectionPool, ConnectionPool, NullConnectionPool

from rewound.effects.adapters.connecting import opening
from rewound.effects.adapters.patching import Function, around, housekeeping, live_only
from rewound.effects.adapters.sql.pool_setup import answers_of, carry, setting_up
from rewound.effects.adapters.sql.psycopg.offline import PORT, note_server
from rewound.effects.gateway import replaying


def _connect(live: Function, pool: Any, *args: Any, **options: Any) -> Any:
    with setting_up(pool):
        return live(pool, *args, **options)


async def _async_connect(live: Function, pool: Any, *args: Any, **options: Any) -> Any:
    with setting_up(pool):
        return await live(pool, *args, **options)


def _lent(pool: Any, connection: Any) -> Any:
    carry(answers_of(pool))
    return note_server(connection)


def _borrow(live: Function, pool: Any, *args: Any, **options: Any) -> Any:
    with opening(PORT):
        if replaying() and not pool.closed:
            return pool._connect()
        return _lent(pool, live(pool, *args, **options))


async def _async_borrow(live: Function, pool: Any, *args: Any, **options: Any) -> Any:
    with opening(PORT):
        if replaying() and not pool.closed:
            return await pool._connect()
        return _lent(pool, await live(pool, *args, **options))


def _stop_workers(live: Function, pool: Any) -> Any:
    return [] if replaying() else live(pool)


async def _async_stop_workers(live: Function, pool: Any) -> Any:
    return [] if replaying() else await live(pool)


def install() -> None:
    around(ConnectionPool, "_connect", _connect)
    around(AsyncConnectionPool, "_connect", _async_connect)
    around(ConnectionPool, "getconn", _borrow)
    around(AsyncConnectionPool, "getconn", _async_borrow)
    around(ConnectionPool, "_signal_stop_worker", _stop_workers)
    around(AsyncConnectionPool, "_signal_stop_worker", _async_stop_workers)
    for pool in (ConnectionPool, AsyncConnectionPool):
        for method in ("_start_workers", "_check_connection", "_reset_connection", "check"):
            housekeeping(pool, method)
    for any_pool in (ConnectionPool, AsyncConnectionPool, NullConnectionPool, AsyncNullConnectionPool):
        for method in ("_start_workers", "_start_initial_tasks", "wait", "check", "putconn"):
            if method in vars(any_pool):
                live_only(any_pool, method)
