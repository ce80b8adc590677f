"""A trace in memory: a header, and its steps as packed columns."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, overload

import msgspec
from msgspec import UNSET, UnsetType

from rewound.limiter import Decision

TRACE_FORMAT_VERSION = 1
MAX_STEPS = 50_000_000
DECISION_FIELDS = ("allowed", "limit", "remaining", "reset_at", "retry_after_ms", "delay_ms")
# The array type of each column. `key` indexes `Steps.keys`; `delay_ms` is there only if a step was delayed.
COLUMN_TYPES = {"key": "I", "cost": "d", "at": "d", **dict.fromkeys(DECISION_FIELDS, "d"), "allowed": "B"}

T = TypeVar("T")


class StrategyIdentity(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    name: str
    limit: int | float
    window_ms: int | float | None = None
    ttl_ms: int | float


class Fingerprint(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """What the trace was recorded on. Without an `engine`, that was throttlekit."""

    engine: Literal["rewound"] | UnsetType = UNSET
    spec: dict[str, Any]
    strategy: StrategyIdentity
    clock: str
    axis: str
    policy: Any
    lua_sha1: str | None
    prefix: str | None = None

    @property
    def from_throttlekit(self) -> bool:
        return self.engine is UNSET


class Step(msgspec.Struct, frozen=True):
    key: str
    cost: float
    at: float
    decision: Decision


class LazyRows(Sequence[T]):
    """A sequence that makes an object only for the rows that are asked for."""

    def __init__(self, size: int, make: Callable[[int], T]) -> None:
        self._size = size
        self._make = make

    def __len__(self) -> int:
        return self._size

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        rows = range(self._size)
        return list(map(self._make, rows[index])) if isinstance(index, slice) else self._make(rows[index])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence) or len(other) != len(self):
            return False
        return all(mine == theirs for mine, theirs in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return f"<{self._size:,} rows>"


def number(value: float) -> Any:
    """A whole double as an int."""
    return int(value) if value % 1 == 0 else float(value)


def decision_at(columns: Mapping[str, Any], row: int) -> Decision:
    rest = (number(columns[name][row]) for name in DECISION_FIELDS[1:] if name in columns)
    return Decision(bool(columns["allowed"][row]), *rest)


class Steps(LazyRows[Step]):
    def __init__(self, keys: Sequence[str], columns: "Mapping[str, array[Any]]") -> None:
        def make(row: int) -> Step:
            cost, at = number(columns["cost"][row]), number(columns["at"][row])
            return Step(keys[columns["key"][row]], cost, at, decision_at(columns, row))

        super().__init__(len(columns["at"]), make)
        self.keys = keys
        self.columns = columns

    def __reduce__(self) -> tuple[Any, ...]:
        return Steps, (self.keys, self.columns)


@dataclass(frozen=True)
class Trace:
    fingerprint: Fingerprint
    steps: Steps
    redacted: bool = False
    truncated: bool = False
    dropped: int = 0
    version: int = TRACE_FORMAT_VERSION

    def kept_prefix(self) -> "Trace":
        """Just the part that was kept, as a trace in its own right. It says nothing about what was dropped."""
        return replace(self, truncated=False, dropped=0)
