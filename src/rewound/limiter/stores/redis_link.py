"""A store's own connections to the Redis that an app's client points at. They give up fast, and never retry.

A client's timeouts and retries suit the app's own commands. A check that is sent again may be charged again, and
every request waits for one.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any, NoReturn, TypeVar

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
from redis.backoff import NoBackoff
from redis.exceptions import ClusterDownError, RedisClusterException, RedisError

from rewound.limiter.stores import StoreError

T = TypeVar("T")

_FAILURES = (RedisError, RedisClusterException, OSError)
# Any other failure is an answer, such as WRONGTYPE for one key, and is no reason to stop asking about the rest.
_OUTAGES = (redis.ConnectionError, redis.TimeoutError, ClusterDownError, RedisClusterException, OSError)
# The starts of the settings that a pool adds for its own use.
_POOLS_OWN = ("maint", "orig_", "oss_cluster_", "himport_", "cache")
_SLICES = 25
_ABANDONED_SECONDS = 5.0


class Link:
    """Runs commands, turns their failures into `StoreError`, and asks nothing for `pause` seconds after an outage."""

    def __init__(self, client: Any, timeout: float | None, pause: float) -> None:
        self.is_async = inspect.iscoroutinefunction(client.execute_command)
        self._timeout, self._pause = timeout, pause
        # A cluster's client has no pool to take the settings from.
        self._pool = None if timeout is None else getattr(client, "connection_pool", None)
        self._client = client if self._pool is None else self._new_client()
        self._outage: tuple[float, str] | None = None  # when to ask again, and what went wrong
        self._loop: asyncio.AbstractEventLoop | None = None
        self._running: set[asyncio.Future[Any]] = set()

    def run(self, commands: Callable[..., T], *args: Any) -> T:
        """Calls `commands(client, *args)`."""
        if self.is_async:
            raise StoreError("this store has an asyncio client; await acheck(), or give it a redis.Redis")
        self._take_turn()
        try:
            reply = commands(self._client, *args)
        except _FAILURES as error:
            self._fail(error)
        self._outage = None
        return reply

    async def arun(self, commands: Callable[..., Awaitable[T]], *args: Any, patience: int = 1) -> T:
        """`patience` multiplies the timeout."""
        self._take_turn()
        if self._pool is not None and self._loop is not asyncio.get_running_loop():
            if self._loop:  # A pool's locks and connections belong to one loop.
                self._client = self._new_client()
            self._loop, self._closer = asyncio.get_running_loop(), _until_the_loop_ends(self._client)
            await anext(self._closer)
        try:
            reply = await self._in_time(commands(self._client, *args), patience)
        except _FAILURES as error:
            self._fail(error)
        self._outage = None
        return reply

    def _take_turn(self) -> None:
        """Once the pause is over, one caller asks, and begins another pause for the rest."""
        if outage := self._outage:
            if (now := monotonic()) < outage[0]:
                raise _no_decision(f"not asked, as it failed a moment ago: {outage[1]}")
            self._outage = now + self._pause, outage[1]

    def _fail(self, error: Exception) -> NoReturn:
        self._outage = (monotonic() + self._pause, str(error)) if isinstance(error, _OUTAGES) else None
        raise _no_decision(str(error)) from error

    async def _in_time(self, reply: Awaitable[T], patience: int) -> T:
        if self._timeout is None:
            return await reply
        # Never cancelled: older redis-py would hand the reply to the connection's next user.
        task = asyncio.ensure_future(reply)
        self._running.add(task)
        task.add_done_callback(self._forget)
        # While the app blocks the loop only one slice passes, so that is not taken for an outage.
        for _ in range(_SLICES * patience):
            await asyncio.wait([task], timeout=self._timeout / _SLICES)
            if task.done():
                return task.result()
        raise redis.TimeoutError(f"no reply in {self._timeout * patience:g} s")

    def _forget(self, task: asyncio.Future[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # or asyncio would log that nobody saw it

    def _new_client(self) -> Any:
        assert self._timeout is not None
        # An asyncio socket's timeout only frees the connection: `_in_time` has stopped waiting long before.
        return _client_like(self._pool, self._timeout + _ABANDONED_SECONDS * self.is_async, self.is_async)


async def _until_the_loop_ends(client: Any) -> AsyncGenerator[None, None]:
    """Disconnects `client` when its loop closes its generators. The app closes only the client that it made."""
    try:
        yield
    finally:
        with suppress(*_FAILURES):
            await client.connection_pool.disconnect()


def _no_decision(why: str) -> StoreError:
    return StoreError(f"Redis gave no decision ({why}); check that it is up and reachable")


def _client_like(pool: Any, timeout: float, is_async: bool) -> Any:
    """A client with the address, credentials and TLS settings of `pool`, and no connection in common with it."""
    library: Any = redis.asyncio if is_async else redis
    settings = {
        name: value for name, value in pool.connection_kwargs.items() if not name.startswith(_POOLS_OWN)
    }
    settings |= {
        "retry": library.retry.Retry(NoBackoff(), 0),
        "retry_on_timeout": False,
        "retry_on_error": [],
    }
    timeouts = ["socket_timeout"]
    if "path" not in settings or redis.VERSION >= (5,):  # before that, a Unix socket may have only the one
        timeouts.append("socket_connect_timeout")
    settings |= {name: min(settings.get(name) or timeout, timeout) for name in timeouts}
    if "maint_notifications_config" in inspect.signature(library.ConnectionPool).parameters:
        from redis.maint_notifications import MaintNotificationsConfig  # which would lengthen the timeouts

        settings["maint_notifications_config"] = MaintNotificationsConfig(enabled=False)
    if isinstance(pool, library.BlockingConnectionPool):
        kind, size = (
            library.BlockingConnectionPool,
            {"max_connections": pool.max_connections, "timeout": timeout},
        )
    else:  # A full pool would raise, and a flood of requests would switch the limiter off.
        kind, size = library.ConnectionPool, {"max_connections": 2**31}
    connection = pool.connection_class
    if is_async and redis.VERSION < (5, 2):
        connection = type(connection.__name__, (_NoticesHangUp, connection), {})
    return library.Redis(connection_pool=kind(connection_class=connection, **size, **settings))


class _NoticesHangUp:
    """Has an older pool replace a connection that the server closed while it was idle, as a newer one does."""

    async def can_read_destructive(self: Any) -> bool:
        return bool(self._reader.at_eof() or await super().can_read_destructive())  # type: ignore[misc]
