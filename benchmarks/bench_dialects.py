"""Each dialect against `gcra` on the compiled engine, on three shapes of traffic; and live, against `limits`."""

import os
from dataclasses import replace
from functools import partial
from unittest import mock

import limits
import numpy as np
import polars as pl

from benchmarks.harness import costs, faster, heading, race
from rewound.limiter import Limiter, build_strategy
from rewound.whatif.engine import group, run, threads

ARRIVALS = 2_000_000
CHECKS = 50_000
GCRA, SWEPT = "gcra 100/1m burst=20", "nginx rate=10r/m burst=20"
POLICIES = [
    "nginx rate=100r/m burst=20",
    "nginx rate=10r/s burst=20 nodelay; rate=100r/m burst=50",
    SWEPT,
    *(
        f"limits 100/minute window={window} storage={storage}"
        for window in ("fixed", "moving", "sliding")
        for storage in ("memory", "redis")
    ),
    "flask-limiter 10/second;100/minute",
    "slowapi 10/second;100/minute window=moving",
    "drf 100/min",
    "drf 60/min;1000/day",
    "express-rate-limit 100/1m",
    "rack-attack 10/1s; 100/1m",
    "django-ratelimit 100/m",
    "haproxy 100/1m",
]
PENALISED = ["gcra 100/1m burst=20 ban=10m", "sliding-window 100/1m ban=10m count_denied"]


def shapes(rng):
    """Key ids, numbered in order of first appearance as a reader numbers them."""
    clients = (ARRIVALS / 25 * rng.random(ARRIVALS) ** 6).astype(np.int64)
    _, first, ids = np.unique(clients, return_index=True, return_inverse=True)
    yield "many clients, a few of them busy", first.argsort().argsort()[ids]
    yield "one hot key", np.zeros(ARRIVALS, np.int64)
    yield "every key distinct", np.arange(ARRIVALS)


def decide(strategy, groups):
    # A copy has nothing cached, so putting arrivals back in order of time is paid for in every round.
    return run(strategy, replace(groups))


def against_gcra(policies, groups, suffix=""):
    strategies = list(map(build_strategy, [GCRA, *policies]))
    gcra, *dialects = race(*(partial(decide, each, groups) for each in strategies))
    for policy, strategy, seconds in zip(policies, strategies[1:], dialects, strict=True):
        name = f"`{policy}`" + ", with its idle sweep" * strategy.keys_interact + suffix
        target = None if policy in PENALISED else 8 if strategy.keys_interact else 4
        costs(name, seconds / ARRIVALS, gcra / ARRIVALS, at_most=target)


def live(rng):
    heading("A live check in a dialect, against the same decision and statistics from `limits` in memory")
    keys, item = [f"client{n}" for n in rng.integers(0, 200, CHECKS)], limits.parse("100/minute")
    for name, window in limits.strategies.STRATEGIES.items():

        def ours(name=name):
            check = Limiter(f"limits 100/minute window={name}").check
            return [check(key) for key in keys]

        def theirs(window=window):
            limiter = window(limits.storage.MemoryStorage())
            return [(limiter.hit(item, key), limiter.get_window_stats(item, key)) for key in keys]

        faster(name, *(seconds / CHECKS for seconds in race(ours, theirs, rounds=3)))


def main():
    os.environ["REWOUND_ENGINE"] = "compiled"
    rng = np.random.default_rng(7)
    at = 1_700_000_000_000.0 + np.sort(rng.integers(0, 3_600_000, ARRIVALS))
    for shape, key_ids in shapes(rng):
        names = pl.int_range(key_ids.max() + 1, eager=True).cast(pl.String)
        groups = replace(group(key_ids, at, by_time=True), names=names)
        heading(f"Dialects against gcra, per decision on one core: {shape}")
        with mock.patch.object(threads, "CORES", 1):
            against_gcra(POLICIES + PENALISED, groups)
        # Keys that interact cannot be shared out among cores, so this is the one ratio that grows with them.
        against_gcra([SWEPT], groups, f", on {threads.CORES} cores")
    live(rng)


if __name__ == "__main__":
    main()
