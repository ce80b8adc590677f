"""Reducers, which each turn a policy's decisions into the figure in one column of a scorecard."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewound.limiter.fields import fold, suggestion
from rewound.whatif.engine.distribution import nearest_rank
from rewound.whatif.engine.runner import MEASURES
from rewound.whatif.workloads.totals import Totals

FIELDS = ("allowed", "limit", "remaining", "reset_at", "retry_after_ms", "delay_ms", "at", "cost")


class Columns(dict[str, NDArray[Any]]):
    """A NumPy array for each of `FIELDS`, in input order: `columns["remaining"]` or `columns.remaining`."""

    def __getattr__(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise AttributeError(f"there is no column {name}; {suggestion(name, self)}")
        return self[name]


@dataclass(frozen=True)
class Reducer:
    """`reduce` takes the decisions' `Columns`. `comparable` says that its figure means the same in any strategy."""

    name: str
    reduce: Callable[[Any], Any]
    comparable: bool = False
    from_totals: bool = field(default=False, kw_only=True)  # `reduce` takes `Totals` instead


def quantile(field: str, p: float, name: str | None = None) -> Reducer:
    """Exact, by nearest rank, over all decisions."""
    column = next((each for each in FIELDS if fold(each) == fold(field)), None)
    if column is None:
        raise ValueError(f"there is no column {field!r}; {suggestion(field, FIELDS)}")
    if not 0 <= p <= 1:
        raise ValueError(f"a quantile lies between 0 and 1, as 0.99 does, and {p!r} does not")
    name = name or f"{column}-p{p * 100:g}"

    def of_totals(totals: Totals) -> int | None:
        if column == "remaining" and not totals.strategy.reports_remaining:
            return None
        return totals.distributions[column].quantile(p)

    def of_columns(columns: Columns) -> Any:
        rank = nearest_rank(p, len(columns[column]))
        return np.partition(columns[column], rank)[rank].item()

    return Reducer(name, of_totals, from_totals=True) if column in MEASURES else Reducer(name, of_columns)


DEFAULT_REDUCERS = (
    Reducer("allow-rate", lambda totals: (totals.size - totals.denied) / totals.size, True, from_totals=True),
    Reducer("allow-count", lambda totals: totals.size - totals.denied, True, from_totals=True),
    Reducer("deny-count", lambda totals: totals.denied, True, from_totals=True),
    quantile("retry_after_ms", 0.99, "retry-p99-ms"),
    quantile("remaining", 0.5, "remaining-p50"),
)
