"""redis-py and valkey against a real server."""

import pytest
import redis
import redis.asyncio
import valkey.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.effects.adapters.contract import AdapterContract
from tests.effects.support import assert_matches, findings, record, text_on_disk
from tests.support import free_port, redis_server

PASSWORD = "planted-Rd4k8Lp3"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis"), "--requirepass", PASSWORD) as port:
        yield f"redis://:{PASSWORD}@127.0.0.1:{port}"


@pytest.fixture(params=[redis, valkey], ids=lambda library: library.__name__)
def library(request):
    return request.param


@pytest.fixture
def client(url, library):
    with library.from_url(url) as client:
        client.flushall()
        client.script_flush()
        yield client


def single(module, url, **options):
    client = module.Valkey if "valkey" in module.__name__ else module.Redis
    return client(**redis.connection.parse_url(url), single_connection_client=True, **options)


class User:
    def __init__(self, client, url, library):
        self.client, self.url, self.library = client, url, library

    def command(self, name, *args):
        return getattr(self.client, name)(*args)

    def write(self, value):
        return self.command("rpush", "log", value)

    def read(self):
        return self.command("lrange", "log", 0, -1)

    def fail(self):
        return self.command("evalsha", "0" * 40, 0)

    def write_secret(self, secret):
        return self.command("hset", "user:1", "password", secret)

    def witnessed(self):
        return self.client.llen("log")


class AsyncUser(User):
    async def command(self, name, *args):
        async with self.library.asyncio.from_url(self.url) as client:
            return await getattr(client, name)(*args)

    async def write(self, value):
        return await super().write(value)


class PipelineUser(User):
    def command(self, name, *args):
        return getattr(self.client.pipeline(), name)(*args).execute()


class TestClient(AdapterContract):
    @pytest.fixture(params=[User, AsyncUser, PipelineUser])
    def subject(self, request, client, url, library):
        return request.param(client, url, library)


def test_replies_keep_their_types(client, tmp_path):
    def body():
        client.zadd("scores", {"ada": 1.5})
        client.hset("user", mapping={"name": b"\xff", "age": 3})
        client.sadd("tags", "a", "b")
        pipeline = client.pipeline(transaction=False).incr("user").zrange("scores", 0, -1, withscores=True)
        return [
            *pipeline.execute(raise_on_error=False),
            client.hgetall("user"),
            client.smembers("tags"),
            sorted(client.scan_iter()),
        ]

    assert_matches(record(tmp_path, body), body)


def test_a_watched_transaction_replays_with_its_retry(client, tmp_path):
    def body():
        attempts = []

        def double(pipeline):
            attempts.append(int(pipeline.get("n") or 1))
            if len(attempts) == 1:
                client.set("n", 5)
            pipeline.multi()
            pipeline.set("n", attempts[-1] * 2)

        return client.transaction(double, "n"), attempts

    assert assert_matches(record(tmp_path, body), body).outcome == ([True], [1, 5])


def test_scripts_and_locks_replay_whether_or_not_the_server_knew_them(client, tmp_path):
    def body(source="return redis.call('incrby', KEYS[1], ARGV[1])"):
        script, pipeline = client.register_script(source), client.pipeline()
        with client.lock("lock", timeout=5):
            script(keys=["n"], args=[1], client=pipeline)
            return script(keys=["n"], args=[2]), pipeline.execute()

    for recording in [record(tmp_path, lambda: body()) for _ in ("cold", "warm")]:
        assert_matches(recording, lambda: body())
    assert findings(recording, lambda: body("return 0"))[0] == "answer-missing"
    assert client.get("n") == b"6"


def test_async_pipelines_scripts_and_watches_replay(client, url, library, tmp_path):
    async def body():
        async with single(library.asyncio, url) as own:
            async with own.pipeline() as pipeline:
                await pipeline.watch("n")
                before = await pipeline.get("n")
                pipeline.multi()
                after = await pipeline.incr("n").execute()
            return before, after, await own.register_script("return 7")()

    assert assert_matches(record(tmp_path, body), body).outcome == (None, [1], 7)
    assert client.get("n") == b"1"


@pytest.mark.parametrize("change", [{"db": 1}, {"decode_responses": True}])
def test_another_database_or_decoding_is_caught(url, tmp_path, change):
    def get(**options):
        return lambda: single(redis, url, **options).get("a")

    recording = record(tmp_path, get())
    assert_matches(recording, get())
    assert findings(recording, get(**change)) == ["answer-missing"]


def test_one_client_may_take_the_others_place(url, tmp_path):
    recording = record(tmp_path, lambda: single(redis, url).set("a", 1))
    assert_matches(recording, lambda: single(valkey, url).set("a", 1))


def test_secrets_are_not_kept_and_counters_beside_them_are(client, tmp_path):
    client.mset({"user:1:token": "planted-1aB", "password:attempts": 3})
    client.hset("user:1", mapping={"name": "ada", "api_key": "planted-2cD"})

    def body():
        client.auth(PASSWORD)
        client.setex("reset_token:9", 60, "planted-3eF")
        client.get("user:1:token"), client.hmget("user:1", "name", "api_key"), client.hgetall("user:1")
        return client.get("password:attempts")

    assert assert_matches(record(tmp_path, body), body).outcome == b"3"
    assert "planted" not in text_on_disk(tmp_path)


def test_a_server_that_was_down_is_down_in_the_replay(tmp_path):
    down = redis.Redis("127.0.0.1", free_port(), retry=Retry(NoBackoff(), 0))

    def body():
        return down.get("a")

    assert_matches(record(tmp_path, body, raises=redis.ConnectionError), body)


def test_pub_sub_is_named_and_still_works(client, tmp_path):
    heard = []

    def body():
        with client.pubsub() as subscriber:
            subscriber.subscribe("news")
            subscriber.get_message(timeout=5)
            client.publish("news", "hello")
            heard.append(subscriber.get_message(timeout=5)["data"])

    assert "pub/sub" in record(tmp_path, body).incomplete[0]
    assert heard == [b"hello"]
    assert findings(record(tmp_path, lambda: None), body) == ["recording-incomplete"]
