"""Live checks in memory, against `limits` and throttled-py, and what recording adds."""

from random import Random

import limits
import throttled

from benchmarks.harness import costs, faster, heading, race
from rewound import ManualClock
from rewound.limiter import Limiter
from rewound.live import LiveShadow
from rewound.trace import record_limiter

CHECKS = 50_000
rng = Random(1)
# Skewed, so that some keys are over their limit and most are not.
KEYS = [f"client-{int(rng.paretovariate(0.3)) % 5000}" for _ in range(CHECKS)]


def ours(policy, shadowed=False):
    def run():
        check = Limiter(policy, shadow=LiveShadow(policy, CHECKS) if shadowed else None).check
        for key in KEYS:
            check(key)

    return run


def with_limits(strategy):
    def run():
        hit, item = strategy(limits.storage.MemoryStorage()).hit, limits.parse("100/minute")
        for key in KEYS:
            hit(item, key)

    return run


def with_throttled(algorithm):
    def run():
        store = throttled.store.MemoryStore(options={"MAX_SIZE": 100_000})
        limit = throttled.Throttled(
            using=algorithm, quota=throttled.rate_limiter.per_min(100), store=store
        ).limit
        for key in KEYS:
            limit(key)

    return run


def on_a_manual_clock(make):
    def run():
        clock = ManualClock(1_700_000_000_000)
        check, advance = make(clock).check, clock.advance
        for start in range(0, CHECKS, 100):
            advance(100)
            for key in KEYS[start : start + 100]:
                check(key)

    return run


def main():
    windows = limits.strategies
    heading("Live `Limiter.check`, in memory")
    for policy, peer, theirs, target in (
        ("fixed-window 100/1m", "limits", with_limits(windows.FixedWindowRateLimiter), 2),
        ("sliding-window-log 100/1m", "limits", with_limits(windows.MovingWindowRateLimiter), 2),
        (
            "sliding-window 100/1m buckets=1",
            "limits",
            with_limits(windows.SlidingWindowCounterRateLimiter),
            2,
        ),
        ("sliding-window 100/1m", "limits", with_limits(windows.SlidingWindowCounterRateLimiter), 1.5),
        ("fixed-window 100/1m", "throttled-py", with_throttled("fixed_window"), 2),
        ("sliding-window 100/1m buckets=1", "throttled-py", with_throttled("sliding_window"), 2),
        ("sliding-window 100/1m", "throttled-py", with_throttled("sliding_window"), 1.5),
        ("gcra 100/1m", "throttled-py", with_throttled("gcra"), 2),
        ("token-bucket capacity=100 refill_per_sec=1.5", "throttled-py", with_throttled("token_bucket"), 2),
    ):
        mine, other = race(ours(policy), theirs)
        faster(f"`{policy}` against {peer}", mine / CHECKS, other / CHECKS, target)
    for policy in ("gcra 100/1m", "fixed-window 100/1m"):
        recording, live = race(
            on_a_manual_clock(lambda clock, policy=policy: record_limiter(policy, clock).limiter),
            on_a_manual_clock(lambda clock, policy=policy: Limiter(policy, clock=clock)),
            rounds=9,
        )
        costs(f"recording `{policy}`, against not recording", recording / CHECKS, live / CHECKS, 1.5)
        shadowed, live = race(ours(policy, shadowed=True), ours(policy), rounds=9)
        costs(
            f"what a shadow adds to `{policy}`, against the check",
            (shadowed - live) / CHECKS,
            live / CHECKS,
            2,
        )


if __name__ == "__main__":
    main()
