"""What holds for every dialect, live and on the engine."""

import random

import pytest

from rewound import ManualClock
from rewound.limiter import Limiter, MemoryStore, RedisStore, StoreError, parse_spec
from rewound.limiter.decision import MAX
from tests.limiter.dialects.traffic import EPOCH, arrivals, assert_same, live, modelled, on_engine

WINDOWS = [f"window={w} storage={s}" for w in ("fixed", "moving", "sliding") for s in ("memory", "redis")]
SINGLE = ["nginx rate=7r/s burst=2", "nginx rate=2r/m burst=2", "drf 3/min"]
SINGLE += [f"limits 3/minute {window}" for window in WINDOWS]
OTHERS = ["express-rate-limit", "rack-attack", "django-ratelimit", "haproxy"]
SINGLE += [f"{dialect} 3/1m" for dialect in OTHERS]
STACKED = ["nginx rate=9r/s burst=8; rate=1r/m burst=2", "drf 9/s;3/min"]
STACKED += [f"slowapi 9/second;3/minute {window}" for window in WINDOWS]
STACKED += [f"{dialect} 9/1s;3/1m" for dialect in OTHERS]
POLICIES = SINGLE + STACKED


@pytest.mark.parametrize("policy", POLICIES)
def test_peek_counts_down_and_charges_nothing(policy):
    limiter = Limiter(policy, clock=ManualClock(EPOCH))
    seen = []
    for _ in range(5):
        before = limiter.peek("a")
        assert before == limiter.peek("a")
        assert limiter.check("a").allowed == before.allowed
        seen.append((before.allowed, before.remaining, before.retry_after_ms > 0))
    assert seen == [(True, 3, False), (True, 2, False), (True, 1, False), (False, 0, True), (False, 0, True)]


@pytest.mark.parametrize("policy", POLICIES)
def test_peeking_and_forgetting_change_no_decision(policy):
    timeline = arrivals(policy, 600, costs=True, new_keys=0.1)
    clock, store = ManualClock(), MemoryStore()
    limiter = Limiter(policy, store, clock)
    decisions = []
    for key, now, cost in timeline:
        clock.set(now)
        limiter.peek(key), limiter.peek("a"), limiter.peek("stranger")
        decisions.append(limiter.check(key, cost))
    assert_same(decisions, on_engine(policy, timeline, "plain"), timeline)
    assert len(store) < len({key for key, _, _ in timeline}) / 2


@pytest.mark.parametrize("policy", POLICIES)
def test_odd_instants_and_costs_are_decided_alike_live_plain_and_compiled(policy):
    rng = random.Random(policy)
    timeline = [
        (key, now - EPOCH * (key == "b") + rng.choice([0, 0.5]), rng.choice([cost, cost, 0.25, MAX]))
        for key, now, cost in arrivals(policy, 400, keys=("a", "b", ""), costs=True, goes_back=True)
    ]
    timeline += [("low", -MAX, 1), ("a", -MAX, 1), ("low", MAX, 1), *[("a", MAX, 1)] * 5, ("a", -MAX, 1)]
    decisions = live(policy, timeline, MemoryStore(forget=False))
    for engine in ("plain", "compiled"):
        assert_same(on_engine(policy, timeline, engine), decisions, timeline)
    assert all(each.remaining >= 0 and each.allowed == (each.retry_after_ms == 0) for each in decisions)


@pytest.mark.parametrize("policy", ["drf 50/s;400/min", "slowapi 50/second;400/minute window=moving"])
def test_history_of_a_busy_key_stays_as_small_as_its_limits(policy):
    timeline = [("k", EPOCH + 23 * tick, 1) for tick in range(12_000)]
    store = MemoryStore()
    assert live(policy, timeline, store) == on_engine(policy, timeline, "compiled")
    (table,) = store._tables.values()
    assert len(table.states["k"]) < 20 * 400


@pytest.mark.parametrize("policy", ["nginx rate=1r/s", "nginx rate=1r/m", "drf 1/s", "slowapi 1/second"])
def test_empty_key_is_not_limited(policy):
    assert all(each.allowed for each in modelled(policy, [("", EPOCH, 1)] * 3))
    store = MemoryStore()
    limiter = Limiter(policy, store)
    assert limiter.check("").allowed and limiter.peek("").allowed and len(store) == 0
    with pytest.raises(TypeError, match="must be text"):
        limiter.check(None)


@pytest.mark.parametrize("policy", ["nginx rate=1r/s burst=1", "drf 2/s"])
def test_cost_is_ignored_where_the_software_has_none(policy):
    assert Limiter(policy).strategy.ignores_cost
    assert [each.allowed for each in live(policy, [("k", EPOCH, 50)] * 3)] == [True, True, False]


@pytest.mark.parametrize("policy", ["drf 0/s", *(f"limits 0/second {window}" for window in WINDOWS)])
def test_limit_of_zero_denies_everything(policy):
    assert not any(each.allowed for each in modelled(policy, [("k", EPOCH + 700 * n, 1) for n in range(5)]))


@pytest.mark.parametrize("policy", SINGLE[2:])
def test_field_marked_monotone_never_denies_more_when_loosened(policy):
    spec, timeline = parse_spec(policy), arrivals(policy, 400, keys="a", new_keys=0)
    assert spec.model.fields["limit"].monotone
    allowed = [sum(d.allowed for d in live({**spec, "limit": limit}, timeline)) for limit in range(12)]
    assert allowed == sorted(allowed)


def test_dialect_is_not_kept_in_redis():
    with pytest.raises(StoreError, match="use MemoryStore"):
        Limiter("limits 1/second storage=redis", RedisStore(client=None))
