"""State in Redis, changed by one atomic script for each transition."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from datetime import timedelta
from math import ceil
from struct import Struct, pack
from typing import Any

from rewound.clock import Clock, ManualClock
from rewound.limiter.decision import Decision, valid_cost, valid_instant, valid_key
from rewound.limiter.fields import duration
from rewound.limiter.model import Strategy
from rewound.limiter.stores import GRACE_MS, Keys, Stamp, StoreError

# As prelude.lua reads it: instant, cost, whether to use the server's clock, whether to charge, expiry.
_REQUEST = Struct("<5d")


class RedisStore:
    """Takes a redis-py client, sync or asyncio.

    Keys expire a minute after they become cold. Under an injected clock the server cannot tell when that is,
    so they expire `ttl` (milliseconds, text such as "1h", or a timedelta) after their last charge, or never.
    """

    def __init__(self, client: Any, *, ttl: float | str | timedelta | None = None) -> None:
        self.client = client
        try:
            self.ttl_ms = 0 if ttl is None else ceil(duration(ttl))
        except ValueError as expected:
            raise ValueError(f"ttl must be {expected}, not {ttl!r}") from None

    def open(self, strategy: Strategy, namespace: str, clock: Clock | None) -> Keys:
        if strategy.transition.script is None:
            raise StoreError(
                f"{strategy.spec.strategy} models other software, in memory only; use MemoryStore"
            )
        return RedisKeys(self, strategy, namespace, clock)


class RedisKeys:
    def __init__(self, store: RedisStore, strategy: Strategy, namespace: str, clock: Clock | None) -> None:
        from redis.exceptions import NoScriptError, RedisClusterException, RedisError

        self._failures, self._flushed = (RedisError, RedisClusterException, OSError), NoScriptError
        self._client = store.client
        self._is_async = inspect.iscoroutinefunction(store.client.execute_command)
        self._script = strategy.transition.script
        self._sha1 = strategy.transition.sha1
        self._params = pack(f"<{len(strategy.params)}d", *strategy.params)
        self._limit = strategy.limit
        self._namespace = f"{namespace}:"
        self._clock = clock
        self._expiry = GRACE_MS if clock is None else store.ttl_ms
        self._stamp: Stamp | None = None

    def check(self, key: str, cost: float) -> Decision:
        return self._run(self._calls([valid_key(key)], valid_cost(cost)))[0]

    def check_many(self, keys: Sequence[str], cost: float) -> list[Decision]:
        return self._run(self._calls(keys, valid_cost(cost)))

    async def acheck_many(self, keys: Sequence[str], cost: float) -> list[Decision]:
        calls = self._calls(keys, valid_cost(cost))
        if not self._is_async:
            from asyncio import to_thread

            return await to_thread(self._run, calls)
        with self._outages():
            if len(calls) != 1:
                return self._decisions(await self._pipeline(calls).execute())
            try:
                return self._decisions([await self._client.evalsha(self._sha1, *calls[0])])
            except self._flushed:
                return self._decisions([await self._client.eval(self._script, *calls[0])])

    def try_out(self, key: str, costs: Sequence[float]) -> list[Decision]:
        return self._run([call for cost in costs for call in self._calls([key], cost, charge=False)])

    def reset(self, key: str) -> None:
        self._require_sync()
        with self._outages():
            if self._stamp:
                self.try_out(key, [0.0])  # only the server knows the time
            self._client.delete(self._stored(key))

    def stamping(self, stamp: Stamp) -> Keys:
        keys = copy(self)
        if self._clock is None:
            keys._stamp = stamp
        else:
            stamp(now := self._clock.now())
            keys._clock = ManualClock(now)
        return keys

    def _run(self, calls: list[tuple[Any, ...]]) -> list[Decision]:
        self._require_sync()
        with self._outages():
            if len(calls) != 1:
                return self._decisions(self._pipeline(calls).execute())
            try:
                return self._decisions([self._client.evalsha(self._sha1, *calls[0])])
            except self._flushed:
                return self._decisions([self._client.eval(self._script, *calls[0])])

    def _pipeline(self, calls: list[tuple[Any, ...]]) -> Any:
        """The first call sends the script itself: retrying a half-run batch would charge some keys twice."""
        pipeline = self._client.pipeline(transaction=False)
        spans_servers = hasattr(self._client, "get_primaries")
        for index, call in enumerate(calls):
            script = ("EVAL", self._script) if index == 0 or spans_servers else ("EVALSHA", self._sha1)
            pipeline.execute_command(*script, *call)
        return pipeline

    def _calls(self, keys: Sequence[str], cost: float, charge: bool = True) -> list[tuple[Any, ...]]:
        now = 0.0 if self._clock is None else valid_instant(self._clock.now())
        request = _REQUEST.pack(now, cost, self._clock is None, charge, self._expiry) + self._params
        return [(1, self._stored(key), request) for key in keys]

    def _stored(self, key: str) -> bytes:
        return (self._namespace + key).encode("utf-8", "surrogatepass")

    def _decisions(self, replies: list[list[int]]) -> list[Decision]:
        if self._stamp:
            for reply in replies:
                self._stamp(reply[4])
        return [Decision(r[0] == 1, self._limit, r[1], r[2], r[3]) for r in replies]

    def _require_sync(self) -> None:
        if self._is_async:
            raise StoreError("this store has an asyncio client; await acheck(), or give it a redis.Redis")

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except self._failures as error:
            raise StoreError(
                f"Redis gave no decision ({error}); check that it is up and reachable"
            ) from error
