"""Where a live limiter keeps its keys' state."""

from collections.abc import Callable, Sequence
from typing import Protocol

from rewound.clock import Clock
from rewound.limiter.decision import Decision
from rewound.limiter.model import Strategy

# A key is forgotten only after being cold for this long, so a clock that steps back by less grants nothing.
GRACE_MS = 60_000


class StoreError(RuntimeError):
    """The store could not decide."""


class Keys(Protocol):
    """One policy's keys in a store."""

    @property
    def check(self) -> Callable[[str, float], Decision]: ...

    def check_many(self, keys: Sequence[str], cost: float) -> list[Decision]: ...

    async def acheck_many(self, keys: Sequence[str], cost: float) -> list[Decision]: ...

    def try_out(self, key: str, costs: Sequence[float]) -> list[Decision]:
        """What a check of each cost would give now, with nothing charged."""

    def reset(self, key: str) -> None: ...


class Store(Protocol):
    def open(self, strategy: Strategy, namespace: str, clock: Clock | None) -> Keys: ...
