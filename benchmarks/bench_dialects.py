"""Each dialect against `gcra` on the compiled engine, per decision, on three shapes of traffic."""

import os
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.harness import costs, heading, race
from rewound.limiter import build_strategy
from rewound.whatif.engine import group, run

ARRIVALS = 2_000_000
POLICIES = [
    "nginx rate=100r/m burst=20",
    "nginx rate=10r/s burst=20 nodelay; rate=100r/m burst=50",
    "nginx rate=10r/m burst=20",
    *(
        f"limits 100/minute window={window} storage={storage}"
        for window in ("fixed", "moving", "sliding")
        for storage in ("memory", "redis")
    ),
    "flask-limiter 10/second;100/minute",
    "slowapi 10/second;100/minute window=moving",
    "drf 100/min",
    "drf 60/min;1000/day",
]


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


def main():
    os.environ["REWOUND_ENGINE"] = "compiled"
    rng = np.random.default_rng(7)
    at = 1_700_000_000_000.0 + np.sort(rng.integers(0, 3_600_000, ARRIVALS))
    strategies = list(map(build_strategy, ["gcra 100/1m burst=20", *POLICIES]))
    for shape, key_ids in shapes(rng):
        groups = group(key_ids, at, by_time=True)
        gcra, *dialects = race(*(partial(decide, each, groups) for each in strategies), rounds=7)
        heading(f"Dialects against gcra, per decision: {shape}")
        for policy, strategy, seconds in zip(POLICIES, strategies[1:], dialects, strict=True):
            name = f"`{policy}`" + ", with its idle sweep" * strategy.keys_interact
            costs(name, seconds / ARRIVALS, gcra / ARRIVALS, at_most=8 if strategy.keys_interact else 4)


if __name__ == "__main__":
    main()
