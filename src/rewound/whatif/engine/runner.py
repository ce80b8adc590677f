"""One strategy over grouped arrivals, on all cores."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rewound.limiter import Strategy
from rewound.whatif.engine import compiler, threads
from rewound.whatif.engine.distribution import Distribution
from rewound.whatif.engine.driver import BINS, DELAY, REMAINING, RESET, RETRY, SIGNATURE, drive
from rewound.whatif.engine.groups import Bools, Carry, Floats, Groups, Ints, take

COLUMNS = {"remaining": REMAINING, "reset_at": RESET, "retry_after_ms": RETRY, "delay_ms": DELAY}
MEASURES = {name: index for name, index in COLUMNS.items() if index != RESET}
_NO_FLOATS, _NO_INTS = np.empty(0), np.empty(0, np.int64)


@dataclass(frozen=True)
class Decisions:
    """In the order of the groups that they were run on."""

    allowed: Bools
    columns: dict[str, Floats]
    distributions: dict[str, Distribution]

    @property
    def denied(self) -> int:
        return len(self.allowed) - int(np.count_nonzero(self.allowed))


def load(strategy: Strategy) -> None:
    compiler.compile_function(strategy.transition.step, compiler.STEP)
    compiler.compile_function(drive, SIGNATURE)


def run(
    strategy: Strategy, groups: Groups, *, columns: bool = False, distributions: bool = False
) -> Decisions:
    if strategy.spec.strategy == "none" and not columns and not distributions:
        return Decisions(np.ones(len(groups), bool), {}, {})
    if (elsewhere := groups.decided.get(strategy.spec.digest)) is not None:
        return of_columns(*elsewhere(groups.rows))
    if strategy.skips_empty_key and (skipped := np.isin(groups.key_ids, groups.empty_keys)).any():
        return _run_on(
            np.flatnonzero(np.repeat(~skipped, groups.sizes)), strategy, groups, columns or distributions
        )
    if strategy.keys_interact:
        return _run_on(np.arange(len(groups)), strategy, groups, columns or distributions)
    return run_rows(
        strategy, groups.starts, groups.at, groups.cost, None, groups.carry, columns, distributions
    )


def _run_on(positions: Ints, strategy: Strategy, groups: Groups, columns: bool) -> Decisions:
    """Runs only some arrivals, or all in another order. The rest pass untouched."""
    who = None
    starts = positions.searchsorted(groups.starts)
    if strategy.keys_interact:
        order = groups.chronological
        positions = order if len(positions) == len(order) else order[np.isin(order, positions, kind="table")]
        who = take(np.repeat(np.arange(len(groups.sizes)), groups.sizes), positions)
        starts = np.array([0, len(positions)])
    cost = None if groups.cost is None else take(groups.cost, positions)
    part = run_rows(strategy, starts, take(groups.at, positions), cost, who, groups.carry, columns, False)
    allowed = np.ones(len(groups), bool)
    allowed[positions] = part.allowed
    whole = {
        name: np.ceil(groups.at) if name == "reset_at" else np.zeros(len(groups)) for name in part.columns
    }
    for name, column in part.columns.items():
        whole[name][positions] = column
    return of_columns(allowed, whole)


def of_columns(allowed: Bools, columns: dict[str, Floats]) -> Decisions:
    distributions = {}
    for name in MEASURES.keys() & columns.keys():
        small = columns[name] < BINS
        histogram = np.bincount(columns[name][small].astype(np.int64), minlength=BINS)
        distributions[name] = Distribution(histogram, columns[name][~small])
    return Decisions(allowed, columns, distributions)


def run_rows(
    strategy: Strategy,
    starts: Ints,
    at: Floats,
    cost: Floats | None,
    who: Ints | None,
    carry: Carry | None,
    columns: bool,
    distributions: bool,
) -> Decisions:
    compiled = compiler.worth_compiling(len(at))
    step = strategy.transition.step
    model = (
        compiler.compile_function(step, compiler.STEP) if compiled else step,
        np.array(strategy.params, float),
        np.array(strategy.cold, float),
    )
    arrivals = (at, _NO_FLOATS if cost is None else cost, _NO_INTS if who is None else who)
    allowed = np.empty(len(at), bool)
    kept = np.empty((len(COLUMNS), len(at) if columns else 0))
    carried = carry.before.get(strategy.spec.digest) if carry else None

    def run_share(share: Ints) -> tuple[Ints, Floats]:
        row, end = int(share[0]), int(share[-1])
        counts = np.zeros((len(MEASURES), BINS + 1 if distributions else 0), np.int64)
        overflow = np.empty(
            (len(MEASURES), end - row if distributions else 0)
        )  # untouched pages cost nothing
        state = np.array(strategy.new_state()) if carried is None else carried.copy()
        warm = carried is not None
        while True:
            arguments = (*model, state, share, *arrivals, row, warm, allowed, kept, counts, overflow)
            row = compiler.call(drive, SIGNATURE, arguments, compiled)
            if row >= end:
                break
            state, warm = np.concatenate((state, np.zeros(len(state)))), True
            state[0] = len(state)
        if carry:
            carry.after[strategy.spec.digest] = state
        return counts, overflow

    shares = _shares(starts, threads.available(len(at)) if compiled else 1)
    tallies = threads.spread(run_share, shares, len(at))
    return Decisions(
        allowed,
        {name: kept[index] for name, index in COLUMNS.items() if columns},
        {name: _distribution(tallies, index, len(at)) for name, index in MEASURES.items() if distributions},
    )


def _shares(starts: Ints, count: int) -> list[Ints]:
    """Whole groups, with about as many arrivals in each share."""
    cuts = np.unique(starts.searchsorted(np.linspace(0, starts[-1], count + 1)))
    return [starts[first : last + 1] for first, last in pairwise(cuts)] or [starts]


def _distribution(tallies: list[tuple[Ints, Floats]], measure: int, size: int) -> Distribution:
    histogram = np.sum([counts[measure, :BINS] for counts, _ in tallies], axis=0)
    large = np.concatenate([overflow[measure, : counts[measure, BINS]] for counts, overflow in tallies])
    histogram[0] = size - len(large) - histogram.sum()
    return Distribution(histogram, large)
