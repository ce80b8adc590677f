"""Seeded policies and arrivals: ties, edges, long idles, costs that cannot pass, and a clock that steps back."""

import numpy as np

from rewound import ManualClock
from rewound.limiter import Limiter, MemoryStore, build_strategy
from rewound.whatif.engine import group, run

STRATEGIES = ["gcra", "token-bucket", "fixed-window", "quota", "sliding-window", "sliding-window-log"]


def random_policy(strategy, rng):
    limit = rng.choice([1, 2, 3, 6, 7, 10, 60, 100, 2.5, 12.3, 5000])
    period = rng.choice([1, 7, 100, 1000, 1001, 60_000, 3_600_000, 2.5])
    rate = f"limit={limit} period={period}"
    buckets = f"buckets={rng.choice([1, 2, 3, 10, 60, 1000])}"
    offset = f"offset_minutes={rng.randint(-840, 840)}"
    choices = {
        "gcra": [rate, f"{rate} burst={rng.choice([1, 5, 1.5, 300])}"],
        "token-bucket": [f"capacity={limit} refill_per_sec={rng.choice([0.1, 0.003, 1, 3, 7.7, 2500])}"],
        "sliding-window": [f"{rate} {buckets}"],
        "quota": [
            f"{rate} reset_cadence=fixed anchor={rng.randint(-(10**6), 10**12)}",
            f"{rate} reset_cadence=rolling {buckets}",
            f"limit={limit} reset_cadence=calendar-day {offset}",
            f"limit={limit} reset_cadence=calendar-week {offset} week_starts_on={rng.randint(0, 6)}",
            f"limit={limit} reset_cadence=calendar-month {offset}",
        ],
    }
    return f"{strategy} {rng.choice(choices.get(strategy, [rate]))}"


def random_arrivals(policy, rng, count, *, fractional=False, keys="abc"):
    """(key, instant, cost) in the order of the checks."""
    strategy = build_strategy(policy)
    window, limit = int(strategy.window_ms or strategy.ttl_ms) + 1, int(strategy.limit) + 1
    pace = rng.choice([0, 1, 1])  # some runs never idle, so that ledgers fill up and are compacted
    now = rng.choice([0, 0, 1_700_000_000_000, 951_782_400_000, -5000])
    arrivals = []
    for _ in range(count):
        small = [0, 0, 1, rng.randint(0, window // limit + 1), rng.randint(0, window // 20 + 1)]
        large = [window - 2, window - 1, window, rng.randint(0, 3 * window), -rng.randint(0, window // 2 + 1)]
        now += rng.choice(large if pace and rng.random() < 0.1 else small) if arrivals else 0
        cost = rng.choice([1, 1, 1, 1, 2, rng.randint(1, limit), limit + 1])
        if fractional and rng.random() < 0.4:
            cost = rng.choice([0.1, 0.5, 1e-9, rng.random() * limit + 1e-6])
        arrivals.append((rng.choice(keys), now + (rng.random() if fractional and now % 3 == 1 else 0), cost))
    return arrivals


def fields(decision):
    return decision.allowed, decision.remaining, decision.reset_at, decision.retry_after_ms


def live(policy, arrivals, store=None, **options):
    clock = ManualClock()
    limiter = Limiter(policy, MemoryStore(forget=False) if store is None else store, clock, **options)
    decisions = []
    for key, now, cost in arrivals:
        clock.set(now)
        decisions.append(fields(limiter.check(key, cost)))
    return decisions


def batch(policy, arrivals):
    keys, at, cost = zip(*arrivals, strict=True)
    ids = np.unique(keys, return_inverse=True)[1]
    groups = group(ids, np.array(at, float), np.array(cost, float), by_time=False)
    decided = run(build_strategy(policy), groups, columns=True)
    columns = [decided.allowed, *(decided.columns[n] for n in ("remaining", "reset_at", "retry_after_ms"))]
    return list(zip(*(groups.in_input_order(column).tolist() for column in columns), strict=True))
