import os
import py_compile
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rewound.effects.replay.batch import find_recordings, replay_recordings
from tests.effects.support import replay_cli, write_app
from tests.support import run_cli

APP = """
import os, threading
from rewound.effects import Recorder, port, recorded

if os.environ.get("RECORD"):
    Recorder("recordings").start()

@port("settings", shadow="stub", reads=True)
def fetch_fee() -> int:
    return 30

@port("payments", shadow="stub")
def charge(cents: int) -> str:
    with open("charges", "a") as charges:
        print(cents, file=charges)
    return f"ch_{cents}"

FEE = fetch_fee()
seen = []
# import

@recorded
def checkout(cents, token=None):
    seen.append(cents)
    # body
    return {"charge": charge(cents + FEE), "total": cents}
"""


@pytest.fixture(scope="module")
def recorded_shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    write_app(folder, APP)
    script = "import app\nfor cents in (100, 200, 300, 400): app.checkout(cents, 'a1b2-c3d4-e5f6')"
    env = {**os.environ, "RECORD": "1", "TZ": "Asia/Tokyo", "PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-B", "-c", script], cwd=folder, env=env, check=True)
    (folder / "charges").unlink()
    return folder


@pytest.fixture
def shop(recorded_shop, tmp_path):
    """Edits the app, and replays it. No replay may charge anybody."""
    shutil.copytree(recorded_shop, tmp_path, dirs_exist_ok=True)

    def replay(*args, edit=("", ""), **options):
        write_app(tmp_path, APP.replace(*edit))
        return replay_cli(tmp_path, "recordings", "--app", "app", *args, **options)

    yield replay
    assert not (tmp_path / "charges").exists()


def verdicts(document):
    return [(recording["verdict"], recording["reason"]) for recording in document["recordings"]]


def test_unchanged_code_matches_with_its_start_up_its_environment_and_its_state(shop, tmp_path):
    checks = """import tempfile
    assert (seen, os.environ["TZ"], os.environ["PYTHONHASHSEED"]) == ([*range(100, cents + 1, 100)], "Asia/Tokyo", "7")
    assert tempfile.mkstemp()
    print("the app's own output")"""
    status, document = shop("--workers", "1", edit=("# body", checks), env={"RECORD": "1"})
    assert (status, document["guard"], verdicts(document)) == (0, "kernel", [("matched", None)] * 4)
    assert document["summary"] == {
        "recordings": 4, "matched": 4, "diverged": 0, "refused": 0, "aborted": 0, "failed": 0, "unstable": 0
    }  # fmt: skip
    assert len(list((tmp_path / "recordings").glob("*.json"))) == 4


