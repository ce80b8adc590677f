"""Measures each key's peak rate: the most that it sent in any stretch as long as a limit's period."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from rewound.limiter import Strategy
from rewound.whatif.engine import compiler, run, threads
from rewound.whatif.engine.groups import Bools, Floats, Groups, Ints
from rewound.whatif.workloads.workload import Piece, Workload

MOST_LIMITS = 4
_MINUTE, _HOUR = 60_000, 3_600_000
_ROUND_NUMBERS = [float(f"{digit}e{power}") for power in range(-6, 19) for digit in (1, 2, 5)]
_SIGNATURE = "void <- ints floats floats float floats!"


@dataclass(frozen=True)
class Band:
    """The keys whose peak is above `low`, and at most `high`."""

    low: float
    high: float
    keys: int
    denied_keys: int


@dataclass(frozen=True)
class Peaks:
    """`limit` is the edge between two bands."""

    limit: float
    window_ms: float
    bands: tuple[Band, ...]
    is_cost: bool  # the peaks add up costs, not requests

    @property
    def keys(self) -> int:
        return sum(band.keys for band in self.bands)

    @property
    def keys_over(self) -> int:
        return sum(band.keys for band in self.bands if band.low >= self.limit)


@dataclass(frozen=True)
class _Rate:
    window_ms: float
    edges: Floats

    def count(self, peaks: Floats, denied: Bools) -> Ints:
        """[band, (keys, denied keys)]. Rounding hides the drift of a running sum of fractions."""
        bands = self.edges.searchsorted(peaks.round(9)).clip(1, len(self.edges) - 1) - 1
        size = len(self.edges) - 1
        return np.stack([np.bincount(each, minlength=size) for each in (bands, bands[denied])], axis=1)


@dataclass(frozen=True)
class _Found:
    """A key that goes on in other pieces is counted last, from its peak in each and its arrivals near the cuts."""

    counts: Ints
    split_keys: tuple[pl.DataFrame, ...] = ()  # key, peak, denied
    near_cuts: tuple[pl.DataFrame, ...] = ()  # key, at, cost

    def __add__(self, other: "_Found") -> "_Found":
        return _Found(
            self.counts + other.counts, self.split_keys + other.split_keys, self.near_cuts + other.near_cuts
        )


def peak_rates(workload: Workload, strategy: Strategy) -> tuple[Peaks, ...]:
    """One for each of the policy's limits. Periods of over an hour are measured to the minute."""
    facts = workload.facts
    is_cost = not (facts.unit_cost or strategy.ignores_cost)
    is_whole = facts.whole_costs or not is_cost
    limits = _limits(strategy)
    if not limits:
        return ()
    edges = [each for each in _ROUND_NUMBERS if each >= 1 or not is_whole]
    rates = [_Rate(float(window), np.unique([0, limit, *edges])) for limit, window in limits]
    found = workload.fold(partial(_measure, strategy, rates, is_cost), _add, [strategy])
    return tuple(
        Peaks(limit, rate.window_ms, _bands(rate, limit, _counts(rate, each)), is_cost)
        for (limit, _), rate, each in zip(limits, rates, found, strict=True)
    )


def _limits(strategy: Strategy) -> list[tuple[float, float]]:
    """A token bucket's period is the time that it takes to fill, and a calendar quota's the longest it has."""
    if strategy.spec.strategy in ("none", "set"):
        return []
    whole = (strategy.limit, strategy.window_ms or strategy.ttl_ms)
    limits = strategy.spec.limits[:MOST_LIMITS]
    return [(each["limit"], each["period"]) if "period" in each else whole for each in limits]


def _measure(strategy: Strategy, rates: list[_Rate], is_cost: bool, piece: Piece) -> list[_Found]:
    groups = piece.groups
    denied = ~np.logical_and.reduceat(run(strategy, groups).allowed, groups.starts[:-1])
    instants, cost = _in_time_order(groups, groups.cost if is_cost else None)
    found = []
    for rate in rates:
        at = instants // _MINUTE * _MINUTE if rate.window_ms > _HOUR else instants
        peaks = key_peaks(groups.starts, at, cost, rate.window_ms)
        if piece.split:
            keys = pl.DataFrame({"key": piece.keys(np.arange(len(peaks))), "peak": peaks, "denied": denied})
            near = _near_cuts(piece, at, cost, rate.window_ms)
            found.append(_Found(rate.count(peaks[:0], denied[:0]), (keys,), (near,)))
        else:
            found.append(_Found(rate.count(peaks, denied)))
    return found


