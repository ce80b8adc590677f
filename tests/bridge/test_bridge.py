import json
import os
import subprocess
import sys
from uuid import uuid4

import pytest

from tests.effects.support import replay_cli, text_on_disk, write_app
from tests.support import run_cli

APP = """
    import os

    from rewound import ManualClock
    from rewound.effects import port, recorded
    from rewound.limiter import Limiter, RedisStore

    clock = ManualClock()
    if os.environ.get("REDIS_PORT"):
        import redis

        store = RedisStore(redis.Redis("127.0.0.1", int(os.environ["REDIS_PORT"])))
        api = Limiter("gcra 1/1h burst=30", store, name="api", prefix=os.environ["PREFIX"])
    else:
        api = Limiter("fixed-window 3/1s", clock=clock, name="api")
    overall = Limiter("fixed-window 4/1s", clock=clock, name="overall")

    @port("payments", shadow="stub")
    def charge(user: str) -> str:
        return "paid"

    @recorded
    def checkout(user, both=False):
        if not api.check(user).allowed or (both and not overall.check("all").allowed):
            return {"status": 429}
        return {"status": 200, "charge": charge(user)}

    @recorded
    def forgive(user):
        left = api.peek(user).remaining
        api.reset(user)
        return left

    @recorded
    async def many(users):
        return [decision.allowed for decision in [await api.acheck(users[0]), *await api.acheck_many(users)]]
"""


@pytest.fixture
def record(tmp_path):
    write_app(tmp_path, APP)

    def run(script, before="", sample=1.0, processes=1, **env):
        code = "import asyncio; from app import *; from rewound.effects import Recorder\n"
        code += f"{before}\nwith Recorder('recordings', sample={sample}):\n    {script}"
        options = {"cwd": tmp_path, "env": {**os.environ, **env}}
        running = [subprocess.Popen([sys.executable, "-c", code], **options) for _ in range(processes)]
        assert [process.wait() for process in running] == [0] * processes

    return run


def bridged(folder, policy, *args, **options):
    return replay_cli(folder, "recordings", "--app", "app", "--policy", policy, *args, **options)


def changes(document):
    return {(each["before"], each["after"]): each["count"] for each in document["policy"]["responses"]}


def test_tighter_policy_shows_the_responses_and_effects_that_vanish(record, tmp_path):
    record("[checkout(user) for user in 'aaaabb']; clock.advance(1000); checkout('a')")
    assert replay_cli(tmp_path, "recordings", "--app", "app")[1]["summary"]["matched"] == 7
    status, document = bridged(tmp_path, "api=fixed-window 1/1s")
    assert (status, changes(document)) == (1, {("200", "429"): 3})
    assert document["policy"]["effects_not_made"] == {"payments.charge": 3}
    text = run_cli("replay", "recordings", "--app", "app", "--policy", "api=gcra 1/1s", cwd=tmp_path).stdout
    assert "200 becomes 429" in text
    assert "3 responses would change, 3 effects would not have happened" in text


def test_newly_allowed_request_is_reported_and_not_guessed(record, tmp_path):
    record("[checkout('a') for _ in range(5)]")
    status, document = bridged(tmp_path, "api=fixed-window 4/1s")
    assert (status, changes(document)) == (1, {("429", None): 1})
    assert document["policy"]["responses"][0]["unrecorded_call"] == "payments.charge"
    assert bridged(tmp_path, "api=sliding-window-log 3/1s")[0] == 0


def test_denied_requests_no_longer_use_up_another_limiter(record, tmp_path):
    record("[checkout(user, both=True) for user in 'aaabc']")
    assert changes(bridged(tmp_path, "api=fixed-window 1/1s")[1]) == {("200", "429"): 2, ("429", None): 1}


def test_peek_reset_and_async_checks_are_decided_again(record, tmp_path):
    record("checkout('a'); forgive('a'); asyncio.run(many(['a', 'b']))")
    document = bridged(tmp_path, "api=fixed-window 1/1s")[1]
    differences = [(d["recorded"], d["replayed"]) for r in document["recordings"] for d in r["differences"]]
    assert (document["summary"]["matched"], differences) == (1, [(2, 0), (True, False)])


def test_key_that_was_warm_is_unstable_and_the_others_are_judged(record, tmp_path):
    record("[checkout(user) for user in 'aabb']", before="checkout('a')")
    status, document = bridged(tmp_path, "api=fixed-window 1/1s")
    assert (status, document["summary"]["unstable"], changes(document)) == (2, 2, {("200", "429"): 1})
    assert bridged(tmp_path, "api=fixed-window 1/1s", "--max-unstable", "2")[0] == 1


@pytest.mark.parametrize("lost", [0, 2, None])
def test_gap_in_the_sequence_is_refused(lost, record, tmp_path):
    record(f"checkout('a'); {'api.check' if lost is None else 'checkout'}('a'); checkout('a'); checkout('b')")
    if lost is not None:
        sorted((tmp_path / "recordings").glob("*.json"))[lost].unlink()
    assert bridged(tmp_path, "api=none")[1]["refusal"]["reason"] == "sequence-gap"


def test_sampled_recordings_an_unknown_name_and_a_damaged_stamp_are_refused(record, tmp_path):
    record("[checkout('a') for _ in range(9)]", sample=0.99)
    assert bridged(tmp_path, "api=none")[1]["refusal"]["reason"] == "recordings-sampled"
    assert "did you mean api" in bridged(tmp_path, "apo=none")[1]["refusal"]["message"]
    path = next((tmp_path / "recordings").glob("*.json"))
    document = json.loads(path.read_text())
    document["calls"][0]["answer"]["stamp"]["at"] = []
    path.write_text(json.dumps(document))
    assert bridged(tmp_path, "api=none")[1]["refusal"]["reason"] == "recording-malformed"


def test_processes_that_share_redis_and_secret_keys_are_put_back_in_order(record, tmp_path, redis_port):
    env = {"REDIS_PORT": str(redis_port), "PREFIX": uuid4().hex}
    keys = ["sk_live_" + letter * 24 for letter in "ab"]
    record(f"[checkout(key) for key in {keys} * 10]", processes=3, **env)
    assert not any(key in text_on_disk(tmp_path / "recordings") for key in keys)
    document = bridged(tmp_path, "api=gcra 1/1h burst=12", env=env)[1]
    assert (document["summary"]["unstable"], changes(document)) == (0, {("200", "429"): 2 * 18})


def test_our_middleware_replays_with_its_headers(tmp_path):
    source = """
        from rewound.effects.wsgi import RecordMiddleware
        from rewound.limiter import Limiter
        from rewound.live.wsgi import RateLimitMiddleware

        def hello(environ, start_response):
            start_response("200 OK", [])
            return [b"hello"]

        app = RecordMiddleware(RateLimitMiddleware(hello, Limiter("gcra 3/2s", name="api")), "recordings")
    """
    write_app(tmp_path, source)
    load = "import app, httpx, time; c = httpx.Client(transport=httpx.WSGITransport(app.app))\n"
    load += "[c.get(f'http://test/items/{n}') for n in range(3)]; time.sleep(1.1)"
    subprocess.run([sys.executable, "-c", load], cwd=tmp_path, check=True)
    assert replay_cli(tmp_path, "recordings", "--app", "app:app")[1]["summary"]["matched"] == 3
    document = replay_cli(tmp_path, "recordings", "--app", "app:app", "--policy", "api=gcra 1/1h")[1]
    assert document["policy"]["responses"][0] == {
        "entry": "GET /items/{id}",
        "before": "200",
        "after": "429",
        "count": 2,
        "unrecorded_call": None,
    }
