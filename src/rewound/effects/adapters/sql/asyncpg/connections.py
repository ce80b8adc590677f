"""asyncpg's connections and pools. In a replay a new connection's protocol has no transport."""

import gc
from collections.abc import KeysView, Mapping, ValuesView
from types import MappingProxyType, SimpleNamespace
from typing import Any
from uuid import UUID

import asyncpg
from asyncpg import connect_utils
from asyncpg.protocol.protocol import BaseProtocol, Protocol

from rewound.effects.adapters.intercepting import housekeeping, intercept, uncovered
from rewound.effects.adapters.sql.asyncpg.values import copied
from rewound.effects.adapters.sql.converters import Converters
from rewound.effects.adapters.sql.offline import inherited, nothing, opens, replace_offline
from rewound.effects.adapters.sql.pool_setup import answers_of, carry, sets_up
from rewound.effects.adapters.sql.postgresql import PORT, server
from rewound.effects.adapters.sql.session import Session
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import Watching


class AsyncpgSession(Session):
    """Its connection is the protocol object."""

    driver, port = "asyncpg", PORT
    converters: Converters = None
    codecs: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, connection: Any) -> None:
        # The protocol keeps its parameters where only C can name them.
        parts = gc.get_referents(connection)
        self.name = next(part for part in parts if type(part) is connect_utils._ConnectionParameters).database

    def go_offline(self, connection: Any) -> None:
        inherited.append(connection)
        is_open = BaseProtocol.is_in_transaction(connection)
        self.settled = "lost" if not BaseProtocol.is_connected(connection) else "open" if is_open else "idle"

    def state(self, connection: Any) -> str:
        return (
            "lost" if not connection.is_connected() else "open" if connection.is_in_transaction() else "idle"
        )

    def autocommits(self, connection: Any) -> bool:
        return not connection.is_in_transaction()

    def adapt(self, owner: Any, value: Any) -> object:
        if isinstance(value, KeysView | ValuesView):
            value = list(value)
        return UUID(int=value.int) if isinstance(value, UUID) else copied(value)


def _connect(
    *, addr: Any, loop: Any, params: Any, config: Any, connection_class: Any, record_class: Any
) -> Any:
    protocol = Protocol(addr, loop.create_future(), params, record_class, loop)
    AsyncpgSession.of(protocol).settled = "idle"
    connection = connection_class(protocol, None, loop, addr, config, params)
    protocol.set_connection(connection)
    return connection


def _close(protocol: Any, *_: Any) -> None:
    AsyncpgSession.of(protocol).settled = "lost"


def _watch_pool(scope: Scope, pool: Any, /, *args: Any, **options: Any) -> Watching:
    _, error = yield None
    if error is None:
        carry(answers_of(pool._queue))


def install() -> None:
    opens(asyncpg.connection, "connect", PORT)
    replace_offline(connect_utils, _connect_addr=_connect, _can_use_connection=lambda *_: True)
    for method in ("close", "abort"):
        housekeeping(Protocol, method)
    replace_offline(
        Protocol,
        close=_close,
        abort=_close,
        is_connected=lambda protocol: AsyncpgSession.of(protocol).settled != "lost",
        is_in_transaction=lambda protocol: AsyncpgSession.of(protocol).settled == "open",
        get_settings=lambda protocol: SimpleNamespace(**server(), clear_type_cache=nothing),
    )
    uncovered(asyncpg.Connection, "add_listener", "asyncpg's LISTEN notifications")
    pool = asyncpg.Pool
    opens(pool, "_async__init__", PORT)
    opens(pool, "_acquire", PORT, "checkout")
    sets_up(pool, "_get_new_connection", lambda pool: pool._queue)  # The pool itself takes no attributes.
    for method in ("release", "close"):
        housekeeping(pool, method)
    for method in ("_acquire", "_async__init__"):
        intercept(pool, method, _watch_pool)
