import asyncio
import json
import multiprocessing
import queue
import shutil
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rewound import ReplayRefusedError
from rewound.effects import Recorder, Recording, port, recorded
from rewound.effects.record.writer import writer
from rewound.report.replay.recording import recording_document, recording_text
from tests.effects.support import assert_matches, record, recordings_in

FIXTURE = Path(__file__).parents[1] / "fixtures" / "recording-v1.json"


@port("db", shadow="stub")
def note(number):
    return number


@recorded
def job(number=0):
    return note(number)


def numbers(recording):
    return [call.request["number"] for call in recording.calls]


def assert_each_has_only_its_own(folder, calls):
    recordings = recordings_in(folder)
    assert sorted(numbers(recording) for recording in recordings) == [[n] * calls for n in range(400)]
    assert all(
        numbers(recording)[0] == recording.invocation.input["args"]["number"] for recording in recordings
    )


def test_400_concurrent_threads_each_record_only_their_own_calls(tmp_path):
    together = threading.Barrier(400)

    @recorded
    def body(number):
        note(number)
        together.wait()
        shared.submit(note, number).result()
        thread = threading.Thread(target=note, args=[number])
        thread.start()
        thread.join()

    with Recorder(tmp_path), ThreadPoolExecutor(3) as shared, ThreadPoolExecutor(400) as callers:
        list(callers.map(body, range(400)))
    assert_each_has_only_its_own(tmp_path, 3)


def test_400_concurrent_tasks_each_record_only_their_own_calls(tmp_path):
    async def child(number):
        await asyncio.sleep(0)
        note(number)

    @recorded
    async def body(number):
        in_executor = asyncio.get_running_loop().run_in_executor(None, note, number)
        await asyncio.gather(child(number), asyncio.to_thread(note, number), in_executor)

    async def main():
        await asyncio.gather(*map(body, range(400)))

    with Recorder(tmp_path):
        asyncio.run(main())
    assert_each_has_only_its_own(tmp_path, 3)
    assert {call.task for call in recordings_in(tmp_path)[0].calls} == {"0.1", "0.2", "0.3.1"}


def test_a_long_lived_thread_does_not_stay_with_the_invocation_that_started_it(tmp_path):
    work = queue.Queue()
    worker = threading.Thread(target=lambda: note(work.get()))
    with Recorder(tmp_path, background_seconds=0):
        recorded(lambda: worker.start())()
        recorded(lambda: (work.put(1), worker.join()))()
    assert [recording.calls for recording in recordings_in(tmp_path)] == [[], []]


def test_a_recording_is_private_and_holds_values_as_they_were_at_the_time(tmp_path):
    recording = record(tmp_path, lambda items: note(items).append(2), [1])
    assert (numbers(recording), recording.calls[0].answer) == ([[1]], [1])
    assert stat.S_IMODE(Path(recording.path).stat().st_mode) == 0o600


def test_sampling_keeps_a_share_of_invocations_and_always_the_start_up(tmp_path):
    with Recorder(tmp_path / "none", sample=0):
        note("at start-up")
        job()
    with Recorder(tmp_path / "some", sample=0.5):
        list(map(job, range(200)))
    assert recordings_in(tmp_path / "none") == []
    assert numbers(recordings_in(tmp_path / "none" / "startup")[0])[-1] == "at start-up"
    assert 50 < len(recordings_in(tmp_path / "some")) < 150


def test_a_full_folder_drops_recordings_and_counts_them(tmp_path, caplog):
    with Recorder(tmp_path, max_folder_bytes=30_000) as recorder:
        assert list(map(job, range(20))) == list(range(20))
    assert 0 < sum(path.stat().st_blocks * 512 for path in tmp_path.iterdir()) <= 30_000
    assert recorder.stats.written + recorder.stats.dropped == 20
    assert "max_folder_bytes=30,000" in caplog.text


def test_a_full_queue_drops_recordings_and_counts_them(tmp_path):
    with Recorder(tmp_path, max_queue=5) as recorder, writer()._writing:  # The disk has stalled.
        list(map(job, range(20)))
    assert recorder.stats.dropped >= 15 and recorder.stats.written + recorder.stats.dropped == 20


def test_a_folder_that_cannot_be_written_never_fails_the_invocation(tmp_path, caplog):
    (tmp_path / "file").touch()
    with Recorder(tmp_path / "file" / "inside") as recorder:
        assert job(7) == 7
    assert recorder.stats.failed >= 1 and "not written" in caplog.text


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_recording_goes_on_after_a_fork_and_nothing_is_written_twice(tmp_path):
    with Recorder(tmp_path):
        job(1)
        child = multiprocessing.get_context("fork").Process(target=job, args=[2])
        child.start()
        child.join()
    assert sorted(map(numbers, recordings_in(tmp_path))) == [[1], [2]]


SCRIPT = """
import sys
from rewound.effects import Recorder, recorded
Recorder(sys.argv[1]).start()
for _ in range(int(sys.argv[2])):
    recorded(lambda: "x" * 200_000)()
assert not {"numpy", "polars", "numba", "rich"} & sys.modules.keys()
"""


def test_the_queue_is_flushed_at_exit_and_nothing_heavy_is_loaded(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path, "20"], check=True, timeout=30)
    assert len(recordings_in(tmp_path)) == 20


def test_killing_the_process_leaves_no_half_written_recording(tmp_path):
    with subprocess.Popen([sys.executable, "-c", SCRIPT, tmp_path, "1000000"]) as process:
        while len(list(tmp_path.glob("*.json"))) < 3 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert {len(recording.outcome.returned) for recording in recordings_in(tmp_path)} == {200_000}


def test_the_first_format_still_opens_shows_and_replays():
    recording = Recording.load(FIXTURE)
    assert_matches(recording, job)
    assert "db.note" in recording_text(recording)
    assert recording_document(recording) == json.loads(FIXTURE.read_text())


@pytest.mark.parametrize(
    ("name", "number"), [("recording-v2.json", 7), ("recording-v2-packed.json", [*range(2000)])]
)
def test_the_second_format_still_opens_and_replays(name, number):
    assert assert_matches(Recording.load(FIXTURE.with_name(name)), job).outcome == number


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda text: text.replace('"version": 1', '"version": 99'), "recording-format-version"),
        (lambda text: text[:200], "recording-malformed"),
        (lambda text: "[]", "recording-malformed"),
        (lambda text: text.replace('"calls"', '"cells"'), "recording-malformed"),
        (
            lambda text: text.replace('"version": 1', '"version": 1, "startup": "../x.json"'),
            "recording-malformed",
        ),
        (lambda text: text.replace('"input": ', '"input": ' + "[" * 100_000), "recording-malformed"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, change, reason):
    (tmp_path / "bad.json").write_text(change(FIXTURE.read_text()))
    with pytest.raises(ReplayRefusedError, match=r"bad\.json") as refused:
        Recording.load(tmp_path / "bad.json")
    assert refused.value.reason == reason


def test_the_start_up_is_written_again_after_the_folder_is_cleared(tmp_path):
    folder = tmp_path / "recordings"
    with Recorder(folder) as recorder:
        note("at start-up")
        job(1)
        recorder.flush()
        shutil.rmtree(folder)
        job(2)
    (recording,) = recordings_in(folder)
    assert Recording.load(folder / "startup" / recording.startup).calls[0].answer == "at start-up"