def test_the_report_groups_like_differences_and_shows_the_line(shop, tmp_path):
    write_app(tmp_path, APP.replace("cents + FEE", "cents + FEE + 1"))
    done = run_cli("replay", "recordings", "--app", "app.py", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stdout.count("diverged (answer-missing)") == 1
    for line in (
        "~ 4 recordings",
        "at app.py:26",
        "| return {",
        "- request.cents: 130",
        "+ request.cents: 131",
    ):
        assert line in done.stdout
    assert done.stdout.endswith(
        "0 matched, 4 diverged, 0 refused, 0 aborted, 0 failed, 0 unstable (kernel guard).\n"
    )


def test_a_changed_outcome_can_be_ignored_or_accepted_but_a_changed_effect_cannot(shop):
    doubled, dropped = ('"total": cents', '"total": cents * 2'), ("charge(cents + FEE)", "None")
    status, document = shop("--ignore", "total", edit=doubled)
    assert (status, document["recordings"][0]["ignored"]) == (0, 1)
    status, document = shop("--accept", edit=dropped)
    assert (status, verdicts(document)[0]) == (1, ("diverged", "unserved"))
    assert document["recordings"][0]["unserved"][0]["request"] == {"cents": 130}
    assert shop("--accept", edit=doubled)[0] == 0
    assert shop(edit=doubled)[0] == 0


def test_what_differs_on_the_baseline_too_is_unstable_and_names_its_stand_ins(shop, tmp_path):
    flaky = APP.replace("# body", "if cents == 100 and token != 'a1b2-c3d4-e5f6': return 401")
    write_app(tmp_path / "before", flaky)
    edit = ("# body", "if cents <= 200: return 401")
    status, document = shop("--baseline", "before", edit=edit)
    assert (status, [verdict for verdict, _ in verdicts(document)]) == (
        2,
        ["unstable", "diverged", *["matched"] * 2],
    )
    assert "stand-ins" in document["recordings"][0]["message"]
    assert shop("--baseline", "before", "--max-unstable", "25%", edit=edit)[0] == 1


def test_a_baseline_folder_without_the_app_is_not_answered_by_the_installed_one(shop, tmp_path):
    (tmp_path / "empty").mkdir()
    status, document = shop(
        "--baseline", "empty", edit=("# body", "return 1"), env={"PYTHONPATH": str(tmp_path)}
    )
    assert (status, document["refusal"]["reason"]) == (2, "app-unloadable")


@pytest.mark.parametrize("guard", ["kernel", "process"])
def test_a_broken_a_hanging_a_crashing_and_a_leaking_recording_do_not_stop_the_rest(shop, tmp_path, guard):
    (tmp_path / "recordings" / "0-broken.json").write_text("{")
    trouble = """if cents == 100: threading.Event().wait()
    if cents == 200: os._exit(9)
    if cents == 300: os.symlink("app.py", "charges")"""
    status, document = shop("--timeout", "1", "--workers", "1", "--guard", guard, edit=("# body", trouble))
    assert (status, document["guard"]) == (2, guard)
    assert verdicts(document) == [
        ("refused", "recording-malformed"),
        ("failed", "worker-timeout"),
        ("failed", "worker-crashed"),
        ("refused", "unported-effect"),
        ("matched", None),
    ]
    assert [recording["suppression_claim"] for recording in document["recordings"]] == [False] * 4 + [True]


def test_an_effect_at_import_is_blocked_and_reported_once(shop, tmp_path):
    status, document = shop(edit=("# import", "try: open('charges', 'w')\nexcept OSError: pass"))
    assert (status, document["startup"]["attempts"]) == (2, [f"open {tmp_path}/charges for writing"])
    assert all(recording["suppression_claim"] for recording in document["recordings"])
    status, document = shop(edit=("# import", "open('charges', 'w')"))
    assert (status, document["refusal"]["reason"]) == (2, "unported-effect")


def test_neither_the_app_nor_a_recording_may_borrow_the_workers_fork(shop):
    spawn = "os.system('touch charges')"
    assert shop(edit=("# import", spawn))[1]["startup"]["attempts"] == ["start a process"]
    assert shop(edit=("# body", spawn))[1]["summary"]["refused"] == 4


def test_an_edit_within_the_second_is_not_hidden_by_old_bytecode(shop, tmp_path):
    os.utime(tmp_path / "app.py", (1000.1, 1000.1))
    os.utime(py_compile.compile(tmp_path / "app.py"), (1000.2, 1000.2))
    write_app(tmp_path, APP.replace("cents + FEE", "cents - FEE"))
    os.utime(tmp_path / "app.py", (1000.3, 1000.3))
    assert replay_cli(tmp_path, "recordings", "--app", "app")[0] == 1


def test_an_admitted_log_is_written_and_listed(shop, tmp_path):
    status, document = shop("--allow-write", "app.log", edit=("# import", "open('app.log', 'w')"))
    assert (status, document["allowed_writes"]) == (0, [str(tmp_path / "app.log")])


def test_substitute_answers_reach_the_app(shop, tmp_path):
    first = find_recordings([tmp_path / "recordings"])[0]
    result = replay_recordings([first], "app", folder=tmp_path, substitutes={first: {0: "other"}})
    assert result.recordings[0].outcome.returned["charge"] == "other"


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        (["nowhere", "--app", "app"], "no-recordings"),
        (["recordings/startup", "--app", "app"], "no-recordings"),
        (["recordings", "--app", "absent"], "app-unloadable"),
        (["recordings", "--app", "app", "--max-unstable", "few"], "usage"),
        (["recordings", "--app", "app", "--map-host", "a"], "usage"),
        (["recordings", "--app", "app", "--timeout", "0"], "usage"),
    ],
)
def test_misuse_is_refused_with_a_reason(cli, recorded_shop, monkeypatch, args, reason):
    monkeypatch.chdir(recorded_shop)
    outcome = cli("replay", *args, "--json")
    assert (outcome.status, outcome.json["refusal"]["reason"]) == (2, reason)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_or_a_kill_leaves_no_process_behind(shop, tmp_path, ending):
    write_app(
        tmp_path,
        APP.replace("# body", "print(os.getpid(), os.getppid(), flush=True); threading.Event().wait()"),
    )
    command = [sys.executable, "-m", "rewound", "replay", "recordings", "--app", "app", "--workers", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        pids = process.stderr.readline().split()
        process.send_signal(ending)
        assert process.communicate(timeout=20)[1] == ""
    assert process.returncode == (130 if ending == signal.SIGINT else -ending)
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_the_pytest_plugin_makes_one_test_of_each_recording(shop, tmp_path):
    write_app(tmp_path, APP.replace('"total": cents', '"total": min(cents, 300)'))
    command = [sys.executable, "-m", "pytest", "-p", "rewound", "-q"]
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    flags = ["--rewound-recordings=recordings", "--rewound-app=app", "--rewound-guard=process"]
    done = subprocess.run([*command, *flags], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1 failed, 3 passed" in done.stdout and "- outcome.total: 400" in done.stdout
    (tmp_path / "pytest.ini").write_text(
        "[pytest]\nrewound_recordings = recordings\nrewound_app = app\nrewound_ignore = total"
    )
    (tmp_path / "test_other.py").write_text("def test_other(): pass")
    assert "5 passed" in subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout


def test_the_pytest_plugin_loads_nothing_until_it_is_asked_to_run():
    script = (
        "import sys, rewound.pytest_plugin; assert not {'rewound.effects', 'msgspec'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
