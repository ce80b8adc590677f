import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from rewound import ManualClock
from rewound.limiter import Decision, Limiter, MemoryStore
from tests.limiter.cases import STRATEGIES, live, random_arrivals, random_policy


def test_decision_has_every_field():
    limiter = Limiter("gcra 100/1m burst=20", clock=ManualClock(1000))
    assert limiter.check("alice", cost=5) == Decision(True, 20, 15, 4000, 0)
    assert limiter.check("alice", cost=16) == Decision(False, 20, 15, 4000, 600)


def test_default_clock_is_the_wall_clock():
    assert Limiter("sliding-window-log 1/1h").check("a").reset_at / 1000 == pytest.approx(
        time.time() + 3600, abs=30
    )


@pytest.mark.parametrize("cost", [0, -1, float("nan"), float("inf"), 2**53 + 1])
def test_invalid_cost_is_an_error_and_charges_nothing(cost):
    limiter = Limiter("fixed-window 2/1s", clock=ManualClock())
    with pytest.raises(ValueError, match="cost"):
        limiter.check("a", cost)
    assert limiter.check("a").remaining == 1


def test_invalid_instant_and_key_are_errors():
    with pytest.raises(ValueError, match="instant"):
        Limiter("gcra 1/1s", clock=ManualClock(2**53 + 1)).check("a")
    with pytest.raises(TypeError, match="text"):
        Limiter("gcra 1/1s").check(5)
    with pytest.raises(TypeError, match="list of keys"):
        Limiter("gcra 1/1s").check_many("alice")


@pytest.mark.parametrize("strategy", ["gcra", "fixed-window", "sliding-window", "sliding-window-log"])
def test_peek_charges_nothing_and_reset_makes_cold(strategy):
    limiter = Limiter(f"{strategy} 2/1s", clock=ManualClock())
    assert (limiter.peek("a").allowed, limiter.peek("a").remaining) == (True, 2)
    assert [d.allowed for d in limiter.check_many("a a a b".split())] == [True, True, False, True]  # noqa: SIM905
    assert limiter.peek("a") == limiter.check("a")
    limiter.reset("a")
    assert asyncio.run(limiter.acheck("a")).remaining == 1
    assert [d.remaining for d in asyncio.run(limiter.acheck_many(["a", "b"]))] == [0, 0]


def test_limiters_share_state_only_under_one_name_and_policy():
    options = {"store": MemoryStore(), "clock": ManualClock()}
    assert Limiter("gcra 1/1m", name="api", **options).check("a").allowed
    assert not Limiter("gcra 1/60s", name="api", **options).check("a").allowed
    assert Limiter("gcra 1/1m", name="login", **options).check("a").allowed
    assert Limiter("gcra 1/2m", name="api", **options).check("a").allowed


def test_threads_admit_exactly_the_limit():
    limiter = Limiter("sliding-window-log 5000/1h")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            admitted = pool.map(lambda _: sum(limiter.check("k").allowed for _ in range(1000)), range(8))
            assert sum(admitted) == 5000
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("strategy", ["gcra", "fixed-window", "sliding-window", "sliding-window-log"])
def test_idle_keys_are_freed_a_minute_after_going_cold(strategy):
    store, clock = MemoryStore(), ManualClock()
    limiter = Limiter(f"{strategy} 1/10s", store, clock)
    limiter.check_many(map(str, range(1000)))
    clock.set(69_999)
    limiter.check("late")
    assert len(store) == 1001
    clock.set(73_000)
    limiter.check("late")
    assert len(store) == 1


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_forgetting_changes_no_decision_while_the_clock_lags_under_a_minute(strategy):
    rng = Random(strategy)
    for _ in range(20):
        policy, arrivals, highest, shift = random_policy(strategy, rng), [], -(10**9), 0
        for key, now, cost in random_arrivals(policy, rng, 200, keys="abcdef"):
            shift += rng.choice([0] * 9 + [61_000])
            highest = max(highest, now + shift)
            arrivals.append((key, max(now + shift - rng.choice([0, 0, 60_000]), highest - 60_000), cost))
        assert live(policy, arrivals, MemoryStore()) == live(policy, arrivals), policy


def test_modules_that_run_in_servers_load_nothing_heavy():
    code = """
import sys, rewound.limiter, rewound.trace, rewound.live, rewound.effects
rewound.trace.serialize_trace(rewound.trace.record_limiter("gcra 1/1s").trace())
rewound.live.LiveShadow("gcra 1/1s").observe("a")
print(*{"numpy", "polars", "numba", "rich"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
