"""The live limiter."""

from collections.abc import Iterable
from copy import copy
from typing import Protocol

from rewound.clock import Clock
from rewound.limiter.decision import Decision, valid_cost, valid_key
from rewound.limiter.grammar import Policy, build_strategy
from rewound.limiter.stores import Stamp, Store, StoreError, peek
from rewound.limiter.stores.memory import MemoryStore


class Observer(Protocol):
    def observe(self, key: str, cost: float = 1, at: float | None = None) -> None: ...


class Limiter:
    """Enforces a policy. Without a `clock` it uses the store's own: this machine's, or the Redis server's."""

    def __init__(
        self,
        policy: Policy,
        store: Store | None = None,
        clock: Clock | None = None,
        *,
        name: str | None = None,
        prefix: str | None = None,
        shadow: Observer | None = None,
    ) -> None:
        self.strategy = build_strategy(policy)
        self.spec = self.strategy.spec
        self.store = MemoryStore() if store is None else store
        self.clock = clock
        self.name = name
        self.shadow = shadow
        # The digest is there under any prefix: one policy's state is nonsense to another.
        self._namespace = f"{prefix or name or 'rewound'}:{self.spec.digest}"
        self.prefix = prefix or self._namespace
        self._keys = self.store.open(self.strategy, self._namespace, clock)
        self._check = self._keys.check

    def check(self, key: str, cost: float = 1) -> Decision:
        """Decides, and charges the key if it is allowed."""
        if self.shadow is None:
            return self._check(key, cost)
        # The live check comes first, so that an invalid one, which is no arrival, never reaches the shadow.
        at = None if self.clock is None else self.clock.now()
        try:
            decision = self._check(key, cost)
        except StoreError:
            self.shadow.observe(key, cost, at)
            raise
        self.shadow.observe(key, cost, at)
        return decision

    def check_many(self, keys: Iterable[str], cost: float = 1) -> list[Decision]:
        """One independent check for each key, in order, in one round trip."""
        return self._keys.check_many(self._arrive(keys, cost), cost)

    async def acheck(self, key: str, cost: float = 1) -> Decision:
        return (await self._keys.acheck_many(self._arrive([key], cost), cost))[0]

    async def acheck_many(self, keys: Iterable[str], cost: float = 1) -> list[Decision]:
        return await self._keys.acheck_many(self._arrive(keys, cost), cost)

    def peek(self, key: str) -> Decision:
        """What the key has left now, and whether a check of cost 1 would pass. Charges nothing."""
        return peek(self._keys, valid_key(key))

    def reset(self, key: str) -> None:
        """Makes the key cold."""
        self._keys.reset(valid_key(key))

    def stamping(self, stamp: Stamp) -> "Limiter":
        """This limiter for one use, telling `stamp` when it decided: only the store may know."""
        twin = copy(self)
        twin.name = None  # or an adapter would take its use for a second one
        twin._keys = self._keys.stamping(stamp)
        twin._check = twin._keys.check
        return twin

    def _arrive(self, keys: Iterable[str], cost: float) -> list[str]:
        if isinstance(keys, str):
            raise TypeError("a batch takes a list of keys; use check() for one key")
        batch = list(map(valid_key, keys))
        if self.shadow is not None:
            for key in batch:
                self.shadow.observe(key, valid_cost(cost), self.clock.now() if self.clock else None)
        return batch

    def __repr__(self) -> str:
        return f"Limiter({str(self.spec)!r}, name={self.name!r})"
