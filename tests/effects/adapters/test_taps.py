"""Time and randomness are inputs: recorded, given back, never refused."""

import asyncio
import hashlib
import os
import pickle
import random
import resource
import secrets
import string
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from time import time as imported_time

import pytest

from rewound.effects import Recorder, ShadowHarness, port
from tests.effects.support import assert_matches, record, replay_cli, text_on_disk, write_app

bound_early = uuid.uuid4


@port("db", shadow="stub")
def store(value=None, token=None):
    return None


SOURCES = {
    "time": lambda: (time.time(), time.time_ns(), time.strftime("%c"), tuple(time.gmtime())),
    "machine": lambda: (
        os.times().elapsed,
        os.getloadavg(),
        resource.getrusage(resource.RUSAGE_SELF).ru_utime,
    ),
    "stopwatch": lambda: (time.perf_counter(), time.monotonic_ns()),
    "datetime": lambda: (datetime.now(), datetime.now(UTC), datetime.today(), date.today()),
    "from time import time": lambda: imported_time(),
    "random": lambda: (
        random.random(),
        random.randint(0, 10**30),
        random.sample(range(99), 9),
        random.randbytes(4),
    ),
    "a new generator": lambda: random.Random().random(),
    "uuid": lambda: (uuid.uuid4(), bound_early().hex),
    "secret tokens": lambda: (
        secrets.token_hex(),
        secrets.token_urlsafe(),
        secrets.token_bytes(),
        os.urandom(8).hex(),
    ),
    "secret draws": lambda: (secrets.randbelow(10**9), secrets.randbits(40), secrets.choice(range(10**6))),
    "secret text": lambda: "".join(secrets.choice(string.ascii_letters) for _ in range(9)),
}


@pytest.mark.parametrize("source", SOURCES)
def test_values_come_back_in_requests_and_outcomes(source, tmp_path):
    def body():
        value = SOURCES[source]()
        store(value)
        return value

    assert_matches(record(tmp_path, body), body)


def test_concurrent_tasks_get_their_own_values_back(tmp_path):
    def body_with(delays):
        async def branch(delay):
            await asyncio.sleep(delay)
            return uuid.uuid4()

        async def body():
            return await asyncio.gather(*map(branch, delays))

        return body

    assert_matches(record(tmp_path, body_with([0.01, 0])), body_with([0, 0.01]))


@pytest.mark.parametrize(
    "make",
    [
        secrets.token_hex,
        secrets.token_urlsafe,
        lambda: str(uuid.uuid4()),
        lambda: "".join(secrets.choice(string.ascii_letters) for _ in range(12)),
    ],
)
def test_a_generated_secret_cannot_be_rebuilt_from_the_file(make, tmp_path):
    made = []

    def body():
        made.append(make())
        store(token=made[-1])
        return hashlib.sha256(made[-1].encode()).hexdigest()[:8]

    recording = record(tmp_path, body)
    assert made[0] not in text_on_disk(tmp_path)
    assert_matches(recording, body)
    assert hashlib.sha256(made[0].encode()).hexdigest()[:8] not in text_on_disk(tmp_path)


def test_taps_behave_like_the_functions_that_they_replace(tmp_path):
    with Recorder(tmp_path):

        class Timed:
            clock = time.time

        assert abs(Timed().clock() - datetime.now().timestamp()) < 60
        assert pickle.loads(pickle.dumps(time.time)) is time.time
        assert type(datetime.now()) is datetime
        random.seed(1)
        assert [random.random(), random.randint(0, 99)] == [
            (own := random.Random(1)).random(),
            own.randint(0, 99),
        ]
        random.seed()


APP = """
import time, uuid
from datetime import UTC, datetime, timedelta
from rewound.effects import recorded

@recorded
def issue():
    # before
    number = uuid.uuid4()
    now = datetime.now(UTC)
    return {"id": number, "expires": now + timedelta(days=1), "done": time.time()}
"""


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    folder = tmp_path_factory.mktemp("issued")
    write_app(folder, APP)
    script = "import app, rewound.effects as e\nwith e.Recorder('recordings'): app.issue()"
    subprocess.run([sys.executable, "-B", "-c", script], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("# before", "started, trace = time.time(), uuid.uuid4()", 0),
        ("now = datetime.now(UTC)", "now = datetime.fromtimestamp(time.time_ns() // 1000 / 1e6, UTC)", 0),
        ("number", "identifier", 0),
        ("days=1", "days=2", 1),
    ],
)
def test_harmless_edits_match_and_a_moved_expiry_does_not(issued, old, new, status):
    write_app(issued, APP.replace(old, new))
    assert replay_cli(issued, "recordings", "--app", "app")[0] == status


def test_a_late_start_warns_about_a_stored_clock(tmp_path):
    write_app(tmp_path, "from datetime import datetime\ncolumn = dict(default=datetime.utcnow)\n")
    script = "import app, rewound.effects as e; e.Recorder('recordings').start()"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "Recording began after app stored a clock function" in done.stderr


def outcome(body):
    """An hour's sleep, under a time limit of seconds."""
    result = ShadowHarness(timeout=20).run(body)
    assert result.replayable, result
    return result.outcome


def test_sleeps_are_not_waited_out_and_the_clock_moves_on():
    def body():
        began = time.monotonic()
        time.sleep(3600)
        threading.Event().wait(3600)
        asyncio.run(asyncio.sleep(3600))
        return (time.monotonic() - began) // 3600

    assert outcome(body) == 3


def test_timeouts_still_fire_and_heartbeats_do_not_spin():
    async def body():
        beats = []

        async def heartbeat():
            while True:
                beats.append(await asyncio.sleep(1000))

        task = asyncio.create_task(heartbeat())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.sleep(7200), 3500)
        task.cancel()
        return len(beats)

    assert outcome(body) == 3


def test_timers_of_different_threads_fire_in_order_and_work_holds_the_clock():
    def body():
        pool = ThreadPoolExecutor()
        sleeper = pool.submit(time.sleep, 7200)
        with pytest.raises(TimeoutError):
            sleeper.result(timeout=3600)
        return pool.submit(lambda: sum(n * n for n in range(500_000)) > 0).result(timeout=60)

    assert outcome(body) is True


def test_a_loop_that_waits_for_the_clock_ends(tmp_path):
    def body(seconds):
        deadline = time.time() + seconds
        while time.time() < deadline:
            time.sleep(seconds / 10)

    assert_matches(record(tmp_path, body, 0), lambda seconds: body(3600), timeout=20)
