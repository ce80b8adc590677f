"""Exact quantiles over partitions, without keeping every distinct value.

Large values are first counted in narrow bands. A quantile that falls in one is then looked up in a second replay,
which keeps that band's values alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rewound.limiter import Strategy
from rewound.whatif.engine import Distribution, run
from rewound.whatif.engine.driver import BINS
from rewound.whatif.engine.groups import Floats
from rewound.whatif.workloads.totals import Totals
from rewound.whatif.workloads.workload import Piece, Workload

_DROPPED_BITS = 42  # of a double's 52, which leaves 1,024 bands to each doubling


def banded(totals: Totals) -> Totals:
    bands = {name: replace(each, large=_bands(each.large)) for name, each in totals.distributions.items()}
    return replace(totals, distributions={name: each.compacted() for name, each in bands.items()})


def refined(workload: Workload, totals: Totals) -> Totals:
    """Undoes `banded`, on demand."""

    def within(measure: str, band: int) -> Distribution:
        job = partial(_within, totals.strategy, measure, band)
        return workload.fold(job, Distribution.__add__, [totals.strategy])

    exact = {
        name: _Refined(each.histogram, each.large, each.repeats, within=partial(within, name))
        for name, each in totals.distributions.items()
    }
    return replace(totals, distributions=exact)


@dataclass(frozen=True)
class _Refined(Distribution):
    within: Callable[[int], Distribution] = field(kw_only=True)

    def item(self, rank: int) -> int:
        if (band := super().item(rank)) < BINS:
            return band
        assert self.repeats is not None
        below = self.histogram.sum() + self.repeats[self.large < band].sum()
        return self.within(band).item(rank - int(below))


def _bands(values: Floats) -> Floats:
    return (values.view(np.int64) >> _DROPPED_BITS << _DROPPED_BITS).view(np.float64)


def _within(strategy: Strategy, measure: str, band: int, piece: Piece) -> Distribution:
    whole = run(strategy, piece.groups, distributions=True).distributions[measure]
    inside = _bands(whole.large) == band
    repeats = None if whole.repeats is None else whole.repeats[inside]
    return Distribution(np.zeros(1, np.int64), whole.large[inside], repeats)
