import pytest

from rewound import ManualClock
from rewound.limiter import Limiter, MemoryStore, build_strategy
from tests.limiter.dialects import real_nginx
from tests.limiter.dialects.traffic import (
    EPOCH,
    arrivals,
    assert_both_verdicts_are_common,
    assert_same,
    live,
    modelled,
    on_engine,
    verdicts,
)

INDEPENDENT = [
    "nginx rate=10r/s",
    "nginx rate=7r/s burst=5",
    "nginx rate=3000r/s burst=2",
    "nginx rate=100r/m burst=6 delay=2",
    "nginx rate=10r/s burst=3 nodelay; rate=70r/m burst=12 delay=4",
]
SWEPT = [
    "nginx rate=1r/m",
    "nginx rate=2r/m burst=3 nodelay",
    "nginx rate=5r/m burst=5; rate=2r/m burst=5",
    "nginx rate=1r/s burst=2 nodelay; rate=1r/m burst=2; rate=3r/m burst=4 delay=1",
]


def compare(folder, policy, timeline):
    decisions = modelled(policy, timeline)
    ours = [(decision.allowed, decision.delay_ms) for decision in decisions]
    assert_same(ours, real_nginx.decide(folder, policy, timeline), timeline)
    assert_both_verdicts_are_common(decisions)
    return decisions


@pytest.mark.parametrize("policy", INDEPENDENT)
def test_verdicts_and_delays_are_those_of_nginx(policy, tmp_path):
    assert not build_strategy(policy).keys_interact
    compare(tmp_path, policy, arrivals(policy, 700, keys=("a", "b", "c", "")))


@pytest.mark.parametrize("policy", SWEPT)
def test_idle_sweep_forgives_the_same_requests_as_in_nginx(policy, tmp_path):
    timeline = arrivals(policy, 1000, keys=(*"abcde", ""), new_keys=0.15)
    decisions = compare(tmp_path, policy, timeline)
    each_alone = {key: iter(live(policy, [a for a in timeline if a[0] == key])) for key, _, _ in timeline}
    alone = [next(each_alone[key]).allowed for key, _, _ in timeline]
    assert alone != [decision.allowed for decision in decisions], "the sweep changed no verdict"


@pytest.mark.parametrize(("policy", "keys"), [(INDEPENDENT[4], "a"), (SWEPT[2], "abcd")])
def test_clock_that_goes_back_is_treated_as_in_nginx(policy, keys, tmp_path):
    timeline = arrivals(policy, 800, keys=keys, new_keys=0.1 * (len(keys) > 1), goes_back=True)
    compare(tmp_path, policy, timeline)


def test_idle_key_may_send_one_more_than_its_burst():
    assert verdicts("nginx rate=10r/s burst=2", [0, 0, 0, 0, 99, 100]) == "+++--+"


def test_one_per_minute_is_one_per_62_and_a_half_seconds():
    assert verdicts("nginx rate=1r/m", [0, 60_000, 62_499, 62_500]) == "+--+"


def test_new_key_sweeps_out_an_idle_one_that_still_owes():
    assert verdicts("nginx rate=1r/m", [0, 60_001], keys="aa") == "+-"
    assert verdicts("nginx rate=1r/m", [0, 60_000, 60_001], keys="aba") == "+++"


def test_unsorted_log_meets_the_zone_in_order_of_time():
    timeline = arrivals(SWEPT[1], 2000, keys="abcde", new_keys=0.15, goes_back=True)
    order = sorted(range(len(timeline)), key=lambda index: timeline[index][1])
    decided = on_engine(SWEPT[1], timeline, "compiled", by_time=True)
    assert [decided[index] for index in order] == live(SWEPT[1], [timeline[index] for index in order])


@pytest.mark.parametrize("policy", [*INDEPENDENT, *SWEPT])
def test_rejected_request_passes_exactly_at_its_retry_time(policy):
    clock = ManualClock()
    limiter = Limiter(policy, clock=clock)
    retries = 0
    for key, now, _ in arrivals(policy, 400):
        clock.set(now)
        if wait := limiter.check(key).retry_after_ms:
            clock.set(now + wait - 1)
            assert not limiter.peek(key).allowed
            clock.advance(1)
            assert limiter.peek(key).allowed
            retries += 1
    assert retries


def test_live_zone_holds_only_the_keys_that_nginx_would():
    store, clock = MemoryStore(), ManualClock(EPOCH)
    limiter = Limiter("nginx rate=1r/m burst=1", store, clock)
    for second in range(5000):
        clock.advance(1000)
        limiter.check(f"client{second}")
        assert len(store) <= 2 * 60
    assert len(limiter._keys._table._state) < 2000


def test_reset_clears_one_key_of_a_shared_zone():
    clock = ManualClock(EPOCH)
    limiter = Limiter("nginx rate=1r/m", clock=clock)
    limiter.check_many(["a", "b"])
    limiter.reset("a")
    assert [each.allowed for each in limiter.check_many(["a", "a", "b"])] == [True, False, False]
    for _ in range(3):  # the abandoned node is swept, and its number given to others
        clock.advance(70_000)
        assert [each.allowed for each in limiter.check_many([*"cdea", *"cdea"])] == [True] * 4 + [False] * 4
