import asyncio
import fcntl
import glob
import hashlib
import io
import logging.handlers
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import aiofiles
import pytest
from msgspec.structs import replace
from PIL import Image

from rewound.effects import Recorder, ShadowHarness, port, recorded
from tests.effects.faults import survive_every_fault
from tests.effects.support import (
    assert_matches,
    findings,
    record,
    recordings_in,
    replay,
    replay_cli,
    text_on_disk,
    write_app,
)


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """The app's folder, which has an empty `up`."""
    (tmp_path / "site/up").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "site")
    return tmp_path / "site"


@pytest.fixture
def move_away(tmp_path, monkeypatch):
    def move():
        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir(tmp_path / "elsewhere")

    return move


def on_disk():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def record_all(tmp_path, *bodies):
    with Recorder(tmp_path / "recordings"):
        for body in bodies:
            recorded(body)()
    return sorted(recordings_in(tmp_path / "recordings"), key=lambda recording: recording.place.number)


def with_open(text):
    with open("up/a", "w") as file:
        file.write(text)


def with_descriptor(text):
    with os.fdopen(os.open("up/a", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640), "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(text)


def with_os_write(text):
    descriptor = os.open("up/a", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, text.encode())
    os.close(descriptor)


def with_folder_descriptor(text):
    folder = os.open("up", os.O_RDONLY)
    with open("a", "w", opener=lambda name, flags: os.open(name, flags, dir_fd=folder)) as file:
        file.write(text)
    os.close(folder)


def with_append(text):
    for part in (text, "!"):
        with open("up/a", "a") as file:
            file.write(part)


def with_replace(text):
    with tempfile.NamedTemporaryFile("w", dir="up", delete=False) as file:
        file.write(text)
        os.replace(file.name, "up/a")


def with_move(text):
    descriptor, name = tempfile.mkstemp()
    with open(descriptor, "w") as file:
        file.write(text)
    shutil.move(name, "up/a")


def with_copy(text):
    with tempfile.TemporaryDirectory(dir="up") as folder, tempfile.NamedTemporaryFile(dir="up"):
        Path(folder, "part").write_text(text)
        shutil.copy2(Path(folder, "part"), "up/a")


def with_moved_folder(text):
    Path(folder := tempfile.mkdtemp(), "a").write_text(text)
    os.rmdir("up")
    shutil.move(folder, "up")


def with_rename(text):
    os.makedirs("up/b/c")
    Path("up/b/c/part").write_text(text)
    os.rename("up/b/c/part", "up/a")
    os.chmod("up/a", 0o600)
    shutil.rmtree("up/b")


def with_zip(text):
    with zipfile.ZipFile("up/a", "w") as archive:
        archive.writestr("inner", text)


def with_pillow(text):
    Image.new("L", (64, 64), ord(text[0])).save("up/a", "JPEG")


def with_aiofiles(text):
    async def write():
        async with aiofiles.open("up/a", "w") as file:
            await file.write(text)

    asyncio.run(write())


WAYS = [value for name, value in list(globals().items()) if name.startswith("with_")]


@pytest.mark.parametrize("guard", ["kernel", "process"])
@pytest.mark.parametrize("write", WAYS)
def test_a_write_is_compared_and_seen_by_later_reads_and_never_made(tmp_path, move_away, write, guard):
    def body():
        existed = os.path.exists("up/a")
        write("one")
        found = os.stat("up/a")
        return existed, Path("up/a").read_bytes(), os.listdir("up"), found.st_size, found.st_mtime

    recording = record(tmp_path, body)
    for arrive in (lambda: None, move_away):
        arrive()
        before = on_disk()
        assert_matches(recording, body, guard=guard)
        assert findings(recording, lambda: write("two"), guard=guard)[0] == "answer-missing"
        assert "unserved" in findings(recording, lambda: None, guard=guard)
        assert on_disk() == before


def test_another_path_an_added_write_and_another_order_are_differences(tmp_path):
    def writes(*names):
        return lambda: [Path("up", name).write_text("x") for name in names] and None

    recording = record(tmp_path, writes("a", "b"))
    assert recording.calls[0].request == {"path": "up/a", "content": {"$bytes": "x"}}
    assert findings(recording, writes("a", "c")) == ["answer-missing"]
    assert findings(recording, writes("a", "b", "b")) == ["answers-exhausted"]
    assert findings(recording, writes("b", "a")) == ["reordered"]


def test_how_a_file_is_written_and_how_often_it_is_looked_at_is_no_difference(tmp_path):
    def careful():
        os.makedirs("up", exist_ok=True)
        assert not os.path.exists("up/a") and not os.path.exists("up/a")
        with_replace("one")

    assert_matches(record(tmp_path, lambda: with_open("one")), careful)


def test_each_invocation_finds_the_files_as_they_were_then(tmp_path, move_away):
    def index():
        sizes = {entry.name: entry.stat().st_size for entry in os.scandir("up")}
        return sizes, glob.glob("up/*"), list(Path("up").rglob("*")), list(os.walk("up"))

    def download():
        try:
            return Path("up/a").read_text()
        except OSError as error:
            return str(error)

    def update():
        Path("up/a").write_text(Path("up/a").read_text() + "!")

    bodies = [index, download, lambda: with_open("one"), index, download, update, download]
    bodies += [lambda: os.remove("up/a"), index, lambda: with_open("last")]
    recordings = record_all(tmp_path, *bodies)
    for arrive in (lambda: None, move_away):
        arrive()
        for recording, body in zip(recordings, bodies, strict=True):
            assert_matches(recording, body)


def test_a_file_that_is_read_and_then_first_written_is_data(tmp_path):
    def count():
        with open("count", "r+") as file:
            number = int(file.read()) + 1
            file.seek(0)
            file.write(str(number))
        Path("other").write_text(Path("other").read_text() * 2)
        return number

    Path("count").write_text("1")
    Path("other").write_text("x")
    assert_matches(record(tmp_path, count), count)


@pytest.mark.parametrize("template", ["page.html", "up/page.html"])
def test_a_file_that_ships_with_the_app_stays_live_even_beside_written_ones(tmp_path, template):
    def render():
        Path("out").write_text("x")
        with_open("x")
        return os.path.exists(template) and Path(template).read_text()

    Path(template).write_text("old")
    recording = record_all(tmp_path, render, render)[1]
    assert_matches(recording, render)
    Path(template).write_text("new")
    assert findings(recording, render) == ["outcome"]
    Path(template).unlink()
    assert findings(recording, render) == ["outcome"]


def test_older_files_of_a_written_folder_are_served_where_that_folder_is_missing(tmp_path, move_away):
    def download():
        return Path("up/old").read_text()

    Path("up/old").write_text("from last year")
    recording = record_all(tmp_path, lambda: with_open("x"), download)[1]
    move_away()
    assert_matches(replace(recording, path=None), download)


def test_a_file_that_appears_during_the_invocation_appears_in_the_replay(tmp_path):
    @port("converter", shadow="stub")
    def convert() -> None:
        Path("up/a").write_text("converted")

    def body():
        before = os.path.exists("up/a")
        convert()
        text = Path("up/a").read_text()
        os.remove("up/a")
        return before, text

    assert_matches(record(tmp_path, body), body)


def test_a_change_that_failed_fails_in_the_same_way(tmp_path, move_away):
    def body():
        errors = []
        for change in (lambda: os.rmdir("up"), lambda: open("up/a", "x"), lambda: open("no/a", "w")):  # noqa: SIM115
            try:
                change()
            except OSError as error:
                errors.append(repr(error) + str(error))
        return errors

    with_open("x")
    recording = record(tmp_path, body)
    move_away()
    assert len(assert_matches(recording, body).outcome) == 3


def test_scratch_files_and_caches_are_no_effects(tmp_path):
    own = f"rewound-test-{os.getpid()}"

    def body():
        with tempfile.TemporaryFile(dir="up") as nameless, tempfile.TemporaryDirectory() as folder:
            nameless.write(b"x")
            Path(folder, "a").write_text("x")
        os.makedirs("__pycache__", exist_ok=True)
        Path("__pycache__/a").write_text(str(id(folder)))
        os.makedirs(folder := os.path.join(tempfile.gettempdir(), own))
        Path(folder, "a").write_text("x")
        shutil.rmtree(folder)

    assert not assert_matches(record(tmp_path, body), body).calls


def test_a_temporary_file_that_stays_among_the_data_is_compared(tmp_path):
    def keep(text):
        with tempfile.NamedTemporaryFile("w", dir="up", delete=False) as file:
            file.write(text)
        return os.path.basename(file.name)

    recording = record(tmp_path, lambda: keep("one"))
    assert_matches(recording, lambda: keep("one"))
    assert findings(recording, lambda: keep("two")) == ["answer-missing"]


def test_writes_to_a_file_that_stays_open_are_compared(tmp_path):
    files = []

    def note(text):
        files[:] = files or [open("up/audit", "a", buffering=1)]  # noqa: SIM115
        files[0].write(text + "\n")

    second = record_all(tmp_path, lambda: note("one"), lambda: note("two"))[1]
    assert_matches(second, lambda: note("two"))
    assert findings(second, lambda: note("three")) == ["answer-missing"]
    files[0].close()
    assert Path("up/audit").read_text() == "one\ntwo\n"


def test_a_lock_that_outlives_the_invocation_is_kept(tmp_path):
    files = []

    def lock():
        files.append(file := open("up/lock", "w"))  # noqa: SIM115
        fcntl.lockf(file, fcntl.LOCK_EX)

    recording = record(tmp_path, lock)
    assert "POSIX" in Path(f"/proc/self/fdinfo/{files[0].fileno()}").read_text()
    files.pop().close()
    assert_matches(recording, lock)


@pytest.mark.parametrize("delay", [False, True])
def test_a_log_file_is_neither_written_nor_compared(tmp_path, delay):
    handler = logging.handlers.RotatingFileHandler("up/log", maxBytes=5, backupCount=2, delay=delay)

    def log(text):
        for _ in range(3):
            handler.handle(logging.makeLogRecord({"msg": text}))

    recording = record(tmp_path, lambda: log("first"))
    before = on_disk()
    assert not recording.calls
    assert_matches(recording, lambda: log("other"))
    assert on_disk() == before
    handler.close()


def test_admitted_paths_are_really_written_and_not_compared(tmp_path):
    recording = record(tmp_path, lambda: with_open("one"))
    assert_matches(recording, lambda: with_open("two"), allow_write=["up"])
    assert Path("up/a").read_text() == "two"


def test_without_recorded_files_the_guard_refuses_a_write(tmp_path):
    old = replace(record(tmp_path, lambda: None), version=1)
    assert findings(old, lambda: with_open("x")) == ["unported-effect"]
    assert ShadowHarness().run(with_open, "x").attempts
    assert replay(replace(old, version=2), lambda: os.symlink("a", "up/b")).attempts
    assert not os.listdir("up")


def test_content_is_redacted_and_counts_against_the_limit(tmp_path):
    def save():
        with_open('{"password": "planted-7Hq2xLp9"}')
        return len(Path("up/a").read_text()) > 0

    assert_matches(record(tmp_path, save), save)
    shutil.rmtree("up"), os.mkdir("up")
    assert "planted-7Hq2xLp9" not in text_on_disk(tmp_path)
    assert "max_bytes" in record(tmp_path, lambda: with_open("x" * 200_000), max_bytes=100_000).incomplete[0]


def test_the_app_gets_real_files_and_functions(tmp_path):
    def body():
        with open("up/a", "wb") as file:
            assert type(file) is io.BufferedWriter and type(file.raw) is io.FileIO and file.name == "up/a"
        assert {os.open, os.stat, os.unlink} <= os.supports_dir_fd and shutil.rmtree.avoids_symlink_attacks
        assert pickle.loads(pickle.dumps(os.stat)) is os.stat
        with pytest.raises(TypeError):
            os.stat(None)
        with pytest.raises(ValueError, match="null"):
            open("a\0")  # noqa: SIM115

    recording = record(tmp_path, body)
    assert not recording.incomplete and not recording.outcome.raised
    assert_matches(recording, body)


def test_a_fault_at_any_step_of_recording_never_reaches_the_app(tmp_path):
    def body():
        with_replace("one")
        with_append("two")
        with_rename("three")
        seen = Path("up/a").read_text(), [entry.name for entry in os.scandir("up")]
        os.remove("up/a")
        return seen

    survive_every_fault(tmp_path, body)


APP = """
    import logging.handlers, os, sys
    from rewound.effects import Recorder, recorded

    if __name__ == "__main__":
        recorder = Recorder(sys.argv[1]).start()
    from django.conf import settings
    from django.core.files.base import ContentFile
    from django.core.files.storage import default_storage

    settings.configure(MEDIA_ROOT=os.environ["MEDIA"])
    os.makedirs("var", exist_ok=True)
    logging.basicConfig(handlers=[logging.handlers.TimedRotatingFileHandler("var/log")])
    audit = open("var/audit", "a", buffering=1)

    @recorded
    def upload():
        logging.warning("uploading")
        name = default_storage.save("a.txt", ContentFile(b"new"))
        print(name, os.environ.get("BUG"), file=audit)
        return name, default_storage.open("a.txt").read()

    if __name__ == "__main__":
        upload(), upload()
        recorder.stop()
"""


def test_an_app_replays_where_it_was_recorded_and_in_a_fresh_checkout(tmp_path, site):
    fresh, recordings = tmp_path / "fresh", str(tmp_path / "recordings")
    write_app(site, APP), write_app(fresh, APP)
    (site / "up/a.txt").write_text("old")
    subprocess.run(
        [sys.executable, "-B", "app.py", recordings], check=True, cwd=site, env=os.environ | {"MEDIA": "up"}
    )
    before = on_disk()
    for folder, media in ((site, "up"), (fresh, "media")):
        assert replay_cli(folder, recordings, "--app", "app", env={"MEDIA": media})[0] == 0
    assert replay_cli(site, recordings, "--app", "app", env={"MEDIA": "up", "BUG": "1"})[0] == 1
    assert on_disk() == before and os.listdir(fresh) == ["app.py"]


@pytest.mark.parametrize("name", [str, lambda token: hashlib.sha256(token.encode()).hexdigest()])
def test_a_data_file_whose_name_holds_a_secret_is_found_under_its_stand_in(tmp_path, name):
    token = "Zq8Xr2Lm7Vb4Nc9Kd3Wf6Hs1"
    with Recorder(tmp_path / "recordings"):
        recorded(lambda token: Path("up", name(token)).write_text("ada"))(token)
        recorded(read := lambda token: Path("up", name(token)).read_text())(token)
    Path("up/other").touch()  # Or the folder would count as that of a fresh checkout.
    os.remove(f"up/{name(token)}")
    recording = max(recordings_in(tmp_path / "recordings"), key=lambda recording: recording.place.number)
    assert token not in text_on_disk(tmp_path / "recordings")
    assert assert_matches(recording, read).outcome == "ada"


COUNTING_APP = """
    from pathlib import Path
    from rewound.effects import Recorder, recorded

    if __name__ == "__main__":
        recorder = Recorder("recordings").start()
    count, source, built = Path("up/count"), Path("source"), Path("up/built")
    first = count.read_text() if count.exists() else ""
    built.write_text(source.read_text())
    greeting = built.read_text()

    @recorded
    def visit():
        count.write_text(first + "x")
        return greeting

    if __name__ == "__main__":
        visit()
        recorder.stop()
"""


def test_a_start_up_finds_data_files_as_they_were_and_other_files_as_they_are(site):
    write_app(site, COUNTING_APP)
    (site / "source").write_text("hello")
    for _ in range(3):
        subprocess.run([sys.executable, "-B", "app.py"], check=True, cwd=site)
    assert replay_cli(site, "recordings", "--app", "app")[1]["summary"]["matched"] == 3
    (site / "source").write_text("howdy")
    assert replay_cli(site, "recordings", "--app", "app")[1]["summary"]["diverged"] == 3


STAMPING_APP = """
    from pathlib import Path
    from rewound.effects import Recorder, recorded

    if __name__ == "__main__":
        recorder = Recorder("recordings").start()
    stamp = Path("up/stamp")
    stamp.write_text("first")

    @recorded
    def visit(text):
        return stamp.write_text(text) if text else stamp.read_text()

    if __name__ == "__main__":
        visit(""), visit("later")
        recorder.stop()
"""


def test_what_the_start_up_wrote_is_read_although_an_invocation_has_since_replaced_it(site):
    write_app(site, STAMPING_APP)
    subprocess.run([sys.executable, "-B", "app.py"], check=True, cwd=site)
    assert replay_cli(site, "recordings", "--app", "app")[1]["summary"]["matched"] == 2


def test_what_an_unrecorded_invocation_writes_beside_data_files_is_data_too(tmp_path, site):
    def next_generation():
        (last,) = Path("up").iterdir()
        Path(f"up/{int(last.name) + 1}").write_text(last.read_text() + ".")
        last.unlink()

    Path("up/0").write_text("")
    with Recorder(tmp_path / "recordings"):
        for step in (recorded(next_generation), next_generation) * 3:
            step()
    for recording in recordings_in(tmp_path / "recordings"):
        assert_matches(recording, next_generation)


def test_an_archive_of_a_temporary_file_has_productions_time_in_it(tmp_path):
    def export():
        with tempfile.NamedTemporaryFile() as sheet, zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
            archive.write(sheet.name, "sheet.xml")
            return out.getvalue(), os.stat(sheet.name).st_mtime_ns

    assert_matches(record(tmp_path, export), export)
