from collections import defaultdict
from random import Random
from uuid import uuid4

import pytest
import redis
from redis.crc import key_slot

from rewound import ManualClock
from rewound.limiter import Limiter, MemoryStore, PolicyError, RedisStore, build_strategy, parse_spec
from rewound.whatif import plan
from tests.limiter.cases import STRATEGIES, batch, fields, live, random_arrivals, random_policy
from tests.limiter.test_redis import pipelined
from tests.support import ROOT

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


@pytest.fixture
def client(redis_port):
    with redis.Redis("127.0.0.1", redis_port) as client:
        yield client


def verdicts(policy, at):
    return "".join("-+"[decision[0]] for decision in live(policy, [("k", now, 1) for now in at]))


def penalised(strategy, rng):
    ban = f"ban={rng.choice([1, 50, 2.5, 1000, 90_000])}"
    return f"{random_policy(strategy, rng)} {rng.choice([ban, 'count_denied', f'{ban} count_denied'])}"


def test_ban_runs_from_the_first_denial_and_later_ones_do_not_extend_it():
    assert verdicts("gcra 1/1s ban=5s", [0, 500, 2000, 5499, 5500, 5600, 10_599, 10_600]) == "+---+--+"


def test_short_ban_forgives_nothing():
    assert verdicts("fixed-window 1/1m ban=1s", [0, 0, 1000, 30_000, 60_000]) == "+---+"


@pytest.mark.parametrize("policy", ["gcra 2/1s", "sliding-window 2/1s", "sliding-window-log 2/1s"])
def test_key_that_stays_over_the_rate_gets_nothing_more_once_denials_count(policy):
    at = [0, *range(0, 4000, 200), 6000]
    assert verdicts(policy, at).count("+") > 6
    assert verdicts(f"{policy} count_denied", at) == "++" + "-" * 19 + "+"


@every_strategy
def test_ban_is_the_plain_strategy_behind_a_gate(strategy):
    rng = Random(strategy)
    for _ in range(30):
        policy, ban = random_policy(strategy, rng), rng.choice([1, 50, 1000, 90_000])
        arrivals = random_arrivals(policy, rng, 200)
        plain = Limiter(policy, MemoryStore(forget=False), clock := ManualClock())
        until, expected = defaultdict(lambda: -(2**53)), []
        for key, now, cost in arrivals:
            clock.set(now)
            expected.append(now >= until[key] and plain.check(key, cost).allowed)
            if not expected[-1] and now >= until[key]:
                until[key] = now + ban
        assert [each[0] for each in live(f"{policy} ban={ban}", arrivals)] == expected, policy


