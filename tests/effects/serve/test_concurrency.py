"""Threads and tasks finish as they did, and their work belongs to the invocation that caused it."""

import asyncio
import email.utils
import logging.handlers
import os
import platform
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent import futures

import pytest

from rewound.effects import Recorder, port, recorded
from tests.effects.faults import survive_every_fault
from tests.effects.support import assert_matches, findings, record, recordings_in, replay_cli, write_app

DELAYS = {"slow": 0.3, "middle": 0.15, "fast": 0.01}


@port("api", shadow="stub")
def send(what):
    time.sleep(DELAYS.get(what, 0))
    return what


@port("api", shadow="stub", operation="send")
async def asend(what):
    await asyncio.sleep(DELAYS.get(what, 0))
    return what


async def tasks_as_completed():
    return [await each for each in asyncio.as_completed([asend(name) for name in DELAYS])]


async def appends_under_gather():
    seen = []

    async def branch(name):
        seen.append(f"asking {name}")
        seen.append(await asend(name))

    await asyncio.gather(*map(branch, DELAYS))
    return seen


async def first_task_wins():
    tasks = [asyncio.create_task(asend(name)) for name in DELAYS]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return [task.result() for task in done]


async def tasks_against_a_timeout():
    tasks = [asyncio.create_task(asend(name)) for name in ("slow", "fast")]
    await asyncio.wait(tasks, timeout=0.15)
    return [task.done() for task in tasks], await asyncio.gather(*tasks)


async def threads_under_gather():
    seen = []
    await asyncio.gather(*(asyncio.to_thread(lambda name=name: seen.append(send(name))) for name in DELAYS))
    return seen


def jobs_as_completed():
    with futures.ThreadPoolExecutor() as pool:
        return [job.result() for job in futures.as_completed([pool.submit(send, name) for name in DELAYS])]


def jobs_against_a_timeout():
    with futures.ThreadPoolExecutor() as pool:
        done, _ = futures.wait([pool.submit(send, name) for name in ("slow", "fast")], timeout=0.15)
        return [job.result() for job in done]


@pytest.mark.parametrize(
    "body",
    [
        tasks_as_completed,
        appends_under_gather,
        first_task_wins,
        tasks_against_a_timeout,
        threads_under_gather,
        jobs_as_completed,
        jobs_against_a_timeout,
    ],
)
def test_concurrent_calls_finish_as_they_did(tmp_path, body):
    assert_matches(record(tmp_path, body), body)


def test_code_that_no_longer_races_is_not_kept_waiting(tmp_path):
    async def together():
        await asyncio.gather(*map(asend, DELAYS))

    def one_by_one(names, workers):
        lock = threading.Lock()

        def locked(name):
            with lock:
                send(name)

        with futures.ThreadPoolExecutor(workers) as pool:
            list(pool.map(locked, names))

    async def spinning():
        work = asyncio.gather(*map(asend, DELAYS))
        while not work.done():
            await asyncio.sleep(0)

    recording = record(tmp_path, together)
    assert findings(recording, lambda: one_by_one(DELAYS, 1)) == []
    assert findings(recording, lambda: one_by_one(DELAYS, 3)) == []
    assert findings(recording, lambda: one_by_one(["slow", "middle"], 2)) == ["unserved"]
    assert findings(recording, spinning) == []


def test_a_timeout_that_is_now_too_short_fires(tmp_path):
    def body_with(seconds):
        async def body():
            async with asyncio.timeout(seconds):
                return await asend("slow")

        return body

    assert findings(record(tmp_path, body_with(60)), body_with(0.1)) == ["outcome"]


POOL = futures.ThreadPoolExecutor(1)


@pytest.mark.parametrize(
    "start", [lambda work: threading.Thread(target=work).start(), lambda work: POOL.submit(work)]
)
def test_work_that_outlives_the_response_is_compared(tmp_path, start):
    responded = threading.Event()

    def body_with(what):
        return lambda: start(lambda: responded.wait() and send(what)) and None

    with Recorder(tmp_path):
        recorded(body_with("mail"))()
        responded.set()
    (recording,) = recordings_in(tmp_path)
    assert findings(recording, body_with("mail")) == []
    assert findings(recording, body_with("spam")) == ["answer-missing"]
    assert findings(recording, lambda: None) == ["unserved"]


def test_a_task_that_outlives_the_response_is_compared(tmp_path):
    tasks = []

    async def body():
        tasks.append(asyncio.create_task(asend("fast")))

    async def main():
        await recorded(body)()
        await tasks.pop()

    with Recorder(tmp_path):
        asyncio.run(main())
    assert len(assert_matches(*recordings_in(tmp_path), body).calls) == 1


