"""Exact quantiles of whole numbers, in a form that adds up across threads and partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from rewound.limiter.fields import exact


def nearest_rank(share: float, size: int) -> int:
    """The index of item ⌈share·size⌉, with `share` taken as the decimal that was written."""
    return max(1, ceil(exact(share) * size)) - 1


@dataclass(frozen=True)
class Distribution:
    histogram: NDArray[np.int64]  # how often each small value occurred
    large: NDArray[np.float64]  # the others, in any order
    repeats: NDArray[np.int64] | None = None  # set once `large` is sorted and distinct

    def __len__(self) -> int:
        return int(self.histogram.sum() + (len(self.large) if self.repeats is None else self.repeats.sum()))

    def without_zeros(self) -> "Distribution":
        return Distribution(np.concatenate(([0], self.histogram[1:])), self.large, self.repeats)

    def quantile(self, share: float) -> int:
        running = self.histogram.cumsum()
        rank = nearest_rank(share, len(self))
        if rank < running[-1]:
            return int(running.searchsorted(rank, "right"))
        rank -= int(running[-1])
        if self.repeats is None:
            return int(np.partition(self.large, rank)[rank])
        return int(self.large[self.repeats.cumsum().searchsorted(rank, "right")])

    def __add__(self, other: "Distribution") -> "Distribution":
        both: Sequence[Distribution] = (self, other)
        large, where = np.unique(np.concatenate([each.large for each in both]), return_inverse=True)
        weights = [np.ones(len(each.large)) if each.repeats is None else each.repeats for each in both]
        repeats = np.bincount(where, np.concatenate(weights), len(large)).astype(np.int64)
        return Distribution(self.histogram + other.histogram, large, repeats)
