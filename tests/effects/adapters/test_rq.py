"""RQ against a real Redis, with real workers."""

import os
import subprocess
import sys
from datetime import timedelta

import pytest
from redis import Redis
from rq import Queue, Retry
from rq.group import Group
from rq.job import Job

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


def note(text=None, password=None):
    return {"noted": text}


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as port:
        yield port


@pytest.fixture
def queue(port):
    with Redis("127.0.0.1", port) as client:
        client.flushall()
        yield Queue(connection=client)


class User:
    def __init__(self, queue):
        self.queue, self.known = queue, queue.enqueue(note, "known")

    def write(self, value):
        return self.queue.enqueue(note, value).get_status(refresh=False)

    def read(self):
        return self.known.get_status()

    def fail(self):
        Job.fetch("unknown", self.queue.connection)

    def write_secret(self, secret):
        self.queue.enqueue(note, "a", secret, job_id="secret")
        self.queue.fetch_job("secret")

    def witnessed(self):
        return len(self.queue)


class TestRq(AdapterContract):
    @pytest.fixture
    def subject(self, queue):
        return User(queue)


def many(queue, n):
    first = queue.enqueue(note)
    return queue.enqueue_many(
        [Queue.prepare_data(note, [n], depends_on=first), Queue.prepare_data(note, [0])]
    )


def requeue(queue, n):
    return [queue.scheduled_job_registry.requeue(queue.enqueue_in(timedelta(1), note, n).id)]


SENDS = {
    "keyword": lambda queue, n: [queue.enqueue_call(note, kwargs={"text": n})],
    "name": lambda queue, n: [queue.enqueue(f"elsewhere.job_{n}")],
    "id": lambda queue, n: [queue.enqueue(note, job_id=f"order-{n}")],
    "queue": lambda queue, n: [Queue(f"queue-{n}", queue.connection).enqueue(note)],
    "delay": lambda queue, n: [queue.enqueue_in(timedelta(n), note)],
    "retry": lambda queue, n: [queue.enqueue(note, retry=Retry(n))],
    "timeout": lambda queue, n: [queue.enqueue(note, job_timeout=n)],
    "fetched": lambda queue, n: [queue.fetch_job(queue.enqueue_call(note, [n]).id)],
    "requeue": requeue,
    "many": many,
}


@pytest.mark.parametrize("send", SENDS.values(), ids=SENDS)
def test_a_send_replays_cold_or_warm_and_a_change_is_caught(queue, tmp_path, send):
    def sending(n):
        return lambda: [(job.id, job.args, job.origin, job.get_status(False)) for job in send(queue, n)]

    for recording in [record(tmp_path, sending(1)) for _ in ("cold", "warm")]:
        assert {call.port for call in recording.calls} == {"rq", *["redis"] * (send is requeue)}
        assert_matches(recording, sending(1))
    assert findings(recording, sending(2)) == ["answer-missing"]


def test_a_job_and_its_result_are_read_and_changed(queue, tmp_path):
    done = Queue(connection=queue.connection, is_async=False).enqueue(note, "a", meta={"step": 1})

    def body():
        job, waiting = queue.fetch_job(done.id), queue.enqueue(note)
        waiting.cancel()
        seen = [job.args, job.is_finished, job.return_value(), job.results()[0].type, job.get_meta()]
        return seen, waiting.get_status(False), job.delete()

    assert assert_matches(record(tmp_path, body), body).outcome[0][:3] == [("a",), True, {"noted": "a"}]


def test_jobs_are_sent_and_changed_in_the_apps_pipeline(queue, tmp_path):
    first = queue.enqueue(note)

    def sending(text="a", executes=True):
        def body():
            with queue.connection.pipeline() as pipeline:
                job = queue.enqueue(note, text, "planted-7Hq2xLp9", pipeline=pipeline, depends_on=first)
                pipeline.set("last", job.id)
                queue.enqueue_in(timedelta(1), note, pipeline=pipeline)
                queue.enqueue_many([Queue.prepare_data(note, [1])], pipeline=pipeline)
                first.set_status("stopped", pipeline=pipeline)
                replies = executes and pipeline.execute()
            grouped = Group.create(queue.connection).enqueue_many(queue, [Queue.prepare_data(note, [2])])
            found = Job.fetch_many([job.id, "unknown", grouped[0].id], queue.connection)
            return replies, [each and each.args[0] for each in found], grouped[0].group_id

        return body

    recording = record(tmp_path, sending())
    assert assert_matches(recording, sending()).outcome[1] == ["a", None, 2]
    assert findings(recording, sending("b")) == ["answer-missing"]
    assert "unserved" in findings(recording, sending(executes=False))
    assert len(queue) == 3
    assert "planted" not in text_on_disk(tmp_path)


JOBS = """
import os

from rq import Queue, SimpleWorker, Worker, get_current_job

from rewound.effects.rq import record_jobs

record_jobs("recordings", float(os.environ.get("SAMPLE", 1)))
# The thread that listens for commands can keep a worker from ending.
Worker.subscribe = SimpleWorker.subscribe = lambda worker: None


def count(amount, password=None):
    job = get_current_job()
    job.meta["step"] = 1
    job.save_meta()
    Queue(connection=job.connection).enqueue(broken)
    return job.connection.incrby("total", amount)


async def broken():
    raise KeyError("sku")
"""


def work(folder, port, *options, **env):
    write_app(folder, JOBS, "jobs")
    command = [sys.executable, "-m", "rq.cli", "worker", "--burst", "-c", "jobs", *options]
    subprocess.run(
        [*command, "-u", f"redis://127.0.0.1:{port}"], cwd=folder, env=os.environ | env, check=True
    )
    return recordings_in(folder / "recordings")


@pytest.mark.parametrize("worker", ["rq.Worker", "rq.SimpleWorker"])
def test_each_job_of_a_worker_replays_with_redis_stopped(tmp_path, worker):
    with redis_server(tmp_path) as port:
        Queue(connection=Redis("127.0.0.1", port)).enqueue("jobs.count", 2, "planted-7Hq2xLp9")
        recordings = work(tmp_path, port, "-w", worker)
    assert [each.invocation.entry for each in recordings] == ["jobs.count", "jobs.broken"]
    assert "planted" not in text_on_disk(tmp_path / "recordings")

    def verdicts():
        _, report = replay_cli(tmp_path, "recordings", "--app", "jobs")
        return sorted(each["verdict"] for each in report["recordings"])

    assert verdicts() == ["matched"] * 2
    if worker == "rq.Worker":
        write_app(tmp_path, JOBS.replace('"total"', '"subtotal"'), "jobs")
        assert verdicts() == ["diverged", "matched"]


def test_horses_are_sampled_as_one_process(queue, port, tmp_path):
    queue.enqueue_many([Queue.prepare_data("os.getpid")] * 12)
    assert len(work(tmp_path, port, SAMPLE="1e-9")) == 10
