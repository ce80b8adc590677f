"""Each strategy on awkward traffic, against the same strategy on ordinary traffic."""

from functools import partial

import numpy as np

from benchmarks.harness import duration, race
from rewound import ManualClock
from rewound.limiter import Limiter, build_strategy
from rewound.whatif.engine import group, run

POLICIES = [
    "gcra {}/1m",
    "token-bucket capacity={} refill_per_sec=1",
    "fixed-window {}/1m",
    "quota limit={} reset_cadence=calendar-month",
    "sliding-window {}/1m",
    "sliding-window {}/1m buckets=1000",
    "sliding-window-log {}/1m",
]


def shapes(size):
    """(limit, keys, instants, costs) by name."""
    rng = np.random.default_rng(5)
    at = 1.7e12 + np.sort(rng.integers(0, size // 2, size))
    skewed = (size / 26 * rng.random(size) ** 4).astype(np.uint32)
    return {
        "ordinary": (60, skewed, at, None),
        "one hot key": (60, np.zeros(size, np.uint32), at, None),
        "all keys distinct": (60, np.arange(size, dtype=np.uint32), at, None),
        "limit of a million, one key": (10**6, np.zeros(size, np.uint32), at, None),
        "costs in the thousands": (300_000, skewed, at, rng.integers(1000, 9000, size).astype(float)),
    }


def batch(policy, keys, at, cost):
    return partial(run, build_strategy(policy), group(keys, at, cost, by_time=True))


def live(policy, keys, at, cost):
    arrivals = list(
        zip(map(str, keys), at.tolist(), [1] * len(at) if cost is None else cost.tolist(), strict=True)
    )

    def check_all():
        check = Limiter(policy, clock=(clock := ManualClock())).check
        for key, now, amount in arrivals:
            clock.set(now)
            check(key, amount)

    return check_all


def main():
    for title, runner, size in (("The engine", batch, 2_000_000), ("A live limiter", live, 50_000)):
        traffic = shapes(size)
        print(f"\n### {title}, per decision\n\n| Policy | {' | '.join(traffic)} | worst |\n|{'---|' * 7}")
        for policy in POLICIES:
            times = race(
                *(runner(policy.format(limit), *rest) for limit, *rest in traffic.values()), rounds=3
            )
            cells = " | ".join(duration(time / size) for time in times)
            print(f"| `{policy.format('N')}` | {cells} | {max(times) / times[0]:.1f}x ordinary |", flush=True)


if __name__ == "__main__":
    main()
