"""State in Redis, changed by one atomic script for each transition."""

from collections.abc import Sequence
from copy import copy
from datetime import timedelta
from functools import cached_property
from math import ceil
from struct import Struct, pack
from typing import TYPE_CHECKING, Any, TypeAlias

from rewound.clock import Clock, ManualClock
from rewound.limiter.decision import Decision, valid_cost, valid_instant, valid_key
from rewound.limiter.fields import duration
from rewound.limiter.model import Strategy
from rewound.limiter.stores import GRACE_MS, Keys, Stamp, StoreError

if TYPE_CHECKING:
    from rewound.limiter.stores.redis_link import Link

Duration: TypeAlias = float | str | timedelta  # milliseconds, or text such as "1h"

# As prelude.lua reads it: instant, cost, whether to use the server's clock, whether to charge, expiry.
_REQUEST = Struct("<5d")


class RedisStore:
    """Takes a redis-py client, sync or asyncio, and connects to the same server without changing that client.

    A check waits `timeout` for Redis and is never sent twice. After an outage, checks fail at once for `pause`.
    With `timeout=None` the client itself is used, with its own timeouts and retries.

    Keys expire a minute after they become cold. Under an injected clock the server cannot tell when that is,
    so they expire `ttl` after their last charge, or never.
    """

    def __init__(
        self,
        client: Any,
        *,
        ttl: Duration | None = None,
        timeout: Duration | None = "250ms",
        pause: Duration = "1s",
    ) -> None:
        self.client = client
        self.ttl_ms = 0 if ttl is None else ceil(_milliseconds("ttl", ttl))
        self._timeout = None if timeout is None else _milliseconds("timeout", timeout) / 1000
        self._pause = _milliseconds("pause", pause) / 1000 if pause else 0

    @cached_property
    def _link(self) -> "Link":
        from rewound.limiter.stores.redis_link import Link  # redis-py is an extra

        return Link(self.client, self._timeout, self._pause)

    def open(self, strategy: Strategy, namespace: str, clock: Clock | None) -> Keys:
        if strategy.transition.script is None:
            raise StoreError(
                f"{strategy.spec.strategy} models other software, in memory only; use MemoryStore"
            )
        return RedisKeys(self._link, strategy, namespace, clock, self.ttl_ms)


def _milliseconds(name: str, value: Duration) -> float:
    try:
        return duration(value)
    except ValueError as expected:
        raise ValueError(f"{name} must be {expected}, not {value!r}") from None


class RedisKeys:
    def __init__(
        self, link: "Link", strategy: Strategy, namespace: str, clock: Clock | None, ttl_ms: int
    ) -> None:
        from redis.exceptions import NoScriptError

        self._flushed = NoScriptError
        self._link = link
        self._script = strategy.transition.script
        self._sha1 = strategy.transition.sha1
        self._params = pack(f"<{len(strategy.params)}d", *strategy.params)
        self._limit = strategy.limit
        self._namespace = f"{namespace}:"
        self._bans = bool(strategy.spec.get("ban"))
        self._clock = clock
        self._expiry = GRACE_MS if clock is None else ttl_ms
        self._stamp: Stamp | None = None

    def check(self, key: str, cost: float) -> Decision:
        return self._run(self._calls([valid_key(key)], valid_cost(cost)))[0]

    def check_many(self, keys: Sequence[str], cost: float) -> list[Decision]:
        return self._run(self._calls(keys, valid_cost(cost)))

    async def acheck_many(self, keys: Sequence[str], cost: float) -> list[Decision]:
        calls = self._calls(keys, valid_cost(cost))
        if not self._link.is_async:
            from asyncio import to_thread

            return await to_thread(self._run, calls)
        return self._decisions(await self._link.arun(self._asend, calls, patience=1 + len(calls) // 1000))

    def try_out(self, key: str, costs: Sequence[float]) -> list[Decision]:
        return self._run([call for cost in costs for call in self._calls([key], cost, charge=False)])

    def reset(self, key: str) -> None:
        if self._stamp:
            self.try_out(key, [0.0])  # only the server knows the time
        self._link.run(lambda client: client.delete(*self._stored(key)))

    def stamping(self, stamp: Stamp) -> Keys:
        keys = copy(self)
        if self._clock is None:
            keys._stamp = stamp
        else:
            stamp(now := self._clock.now())
            keys._clock = ManualClock(now)
        return keys

    def _run(self, calls: list[tuple[Any, ...]]) -> list[Decision]:
        return self._decisions(self._link.run(self._send, calls))

    def _send(self, client: Any, calls: list[tuple[Any, ...]]) -> Any:
        if len(calls) != 1:
            return self._pipeline(client, calls).execute()
        try:
            return [client.evalsha(self._sha1, *calls[0])]
        except self._flushed:
            return [client.eval(self._script, *calls[0])]

    async def _asend(self, client: Any, calls: list[tuple[Any, ...]]) -> Any:
        if len(calls) != 1:
            return await self._pipeline(client, calls).execute()
        try:
            return [await client.evalsha(self._sha1, *calls[0])]
        except self._flushed:
            return [await client.eval(self._script, *calls[0])]

    def _pipeline(self, client: Any, calls: list[tuple[Any, ...]]) -> Any:
        """The first call sends the script itself: retrying a half-run batch would charge some keys twice."""
        pipeline = client.pipeline(transaction=False)
        spans_servers = hasattr(client, "get_primaries")
        for index, call in enumerate(calls):
            script = ("EVAL", self._script) if index == 0 or spans_servers else ("EVALSHA", self._sha1)
            pipeline.execute_command(*script, *call)
        return pipeline

    def _calls(self, keys: Sequence[str], cost: float, charge: bool = True) -> list[tuple[Any, ...]]:
        now = 0.0 if self._clock is None else valid_instant(self._clock.now())
        request = _REQUEST.pack(now, cost, self._clock is None, charge, self._expiry) + self._params
        return [(1 + self._bans, *self._stored(key), request) for key in keys]

    def _stored(self, key: str) -> tuple[bytes, ...]:
        """A ban has a Redis key of its own. The braces keep the two on one node of a cluster."""
        name = (self._namespace + ("{:" + key + "}" if self._bans else key)).encode("utf-8", "surrogatepass")
        return (name, name + b":ban") if self._bans else (name,)

    def _decisions(self, replies: list[list[int]]) -> list[Decision]:
        if self._stamp:
            for reply in replies:
                self._stamp(reply[4])
        return [Decision(r[0] == 1, self._limit, r[1], r[2], r[3]) for r in replies]
