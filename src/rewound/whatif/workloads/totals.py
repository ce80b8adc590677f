"""A policy's decisions on some traffic, summed up in a form that adds across partitions."""

from collections.abc import Mapping
from dataclasses import dataclass

from rewound.limiter import Strategy
from rewound.whatif.engine import Distribution


@dataclass(frozen=True)
class Totals:
    """The counts and distributions that the built-in reducers need."""

    strategy: Strategy
    size: int
    denied: int
    distributions: Mapping[str, Distribution]