def test_a_daemon_that_never_ends_delays_no_exit_and_spoils_no_recording(tmp_path):
    script = """
import threading, rewound.effects as e
e.Recorder("recordings", background_seconds=600).start()
e.recorded(lambda: threading.Thread(target=threading.Event().wait, daemon=True).start())()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=60)
    assert [recording.incomplete for recording in recordings_in(tmp_path / "recordings")] == [[]]


def start_worker(jobs):
    def work():
        while job := jobs.get():
            send(job[0])
            job[1].set()

    def ask(what):
        jobs.put((what, done := threading.Event()))
        done.wait()

    threading.Thread(target=work, daemon=True).start()
    return ask


@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue, queue.LifoQueue])
def test_work_on_a_queue_belongs_to_whoever_put_it_there(tmp_path, kind):
    with Recorder(tmp_path) as recorder:
        recorder.end_startup()
        ask = start_worker(jobs := kind())
        for what in ("first", "second"):
            recorded(ask)(what)
            ask("not recorded")
    first, second = recordings_in(tmp_path)
    assert [[call.request["what"] for call in each.calls] for each in (first, second)] == [
        ["first"],
        ["second"],
    ]
    assert findings(second, ask) == []
    assert findings(second, lambda what: ask("other")) == ["answer-missing"]
    jobs.put(None)


def test_a_worker_may_poll_its_queue(tmp_path):
    def work():
        while True:
            try:
                what = jobs.get_nowait()
            except queue.Empty:
                time.sleep(0.01)
                continue
            if what is None:
                return
            send(what)
            jobs.task_done()

    def body():
        jobs.put("mail")
        jobs.join()

    jobs = queue.Queue()
    with Recorder(tmp_path) as recorder:
        recorder.end_startup()
        threading.Thread(target=work, daemon=True).start()
        recorded(body)()
        jobs.put("not recorded")
        jobs.join()
    assert len(assert_matches(*recordings_in(tmp_path), body).calls) == 1
    jobs.put(None)


def test_queues_of_connections_and_of_log_records_carry_no_work(tmp_path):
    connections, lines = queue.LifoQueue(), queue.Queue()
    connections.put("connection")

    class Shipping(logging.Handler):
        def emit(self, record):
            send("log line")

    def borrow():
        for _ in range(2):
            connection = connections.get()
            send(connection)
            connections.put(connection)

    def body():
        borrow()
        lines.put(logging.makeLogRecord({}))
        lines.join()

    with Recorder(tmp_path):
        (listener := logging.handlers.QueueListener(lines, Shipping())).start()
        recorded(body)()
        listener.stop()
    (recording,) = recordings_in(tmp_path)
    assert ([call.request["what"] for call in recording.calls], recording.tasks) == (["connection"] * 2, {})


def through_a_queue():
    ask = start_worker(jobs := queue.Queue())
    ask("a"), ask("b")
    jobs.put(None)


async def through_an_asyncio_queue():
    async def work():
        while True:
            await asend(await jobs.get())
            jobs.task_done()

    jobs = asyncio.Queue()
    worker = asyncio.create_task(work())
    for what in "ab":
        await jobs.put(what)
        await jobs.join()
    return worker.done(), [await each for each in asyncio.as_completed([asend("c")])]


async def inputs():
    loop = asyncio.get_running_loop()
    async with asyncio.timeout_at(deadline := loop.time() + 60):
        await asend("fast")
    with tempfile.NamedTemporaryFile() as file, futures.ThreadPoolExecutor() as pool:
        return [
            (deadline, loop.time(), time.process_time(), time.thread_time_ns(), time.asctime()),
            (time.clock_gettime(time.CLOCK_REALTIME), os.getpid(), os.getppid(), os.path.basename(file.name)),
            (
                socket.gethostname(),
                platform.node(),
                os.uname().nodename,
                email.utils.make_msgid(domain="a.test"),
            ),
            pool.submit(lambda: (threading.get_native_id(), threading.current_thread().name)).result(),
        ]


@pytest.mark.parametrize("body", [through_a_queue, through_an_asyncio_queue, inputs])
def test_it_replays(tmp_path, body):
    assert_matches(record(tmp_path, body), body)


async def kinds_of_inputs():
    return [type(value).__name__ for values in await inputs() for value in values]


@pytest.mark.parametrize("body", [through_a_queue, through_an_asyncio_queue, kinds_of_inputs])
def test_a_fault_in_recording_it_does_not_reach_the_app(tmp_path, body):
    survive_every_fault(tmp_path, body)


APP = """
import asyncio, os, queue, threading, time
from rewound.effects import Recorder, port, recorded

if __name__ == "__main__":
    recorder = Recorder("recordings").start()
send = port("api", shadow="stub", operation="send")(lambda what: what)
jobs, beats = queue.Queue(), []

def beat():
    while True:
        time.sleep(100)
        beats.append(1)

def work():
    if "GREETING" in os.environ:
        send(os.environ["GREETING"])
    while True:
        item = jobs.get()
        send("changed" if str(item) == os.environ.get("CHANGE") else item)
        jobs.task_done()

for target in (beat, work):
    threading.Thread(target=target, daemon=True).start()
jobs.put("ready")
jobs.join()

@recorded
async def job(number):
    before = len(beats)
    await asyncio.sleep(5000 * (__name__ != "__main__"))
    jobs.put(number)
    jobs.join()
    threading.Thread(target=beat, daemon=True).start()
    return len(beats) - before

if __name__ == "__main__":
    for number in range(4):
        asyncio.run(job(number))
    recorder.stop()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_app(folder := tmp_path_factory.mktemp("app"), APP)
    subprocess.run([sys.executable, "app.py"], cwd=folder, check=True)
    return folder


def test_periodic_threads_of_start_up_and_of_earlier_invocations_sleep_on(folder):
    status, document = replay_cli(folder, "recordings", "--app", "app", "--workers", "1")
    assert (status, document["summary"]["matched"]) == (0, 4), document


def test_a_refusal_that_kills_a_worker_spoils_no_later_recording(folder):
    _, document = replay_cli(folder, "recordings", "--app", "app", "--workers", "1", env={"CHANGE": "1"})
    assert (document["summary"]["matched"], document["summary"]["diverged"]) == (3, 1), document


def test_a_refusal_that_kills_a_thread_at_start_up_is_reported(folder):
    status, document = replay_cli(folder, "recordings", "--app", "app", env={"GREETING": "hello"})
    assert status and "hello" in str(document)
