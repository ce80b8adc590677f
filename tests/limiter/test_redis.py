import asyncio
import subprocess
import sys
import time
from random import Random
from uuid import uuid4

import pytest
import redis
import redis.asyncio

from rewound import ManualClock
from rewound.limiter import Limiter, RedisStore, StoreError
from tests.limiter.cases import STRATEGIES, batch, fields, live, random_arrivals, random_policy


@pytest.fixture
def client(redis_port):
    with redis.Redis("127.0.0.1", redis_port) as client:
        yield client


def pipelined(policy, arrivals, client):
    """The store's own calls, sent together: a round trip for each would take minutes."""
    keys = Limiter(policy, RedisStore(client), clock := ManualClock(), prefix=uuid4().hex)._keys
    calls = []
    for key, now, cost in arrivals:
        clock.set(now)
        calls += keys._calls([key], cost)
    return list(map(fields, keys._run(calls)))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_memory_compiled_and_redis_agree_on_100_000_checks(strategy, client, monkeypatch):
    monkeypatch.setenv("REWOUND_ENGINE", "compiled")
    rng = Random(strategy)
    for _ in range(50):
        policy = random_policy(strategy, rng)
        arrivals = random_arrivals(policy, rng, 2000, fractional=True)
        expected = live(policy, arrivals)
        assert pipelined(policy, arrivals, client) == expected, policy
        assert batch(policy, arrivals) == expected, policy
    assert live(policy, arrivals[:200], RedisStore(client), prefix=uuid4().hex) == expected[:200]


@pytest.mark.parametrize(
    "policy", ["sliding-window-log 900/1s", "sliding-window 900/1s buckets=1000", "none"]
)
def test_long_ledgers_agree(policy, client):
    rng = Random(1)
    arrivals = [("k", now, rng.choice([1, 1, 1, 0.3, 200])) for now in range(6000)]
    assert pipelined(policy, arrivals, client) == live(policy, arrivals)


def test_eight_processes_sharing_a_key_admit_exactly_the_limit(redis_port):
    code = f"""
import redis, sys
from rewound.limiter import Limiter, RedisStore
limiter = Limiter("gcra 1/1d burst=700", RedisStore(redis.Redis("127.0.0.1", {redis_port})), name="{uuid4()}")
print(flush=True); sys.stdin.read()
print(sum(limiter.check("shared").allowed for _ in range(200)))"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", code], **pipes) for _ in range(8)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    assert sum(int(worker.stdout.read()) for worker in workers) == 700
    assert [worker.wait() for worker in workers] == [0] * 8


def test_survives_a_script_flush(client):
    limiter = Limiter("fixed-window 4/1s", RedisStore(client), ManualClock(), name=uuid4().hex)
    assert limiter.check("a").remaining == 3
    client.script_flush()
    assert limiter.check("a").remaining == 2
    client.script_flush()
    assert [d.remaining for d in limiter.check_many(["a", "a", "b"])] == [1, 0, 3]


@pytest.mark.parametrize("strategy", ["gcra", "fixed-window", "sliding-window", "sliding-window-log"])
def test_keys_expire_a_minute_after_going_cold_on_the_servers_clock(strategy, client):
    limiter = Limiter(f"{strategy} 1/10s", RedisStore(client), name=uuid4().hex)
    assert abs(limiter.check("a").reset_at - time.time() * 1000) < 15_000
    assert 58_000 < client.pttl(f"{limiter.prefix}:a") <= 71_000


def test_under_an_injected_clock_keys_expire_only_with_a_ttl(client):
    for ttl, expected in ((None, -1), ("1h", 3600)):
        limiter = Limiter("gcra 1/1s", RedisStore(client, ttl=ttl), ManualClock(), name=uuid4().hex)
        limiter.check("a")
        assert client.ttl(f"{limiter.prefix}:a") == pytest.approx(expected, rel=0.01)


def test_two_policies_never_read_each_others_state(client):
    options = {"store": RedisStore(client), "clock": ManualClock(), "prefix": uuid4().hex}
    assert Limiter("gcra 1/1m", **options).check("a").allowed
    assert Limiter("sliding-window-log 1/1m", **options).check("a").allowed
    assert not Limiter("gcra 1/60s", **options).check("a").allowed


@pytest.mark.parametrize("policy", ["gcra 2/1s", "sliding-window-log 2/1s"])
def test_peek_and_reset_with_a_client_that_decodes_replies(policy, redis_port):
    store = RedisStore(redis.Redis("127.0.0.1", redis_port, decode_responses=True))
    limiter = Limiter(policy, store, ManualClock(), name=uuid4().hex)
    assert [limiter.peek("é").remaining, limiter.check("é").remaining, limiter.peek("é").remaining] == [
        2,
        1,
        1,
    ]
    limiter.reset("é")
    assert limiter.peek("é").remaining == 2


def test_async_client_decides_the_same(client, redis_port):
    async def scenario():
        async with redis.asyncio.Redis(host="127.0.0.1", port=redis_port) as async_client:
            limiter = Limiter("gcra 3/1s", RedisStore(async_client), ManualClock(), name=uuid4().hex)
            client.script_flush()
            with pytest.raises(StoreError, match="acheck"):
                limiter.check("a")
            over_sync = Limiter("gcra 3/1s", RedisStore(client), ManualClock(), name=limiter.name)
            return [
                await limiter.acheck("a"),
                *await limiter.acheck_many(["a", "a"]),
                await over_sync.acheck("a"),
            ]

    assert list(map(fields, asyncio.run(scenario()))) == live("gcra 3/1s", [("a", 0, 1)] * 4)
