"""Celery against a real Redis, with real workers."""

import gc
import os
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
import redis
from celery import Celery, chain, chord, group

from tests.effects.adapters.contract import AdapterContract
from tests.effects.support import (
    assert_matches,
    findings,
    record,
    recordings_in,
    replay_cli,
    text_on_disk,
    write_app,
)
from tests.support import redis_server


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as port:
        yield f"redis://127.0.0.1:{port}"
        gc.collect()  # A result that is freed tells its backend, and waits for one that is down.


def note(text=None, password=None):
    pass


class User:
    def __init__(self, url, backend=None, **settings):
        self.url, self.app = url, Celery(broker=url, backend=backend or url, set_as_current=False)
        self.app.conf.update(settings)
        self.note = self.app.task(name="note", shared=False)(note)

    def write(self, value):
        return len(self.note.delay(value).id)

    def read(self):
        return self.app.AsyncResult("unknown").state

    def fail(self):
        self.note.apply_async(serializer="unknown")

    def write_secret(self, secret):
        (self.note.s("a", secret) | self.note.si("b", secret)).delay()

    def witnessed(self):
        with redis.Redis.from_url(self.url) as client:
            return client.llen("celery")


@pytest.fixture
def user(url):
    return User(url)


class TestCelery(AdapterContract):
    @pytest.fixture
    def subject(self, user):
        return user


SENDS = {
    "delay": lambda note, n: note.delay(n),
    "by name": lambda note, n: note.app.send_task("elsewhere", kwargs={"n": n}),
    "name": lambda note, n: note.app.send_task(f"task-{n}"),
    "id": lambda note, n: note.apply_async(task_id=f"order-{n}"),
    "queue": lambda note, n: note.apply_async(queue=f"queue-{n}"),
    "countdown": lambda note, n: note.apply_async(countdown=n, expires=60),
    "eta": lambda note, n: note.apply_async(eta=datetime.now(UTC) + timedelta(n)),
    "time limit": lambda note, n: note.apply_async(soft_time_limit=n),
    "link": lambda note, n: note.apply_async(link_error=note.s(n)),
    "chain": lambda note, n: chain(note.s(0), note.s(), note.si(n))(),
    "group": lambda note, n: group(note.s(each) for each in (0, n))(),
    "chord": lambda note, n: chord([note.s(0), note.s(0)])(note.si(n)),
    "revoke": lambda note, n: note.AsyncResult(f"order-{n}").revoke(),
}


@pytest.mark.parametrize("send", SENDS.values(), ids=SENDS)
def test_a_send_replays_cold_or_warm_on_any_broker_and_a_change_is_caught(user, tmp_path, send):
    other = User("memory://", "cache+memory://")
    for recording in [record(tmp_path, lambda: send(user.note, 1)) for _ in ("cold", "warm")]:
        assert {call.port for call in recording.calls} == {"celery"}
        assert_matches(recording, lambda: send(user.note, 1))
    assert_matches(recording, lambda: send(other.note, 1))
    assert findings(recording, lambda: send(user.note, 2))[0] == "answer-missing"


def test_a_changed_route_is_caught_and_another_random_id_or_protocol_is_not(user, url, tmp_path):
    def sending(sender, **options):
        return lambda: bool(sender.note.apply_async([1], **options))

    recording = record(tmp_path, sending(user))
    assert_matches(recording, sending(user, task_id="0b6f3f0e-52c1-4d0b-9c53-0d5e5a1c7a11"))
    assert_matches(recording, sending(User(url, task_protocol=1, task_send_sent_event=True)))
    assert findings(recording, sending(User(url, task_routes={"note": "slow"}))) == ["answer-missing"]


def test_results_replay_with_their_failures_and_timeouts(user, tmp_path):
    user.app.backend.mark_as_done("done", {"total": 3})
    user.app.backend.mark_as_failure("failed", KeyError("sku"))

    def body():
        done, failed, pending = map(user.app.AsyncResult, ("done", "failed", "pending"))
        both = user.app.GroupResult("both", [done, failed])
        both.save()
        seen = [done.get(), done.ready(), failed.state, both.get(propagate=False)]
        for result in (failed, pending):
            with pytest.raises((KeyError, result.TimeoutError)) as caught:
                result.get(timeout=0.01)
            seen.append(caught.typename)
        return seen, user.app.GroupResult.restore("both", app=user.app), done.forget()

    assert_matches(record(tmp_path, body), body)


def test_a_callback_on_a_result_is_named(user, tmp_path):
    user.app.backend.mark_as_done("done", 1)
    heard = []
    recording = record(
        tmp_path, lambda: user.app.AsyncResult("done").get(callback=lambda *a: heard.append(a))
    )
    assert heard == [("done", 1)] and "callback" in recording.incomplete[0]


TASKS = """
import os

import redis
from celery import Celery

from rewound.effects.celery import record_tasks

app = Celery(broker=os.environ["BROKER"], backend=os.environ["BROKER"])
record_tasks(app, "recordings")
store = redis.Redis.from_url(os.environ["BROKER"])


@app.task
def count(amount, password=None):
    return store.incrby("total", amount)


@app.task(bind=True, track_started=True)
def flaky(self):
    self.update_state(state="TRYING", meta={"attempt": self.request.retries})
    if not self.request.retries:
        raise self.retry(exc=OSError("busy"), countdown=0)
    return self.request.id


@app.task
def broken():
    raise KeyError("sku")
"""


@contextmanager
def worker(folder, url, *options):
    quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    command = [sys.executable, "-m", "celery", "-A", "tasks", "worker", *quiet, *options]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"BROKER": url}) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize("pool", ["prefork --max-tasks-per-child 3", "threads", "solo"])
def test_each_task_of_a_worker_replays_with_the_broker_stopped(tmp_path, pool):
    write_app(tmp_path, TASKS, "tasks")
    with redis_server(tmp_path) as port:
        url = f"redis://127.0.0.1:{port}"
        with worker(tmp_path, url, "-c", "2", "-P", *pool.split()), Celery(broker=url, backend=url) as app:
            count = app.signature("tasks.count")
            sent = [(count.clone([2, "planted-7Hq2xLp9"]) | count.clone()).delay()]
            sent += map(app.send_task, ("tasks.flaky", "tasks.broken"))
            assert [result.get(60, propagate=False) for result in sent][:2] == [4, sent[1].id]
            del sent
            gc.collect()
    recordings = recordings_in(tmp_path / "recordings")
    assert sorted(each.invocation.entry[6:] for each in recordings) == [
        "broken",
        *["count"] * 2,
        *["flaky"] * 2,
    ]
    assert "planted" not in text_on_disk(tmp_path / "recordings")

    def verdicts():
        _, report = replay_cli(tmp_path, "recordings", "--app", "tasks", env={"BROKER": url})
        return sorted(each["verdict"] for each in report["recordings"])

    assert verdicts() == ["matched"] * 5
    if pool == "solo":
        write_app(tmp_path, TASKS.replace("countdown=0", "countdown=30"), "tasks")
        assert verdicts() == ["diverged", *["matched"] * 4]
