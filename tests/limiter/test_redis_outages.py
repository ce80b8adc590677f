"""The store against a real Redis that is down, stalled or restarted, with each kind of client as it comes."""

import asyncio
import tempfile
import time

import pytest
import redis
import redis.asyncio
import redis.asyncio.sentinel

from rewound.limiter import Limiter, RedisStore, StoreError
from tests.support import free_port, redis_server, require, serving, stalled

POLICY = "gcra 1/1d burst=1000"


@pytest.fixture
def port(tmp_path):
    with redis_server(tmp_path) as port:
        yield port


@pytest.fixture(params=[redis, redis.asyncio], ids=["sync", "asyncio"])
def library(request):
    return request.param


@pytest.fixture
def checker(library):
    """`checker(client)` gives a plain function that checks a key, on one event loop if it takes one."""
    with asyncio.Runner() as runner:

        def make(client, **options):
            limiter = Limiter(POLICY, RedisStore(client, **options), name="api")
            return limiter.check if library is redis else lambda key: runner.run(limiter.acheck(key))

        yield make


@pytest.fixture
def clock(monkeypatch):
    """The seconds by which a pause is measured."""
    now = [0.0]
    monkeypatch.setattr("rewound.limiter.stores.redis_link.monotonic", lambda: now[0])
    return now


def fails(check, match):
    started = time.monotonic()
    with pytest.raises(StoreError, match=match):
        check("a")
    assert time.monotonic() - started < 1.5


def test_redis_that_is_down_is_asked_once_in_each_pause(library, checker, clock):
    check = checker(library.Redis(host="127.0.0.1", port=free_port()))
    for clock[0], asked in ((0, True), (0.9, False), (1, True), (1.9, False)):
        fails(check, r"\((?!not asked).*up and reachable" if asked else "not asked")


def test_stalled_check_gives_up_and_is_charged_once(library, checker, port, clock):
    client = library.Redis(host="127.0.0.1", port=port, retry_on_error=[redis.TimeoutError])
    settings = dict(client.connection_pool.connection_kwargs)
    check = checker(client)
    assert check("a").remaining == 999
    with stalled(port):
        fails(check, "Timeout|no reply")
        fails(check, "not asked")
    clock[0] += 1
    assert [check("b").remaining, check("a").remaining] == [999, 997]
    assert client.connection_pool.connection_kwargs == settings


def test_server_that_stalls_the_first_connection_is_given_up_on(library, checker, port):
    with stalled(port):
        fails(checker(library.Redis(host="127.0.0.1", port=port)), "Timeout|no reply")


def test_connection_that_the_server_closed_is_no_outage(library, port):
    limiter = Limiter(POLICY, RedisStore(library.Redis(host="127.0.0.1", port=port)))

    async def scenario():
        await limiter.acheck("a")
        redis.Redis("127.0.0.1", port).client_kill_filter(_type="normal")
        await asyncio.sleep(0.05)
        return await limiter.acheck("a")

    assert asyncio.run(scenario()).remaining == 998


def test_error_about_one_key_does_not_pause_the_rest(library, checker, port):
    client = redis.Redis("127.0.0.1", port)
    client.lpush(f"api:{Limiter(POLICY).spec.digest}:a", "x")
    check = checker(library.Redis(host="127.0.0.1", port=port))
    fails(check, "WRONGTYPE")
    assert check("b").allowed


def test_the_clients_address_password_and_database_are_used(library, checker):
    with (
        tempfile.TemporaryDirectory() as folder,
        redis_server(folder, "--requirepass", "pw", "--unixsocket", f"{folder}/s") as port,
    ):
        url = f"redis://:pw@127.0.0.1:{port}/3"
        clients = [
            library.Redis.from_url(url),
            library.Redis.from_url(f"unix://:pw@{folder}/s?db=3"),
            library.Redis(connection_pool=library.BlockingConnectionPool.from_url(url, max_connections=1)),
        ]
        checks = [*map(checker, clients), checker(library.Redis.from_url(url), timeout=None)]
        assert [check("a").remaining for check in checks] == [999, 998, 997, 996]


def test_master_is_found_through_a_sentinel(library, checker, port, tmp_path):
    watcher, config = free_port(), tmp_path / "sentinel.conf"
    config.write_text(
        f"bind 127.0.0.1\nport {watcher}\ndir {tmp_path}\nsentinel monitor main 127.0.0.1 {port} 1\n"
    )
    with serving([require("redis-server"), config, "--sentinel"], watcher):
        client = library.sentinel.Sentinel([("127.0.0.1", watcher)]).master_for("main")
        check = checker(client)
        assert check("a").allowed
        with stalled(port):
            fails(check, "Timeout|no reply")


def test_blocked_loop_and_a_flood_are_no_outage_and_the_next_loop_works(port):
    limiter = Limiter(POLICY, RedisStore(redis.asyncio.Redis(host="127.0.0.1", port=port)))

    async def scenario():
        asyncio.get_running_loop().call_soon(time.sleep, 0.4)
        await limiter.acheck("a")
        return min(each.remaining for each in await asyncio.gather(*map(limiter.acheck, ["a"] * 299)))

    assert [asyncio.run(scenario()), asyncio.run(scenario())] == [700, 400]


def test_a_clusters_client_is_used_as_it_is(library, checker, tmp_path):
    bus = ["--cluster-port", free_port(), "--cluster-announce-ip", "127.0.0.1"]
    with redis_server(tmp_path, "--cluster-enabled", "yes", *bus) as port:
        node = redis.Redis("127.0.0.1", port)
        node.execute_command("CLUSTER", "ADDSLOTS", *range(16_384))
        while "cluster_state:ok" not in str(node.execute_command("CLUSTER", "INFO")):
            time.sleep(0.1)
        check = checker(library.RedisCluster(host="127.0.0.1", port=port))
        assert [check("a").remaining, check("a").remaining] == [999, 998]