@pytest.mark.parametrize("ban", [0, 700])
@pytest.mark.parametrize(
    ("strategy", "weight"),
    [
        ("sliding-window-log", lambda then, now: then > now - 1000),
        ("fixed-window", lambda then, now: then // 1000 == now // 1000),
        (
            "sliding-window buckets=1",
            lambda then, now: max(0, min(1, (then // 1000 * 1000 + 2000 - now) / 1000)),
        ),
    ],
)
def test_window_that_counts_denials_judges_by_all_that_was_sent(strategy, weight, ban):
    rng, sent, now, until, expected = Random(strategy), [], 0, 0, []
    for _ in range(600):
        now += 125 * rng.choice([0, 0, 1, 1, 2, 3, 9])
        sent.append(("k", now, rng.choice([1, 1, 1, 2, 7])))
        expected.append(now >= until and sum(cost * weight(then, now) for _, then, cost in sent) <= 6)
        if not expected[-1] and now >= until:
            until = now + ban
    assert [each[0] for each in live(f"{strategy} 6/1s count_denied ban={ban}", sent)] == expected
    assert 50 < sum(expected) < 550


@every_strategy
def test_retry_after_is_true(strategy):
    rng, checked = Random(strategy), 0
    for _ in range(100):
        policy = penalised(strategy, rng)
        arrivals = random_arrivals(policy, rng, 25, keys="a")
        (key, now, cost), (allowed, _, _, retry) = arrivals[-1], live(policy, arrivals)[-1]
        if not allowed and cost <= int(build_strategy(policy).limit):
            checked += 1
            passes = [
                live(policy, [*arrivals, (key, now + wait, cost)])[-1][0] for wait in (retry - 1, retry)
            ]
            assert passes == [False, True], policy
    assert checked > 20


@every_strategy
def test_memory_both_engines_and_redis_agree_bit_for_bit(strategy, client, monkeypatch):
    rng = Random(strategy)
    for _ in range(15):
        policy = penalised(strategy, rng)
        arrivals = random_arrivals(policy, rng, 500, fractional=True)
        expected = live(policy, arrivals)
        assert pipelined(policy, arrivals, client) == expected, policy
        for engine in ("plain", "compiled"):
            monkeypatch.setenv("REWOUND_ENGINE", engine)
            assert batch(policy, arrivals) == expected, policy


@every_strategy
def test_peek_is_the_same_on_redis_and_neither_counts_nor_bans(strategy, client):
    rng, clock = Random(strategy), ManualClock()
    for _ in range(4):
        policy = penalised(strategy, rng)
        arrivals = random_arrivals(policy, rng, 40, keys="a")
        stores = MemoryStore(forget=False), RedisStore(client)
        ours, theirs = (Limiter(policy, store, clock, prefix=uuid4().hex) for store in stores)
        for (key, now, cost), expected in zip(arrivals, live(policy, arrivals), strict=True):
            clock.set(now)
            assert ours.peek(key) == theirs.peek(key), policy
            assert fields(ours.check(key, cost)) == fields(theirs.check(key, cost)) == expected, policy


def test_ban_outlives_the_keys_own_state_and_a_reset_lifts_it(client):
    for store in (MemoryStore(), RedisStore(client)):
        limiter = Limiter("gcra 1/1s ban=1h", store, clock := ManualClock(0), prefix=uuid4().hex)
        limiter.check_many(["a", "a"])
        clock.set(3_000_000)
        assert limiter.check("a").retry_after_ms == 600_000
        limiter.reset("a")
        assert limiter.check("a").allowed


@pytest.mark.parametrize("key", ["a", "", "}", "{b}"])
def test_both_redis_keys_expire_and_lie_on_one_node_of_a_cluster(key, client):
    limiter = Limiter("gcra 1/10m ban=1h count_denied", RedisStore(client), prefix=uuid4().hex)
    limiter.check_many([key, key])
    limiter.peek(key)
    stored = sorted(client.keys(f"{limiter.prefix}:*"))
    assert [client.ttl(each) for each in stored] == pytest.approx([660, 3660], abs=50)
    assert len(set(map(key_slot, stored))) == 1


def test_flood_does_not_grow_a_log_that_counts_denials():
    store = MemoryStore()
    live("sliding-window-log 10/1h count_denied", [("k", now, 1) for now in range(5000)], store)
    (table,) = store._tables.values()
    assert len(table.states["k"]) < 200


def test_ban_is_refused_where_a_denial_must_change_nothing():
    limits = {"together": "all-or-nothing", "limiters": {"login": "gcra 1/1s ban=1m", "site": "gcra 9/1s"}}
    with pytest.raises(PolicyError, match="login can neither ban"):
        plan(ROOT / "examples" / "access.log", candidate=limits)


def test_policy_without_penalties_keeps_its_digest_and_script():
    plain, off = map(build_strategy, ("gcra 100/1m", "gcra 100/1m ban=0 count_denied=false"))
    assert plain.spec.digest == off.spec.digest == "3da93695296e"
    assert plain.transition is off.transition
    assert parse_spec(str(off.spec)) == plain.spec != parse_spec("gcra 100/1m ban=1s")


@pytest.mark.parametrize(
    "policy", ["gcra 1/1s ban", "gcra 1/1s ban=-1s", "gcra 1/1s ban=on", "drf 1/s ban=1m"]
)
def test_ban_that_means_nothing_is_refused(policy):
    with pytest.raises(PolicyError, match="ban"):
        parse_spec(policy)