def _add(some: list[_Found], others: list[_Found]) -> list[_Found]:
    return [a + b for a, b in zip(some, others, strict=True)]


def _in_time_order(groups: Groups, cost: Floats | None) -> tuple[Floats, Floats | None]:
    """A trace's clock may have run backwards."""
    if groups.by_time or np.isin(np.flatnonzero(np.diff(groups.at) < 0) + 1, groups.starts).all():
        return groups.at, cost
    order = np.lexsort((groups.at, np.repeat(groups.key_ids, groups.sizes)))
    return groups.at[order], None if cost is None else cost[order]


def _near_cuts(piece: Piece, at: Floats, cost: Floats | None, window_ms: float) -> pl.DataFrame:
    """A stretch that spans a cut holds only arrivals this close to their key's first or last in a piece."""
    starts = piece.groups.starts
    owner = np.repeat(np.arange(len(starts) - 1), piece.groups.sizes)
    first, last = at[starts[:-1]][owner], at[starts[1:] - 1][owner]
    near = np.flatnonzero((at < first + window_ms) | (at > last - window_ms))
    costs = np.ones(len(near)) if cost is None else cost[near]
    arrivals = pl.DataFrame({"key": piece.keys(owner[near]), "at": at[near], "cost": costs})
    return arrivals.group_by("key", "at").sum()


def _counts(rate: _Rate, found: _Found) -> Ints:
    if not found.split_keys:
        return found.counts
    near = pl.concat(found.near_cuts).sort("key", "at")
    sizes = near.group_by("key", maintain_order=True).len()
    starts = np.concatenate(([0], sizes["len"].to_numpy().cumsum(dtype=np.int64)))
    peaks = key_peaks(starts, near["at"].to_numpy(), near["cost"].to_numpy(), rate.window_ms)
    across = sizes.select("key", peak=peaks, denied=False)
    keys = pl.concat([*found.split_keys, across]).group_by("key").max()
    return found.counts + rate.count(keys["peak"].to_numpy(), keys["denied"].to_numpy())


def _bands(rate: _Rate, limit: float, counts: Ints) -> tuple[Band, ...]:
    """From the lowest to the highest that holds a key, and always those on both sides of the limit."""
    above = int(rate.edges.searchsorted(limit))
    shown = [*np.flatnonzero(counts[:, 0]).tolist(), max(above - 1, 0), min(above, len(counts) - 1)]
    edges = rate.edges.tolist()
    return tuple(
        Band(edges[band], edges[band + 1], int(counts[band, 0]), int(counts[band, 1]))
        for band in range(min(shown), max(shown) + 1)
    )


def key_peaks(starts: Ints, at: Floats, cost: Floats | None, window_ms: float) -> Floats:
    compiled = compiler.worth_compiling(len(at) // 2)

    def scan_share(share: Ints) -> Floats:
        peaks = np.empty(len(share) - 1)
        arguments = (share, at, np.empty(0) if cost is None else cost, window_ms, peaks)
        compiler.call(_scan, _SIGNATURE, arguments, compiled)
        return peaks

    return np.concatenate(threads.spread(scan_share, threads.shares(starts, compiled), len(at)))


def _scan(starts: Any, at: Any, cost: Any, window: float, peaks: Any) -> None:
    """An empty `cost` counts each arrival as one."""
    has_cost = len(cost) > 0
    for group in range(1, len(starts)):
        oldest = starts[group - 1]
        inside = peak = 0.0
        for index in range(oldest, starts[group]):
            inside += cost[index] if has_cost else 1.0
            while at[index] - at[oldest] >= window:
                inside -= cost[oldest] if has_cost else 1.0
                oldest += 1
            peak = max(peak, inside)
        peaks[group - 1] = peak
