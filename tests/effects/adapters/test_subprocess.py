"""subprocess.run and its relatives."""

import os
import platform
import subprocess
from subprocess import run as run_imported_early

import pytest

from tests.effects.adapters.contract import AdapterContract
from tests.effects.support import assert_matches, findings, record, text_on_disk


class User:
    read = None

    def __init__(self, path):
        self.path = path
        path.touch()

    def write(self, value, *options):
        command = ["sh", "-c", 'tee -a "$0"', self.path, *options]
        return run_imported_early(command, input=f"{value}\n", capture_output=True, text=True).stdout

    def fail(self):
        subprocess.check_call("exit 3", shell=True)

    def write_secret(self, secret):
        return self.write("a", "--password", secret)

    def witnessed(self):
        return len(self.path.read_text().splitlines())


class TestRun(AdapterContract):
    @pytest.fixture
    def subject(self, tmp_path):
        return User(tmp_path / "lines.txt")


def test_every_relative_replays_with_its_failures(tmp_path):
    def body():
        done = subprocess.run("echo out; echo err >&2; exit 2", shell=True, capture_output=True)
        with pytest.raises(subprocess.CalledProcessError) as failed:
            subprocess.check_output(["sh", "-c", "printf '\\377'; exit 1"])
        with pytest.raises(subprocess.TimeoutExpired) as late:
            subprocess.run(["sleep", "20"], timeout=0.01)
        with pytest.raises(FileNotFoundError) as absent:
            subprocess.call(args=[str(tmp_path / "absent")])
        return (
            repr(done),
            failed.value,
            late.value,
            absent.value,
            subprocess.getstatusoutput("echo a; exit 4"),
        )

    outcome = assert_matches(record(tmp_path, body), body).outcome
    assert (outcome[1].output, outcome[4]) == (b"\xff", (4, "a"))


@pytest.mark.parametrize("change", [{"cwd": "/"}, {"input": b"x"}, {"env": {"MODE": "fast"}}, {"text": True}])
def test_a_changed_setting_is_caught(tmp_path, change):
    recording = record(tmp_path, lambda: subprocess.check_output(["true"]))
    assert findings(recording, lambda: subprocess.check_output(["true"], **change)) == ["answer-missing"]


def test_the_inherited_environment_and_secret_options_are_not_kept(tmp_path, monkeypatch):
    def body():
        env = {**os.environ, "PGPASSWORD": "planted-1a"}
        return subprocess.call("true --token=planted-2b --api-key 'planted 3c'", shell=True, env=env)

    monkeypatch.setenv("INHERITED", "planted-4d")
    recording = record(tmp_path, body)
    monkeypatch.setenv("INHERITED", "other")
    assert_matches(recording, body)
    assert "planted" not in text_on_disk(tmp_path)


@pytest.mark.parametrize("switch", ["--no-password", "--password-stdin"])
def test_what_follows_a_switch_is_still_compared(tmp_path, switch):
    def login(host):
        return lambda: subprocess.check_output(["true", switch, host], input=b"planted-5e")

    assert findings(record(tmp_path, login("one")), login("two")) == ["answer-missing"]
    assert ("planted" in text_on_disk(tmp_path)) == (switch == "--no-password")


def test_a_question_about_the_machine_is_no_call(tmp_path):
    recording = record(tmp_path, lambda: platform.architecture())
    assert (recording.calls, recording.incomplete) == ([], [])


def into_a_file(path):
    with path.open("w") as file:
        subprocess.run(["echo", "a"], stdout=file)


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (lambda path: subprocess.Popen(["touch", path]).wait(), "long-lived child process"),
        (lambda path: os.system(f"touch {path}"), "os.system"),
        (into_a_file, "stdout is a file"),
    ],
)
def test_what_is_not_covered_is_named_and_still_runs(tmp_path, start, name):
    assert name in record(tmp_path, lambda: start(tmp_path / "made")).incomplete[0]
    assert (tmp_path / "made").exists()
