import json
from collections import defaultdict
from random import Random

import pytest

from rewound import ManualClock
from rewound.limiter import Limiter, build_strategy
from tests.limiter import exact
from tests.limiter.cases import STRATEGIES, batch, fields, live, random_arrivals, random_policy
from tests.support import SHARED, needs_shared_data

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)
THROTTLEKIT = ["gcra", "token-bucket", "sliding-window", "quota"]


def retries(policy, at):
    return [decision[3] for decision in live(policy, [("k", now, 1) for now in at])]


def test_denied_request_is_admitted_exactly_at_its_retry_time():
    assert retries("gcra 10/1s burst=1", at=[0, 40, 99, 100]) == [0, 60, 1, 0]


def test_clock_that_steps_back_grants_nothing_and_retry_counts_from_the_caller():
    assert retries("fixed-window 1/1s", at=[1500, 200, 2000]) == [0, 1800, 0]
    assert retries("sliding-window-log 1/1s", at=[1500, 200, 2500]) == [0, 2300, 0]


@every_strategy
def test_equals_the_exact_fraction_model(strategy):
    rng = Random(strategy)
    for _ in range(40):
        policy = random_policy(strategy, rng)
        arrivals = random_arrivals(policy, rng, 120, keys="ab")
        models = defaultdict(lambda policy=policy: exact.model(build_strategy(policy).spec))
        assert live(policy, arrivals) == [models[key].check(now, cost) for key, now, cost in arrivals], policy


@pytest.mark.parametrize("engine", ["compiled", "plain"])
@pytest.mark.parametrize("strategy", STRATEGIES + [f"throttlekit-{name}" for name in THROTTLEKIT])
def test_live_and_batch_agree_bit_for_bit_on_fractional_input(strategy, engine, monkeypatch):
    monkeypatch.setenv("REWOUND_ENGINE", engine)
    rng = Random(strategy)
    for _ in range(12):
        policy = random_policy(strategy.removeprefix("throttlekit-"), rng).split(" ", 1)[1]
        policy = f"{strategy} {policy}"
        arrivals = random_arrivals(policy, rng, 300, fractional=True)
        assert batch(policy, arrivals) == live(policy, arrivals), policy


@every_strategy
@pytest.mark.parametrize("fractional", [False, True])
def test_retry_after_is_true(strategy, fractional):
    rng, checked = Random(strategy), 0
    slack = int(fractional)
    for _ in range(150):
        policy = random_policy(strategy, rng)
        *history, (key, now, cost) = arrivals = random_arrivals(
            policy, rng, 25, fractional=fractional, keys="a"
        )
        allowed, _, _, retry = live(policy, arrivals)[-1]
        if not allowed and cost <= int(build_strategy(policy).limit):
            checked += 1
            assert live(policy, [*history, (key, now + retry + slack, cost)])[-1][0], policy
            if retry > slack:
                assert not live(policy, [*history, (key, now + retry - 1 - slack, cost)])[-1][0], policy
    assert checked > 20


@pytest.mark.parametrize(
    "template",
    [
        "gcra {0}/1s",
        "token-bucket capacity={0} refill_per_sec={0}",
        "fixed-window {0}/1s",
        "quota {0}/1s reset_cadence=fixed",
        "sliding-window {0}/1s",
        "sliding-window-log {0}/1s",
    ],
)
def test_cold_key_admits_its_whole_burst(template):
    for limit in range(1, 201):
        decisions = live(template.format(limit), [("k", 1_700_000_000_123, 1)] * (limit + 1))
        assert [decision[0] for decision in decisions] == [True] * limit + [False]


def test_rate_with_no_short_decimal_still_admits_the_whole_burst():
    policy = {"strategy": "token-bucket", "capacity": 100, "refill_per_sec": 100 / 60}
    assert retries(policy, at=[5] * 101) == [0] * 100 + [600]


def test_months_end_where_the_calendar_says():
    spec = build_strategy("quota limit=1 reset_cadence=calendar-month").spec
    days = [*range(-800, 800), *range(10_900, 11_100), *range(47_400, 47_600)]
    for now in (day * 86_400_000 for day in days):
        assert live(spec, [("k", now, 1)])[0][2] == exact.Counter(spec).window(now)[1]


@pytest.mark.parametrize("strategy", STRATEGIES + [f"throttlekit-{name}" for name in THROTTLEKIT])
def test_extremes_are_capped_alike_live_and_compiled(strategy, monkeypatch):
    monkeypatch.setenv("REWOUND_ENGINE", "compiled")
    rng = Random(strategy)
    for _ in range(60):
        limit, period = rng.choice([1e-9, 1, 2**53]), rng.choice([0.001, 1000, 2**53])
        policy = f"{strategy} limit={limit} period={period}"
        if "token" in strategy:
            policy = f"{strategy} capacity={limit} refill_per_sec={rng.choice([1e-9, 2**53])}"
        policy += " reset_cadence=fixed" * ("quota" in strategy)
        instants, costs = [-(2**53), 0, 2**53 - 1, 2**53], [5e-324, 1, 2**53]
        arrivals = [("k", rng.choice(instants), rng.choice(costs)) for _ in range(8)]
        decisions = live(policy, arrivals)
        assert batch(policy, arrivals) == decisions, policy
        assert all(
            0 <= left <= 2**53 and reset <= 2**53 and 0 <= retry <= 2**53
            for _, left, reset, retry in decisions
        )


def test_log_memory_does_not_grow_with_cost_or_time():
    strategy = build_strategy("sliding-window-log 1000000/1s")
    limiter = Limiter(strategy, clock=(clock := ManualClock()))
    for _ in range(5000):
        clock.advance(100)
        assert limiter.check("k", 5000).allowed
    assert len(limiter._keys._table.states["k"]) < 200


@needs_shared_data
def test_throttlekit_dialect_matches_the_published_vectors():
    suites = json.loads((SHARED / "throttlekit-vectors.json").read_text())["suites"]
    compared = 0
    for suite in (each for each in suites if each["primitive"] == "rateLimit"):
        kind = suite["strategy"]["kind"]
        name = f"throttlekit-{kind}" if kind in ("gcra", "tokenBucket", "slidingWindow") else kind
        limiter = Limiter({"strategy": name, **suite["strategy"]["options"]}, clock=(clock := ManualClock()))
        for op in suite["ops"]:
            clock.set(op["now"])
            decision, expect = limiter.check("k", op["cost"]), op["expect"]
            assert fields(decision) == tuple(
                expect[n] for n in ("allowed", "remaining", "resetAt", "retryAfterMs")
            )
            assert decision.limit == expect["limit"]
            compared += 1
    assert compared == 54


def test_throttlekit_dialect_keeps_its_rounding_faults():
    assert retries("throttlekit-gcra 6/1s", at=[1_700_000_000_000] * 6) == [0, 0, 0, 0, 0, 1]
    twice = [("k", 0, 27), ("k", 3000, 27)]
    assert [d[0] for d in live("throttlekit-token-bucket capacity=27 refill_per_sec=9", twice)] == [
        True,
        True,
    ]
