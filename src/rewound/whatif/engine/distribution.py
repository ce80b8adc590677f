"""Exact quantiles of whole numbers, in a form that adds up across threads and partitions."""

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
        return self.item(nearest_rank(share, len(self)))

    def item(self, rank: int) -> int:
        running = self.histogram.cumsum()
        if rank < running[-1]:
            return int(running.searchsorted(rank, "right"))
        rank -= int(running[-1])
        if self.repeats is None:
            return int(np.partition(self.large, rank)[rank])
        return int(self.large[self.repeats.cumsum().searchsorted(rank, "right")])

    def compacted(self) -> "Distribution":
        """The same values, with no empty bins at the end and each large value once."""
        histogram = self.histogram[: np.flatnonzero(self.histogram).max(initial=0) + 1].copy()
        if self.repeats is None:
            return Distribution(histogram, *np.unique(self.large, return_counts=True))
        large, where = np.unique(self.large, return_inverse=True)
        return Distribution(histogram, large, np.bincount(where, self.repeats, len(large)).astype(np.int64))

    def __add__(self, other: "Distribution") -> "Distribution":
        short, long = sorted((self.compacted(), other.compacted()), key=lambda each: len(each.histogram))
        assert short.repeats is not None and long.repeats is not None
        long.histogram[: len(short.histogram)] += short.histogram
        large, repeats = np.append(short.large, long.large), np.append(short.repeats, long.repeats)
        return Distribution(long.histogram, large, repeats).compacted()
