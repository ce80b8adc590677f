"""Where a live limiter keeps its keys' state."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from msgspec.structs import replace

from rewound.clock import Clock
from rewound.limiter.decision import Decision
from rewound.limiter.model import Strategy

# A key is forgotten only after being cold for this long, so a clock that steps back by less grants nothing.
GRACE_MS = 60_000


Stamp: TypeAlias = Callable[[float], None]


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

    def stamping(self, stamp: Stamp) -> "Keys":
        """The same keys, telling `stamp` the instant of each decision, or once that of a whole batch."""


class Store(Protocol):
    def open(self, strategy: Strategy, namespace: str, clock: Clock | None) -> Keys: ...


def peek(keys: Keys, key: str) -> Decision:
    standing, next_check = keys.try_out(key, (0.0, 1.0))
    return replace(
        next_check, remaining=standing.remaining if next_check.allowed else 0, reset_at=standing.reset_at
    )
