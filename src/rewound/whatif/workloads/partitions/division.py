"""Where to cut the traffic, worked out from a sample of it.

Keys go to partitions by their hash. A key too large for one partition gets a chain of its own, cut by time.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, sqrt
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rewound.traffic import View
from rewound.whatif.engine.groups import Floats, Ints, stable_order

# What a row takes while its partition is worked on, in bytes, apart from the copies of its key.
ROW_BYTES, _KEY_COPIES = 200, 4
_MOST_BYTES = 400_000_000  # larger partitions are no faster
_SLOT_SHIFT = 48
_SLOTS = 1 << (64 - _SLOT_SHIFT)
_SAMPLES = 256  # at the least, of each batch and of each partition
_LEAST_PART_ROWS = 256


def partition_bytes(budget: int, lanes: int) -> int:
    return min(budget // lanes, _MOST_BYTES)


def workable_bytes(wanted: int, rows: int) -> int:
    """A shuffle has a part for each pair of partitions, so a tiny budget would never finish. It gets this much."""
    return max(wanted, ceil(ROW_BYTES * sqrt(rows * _LEAST_PART_ROWS)))


def frame_bytes(frame: pl.DataFrame) -> int:
    return ROW_BYTES * frame.height + _KEY_COPIES * int(frame.select(pl.col(pl.String)).estimated_size())


def sample_of(frame: pl.DataFrame, views: Sequence[View], size: int, seed: int) -> pl.DataFrame:
    """Some rows, each with its `row` in the frame and the number of `rows` that it stands for."""
    every = max(_SAMPLES, size // ROW_BYTES // _SAMPLES)
    count = max(frame.height // every, min(frame.height, _SAMPLES))
    rows = np.random.default_rng(seed).choice(frame.height, count, replace=False, shuffle=False)
    keys = pl.col(sorted({view.key for view in views}))
    return frame[rows].select(
        pl.col("at", *(view.selected for view in views if view.selected)),
        keys.hash(seed),
        keys.str.len_bytes().name.suffix("_bytes"),
        row=pl.Series(rows),
        rows=frame.height / count,
    )


@dataclass(frozen=True)
class Cuts:
    """Points in the order of decisions, which is by time and then by input row."""

    at: NDArray[Any]
    rows: Ints

    @staticmethod
    def of(sample: pl.DataFrame, size: int) -> "Cuts":
        ordered = sample.sort("at", "row")
        chosen = ordered[_fill(ordered["bytes"].to_numpy(), size)[1:]]
        return Cuts(chosen["at"].to_numpy(), chosen["row"].to_numpy())

    @property
    def stretches(self) -> int:
        return len(self.at) + 1

    def place(self, at: NDArray[Any], rows: NDArray[Any]) -> Ints:
        """The stretch that each arrival lies in."""
        places = self.at.searchsorted(at)
        tied = np.flatnonzero(np.append(self.at, np.inf)[places] == at)
        if len(tied):
            # The first cut at an instant stands for that instant, so that one number orders by both.
            span = int(max(self.rows.max(), rows.max())) + 1
            points = self.at.searchsorted(self.at) * span + self.rows
            places[tied] = points.searchsorted(places[tied] * span + rows[tied], "right")
        return places


@dataclass(frozen=True)
class Division:
    """One view's partitions: first those of whole keys, then each huge key's in order of time."""

    view: View
    seed: int
    whole_starts: Ints  # each partition's first slot
    huge: Mapping[int, Cuts]  # by the key's hash
    timeline: Cuts  # for the models whose keys interact

    @staticmethod
    def of(view: View, sample: pl.DataFrame, size: int, seed: int) -> "Division":
        weight = pl.col("rows") * (ROW_BYTES + _KEY_COPIES * pl.col(f"{view.key}_bytes"))
        sample = sample.filter(view.selected or pl.lit(True)).select("at", "row", hash=view.key, bytes=weight)
        is_huge = pl.col("bytes").sum().over("hash") > size
        chains = sample.filter(is_huge).partition_by("hash")
        others = sample.filter(~is_huge)
        by_slot = np.bincount(_slots(others["hash"].to_numpy()), others["bytes"].to_numpy(), _SLOTS)
        huge = {chain["hash"][0]: Cuts.of(chain, size) for chain in chains}
        return Division(view, seed, np.array(_fill(by_slot, size)), huge, Cuts.of(sample, size))

    @property
    def chains(self) -> list[int | None]:
        """For each partition, the hash of its huge key."""
        links = (key for key, cuts in self.huge.items() for _ in range(cuts.stretches))
        return [*[None] * len(self.whole_starts), *links]

    def place(self, frame: pl.DataFrame) -> NDArray[Any]:
        hashes = frame[self.view.key].hash(self.seed).to_numpy()
        first = len(self.whole_starts)
        by_slot = np.arange(first, dtype=np.uint32).repeat(np.diff(self.whole_starts, append=_SLOTS))
        places = by_slot[_slots(hashes)]
        for key, cuts in self.huge.items():
            own = np.flatnonzero(hashes == np.uint64(key))
            places[own] = first + cuts.place(frame["at"].to_numpy()[own], frame["row"].to_numpy()[own])
            first += cuts.stretches
        return places


def _slots(hashes: NDArray[np.uint64]) -> Ints:
    return (hashes >> np.uint64(_SLOT_SHIFT)).view(np.int64)


def _fill(weights: NDArray[Any], size: int) -> list[int]:
    """Where each run of items starts, when a run takes as many as fit in `size`, and at least one."""
    running: Floats = np.concatenate(([0], weights.cumsum()))
    starts = [0]
    while (end := int(running.searchsorted(running[starts[-1]] + size, "right")) - 1) < len(weights):
        if (start := max(end, starts[-1] + 1)) == len(weights):
            break
        starts.append(start)
    return starts


def runs_of(weights: Sequence[int], size: int) -> list[slice]:
    starts = _fill(np.array(weights), size)
    return list(map(slice, starts, [*starts[1:], len(weights)]))


def positions_by_place(places: NDArray[Any]) -> Iterator[tuple[int, Ints]]:
    """Each place that occurs, and its positions in ascending order."""
    sizes = np.bincount(places)
    order = places.astype(np.uint16).argsort(kind="stable") if len(sizes) < 1 << 16 else stable_order(places)
    shares = np.split(order, sizes.cumsum()[:-1])
    return ((place, share) for place, share in enumerate(shares) if len(share))
