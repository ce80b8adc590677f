import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from functools import partial

import pytest

from rewound.refusal import FULL_PACKAGES
from tests.support import ROOT, on_a_terminal

POLICY = "sliding-window 60/1m"
SLIM = ROOT / "slim"
APP = """
import os, random
from rewound.effects import Recorder, port, recorded
from rewound.effects.asgi import RecordMiddleware
from rewound.live import LiveShadow, asgi, wsgi
from rewound.trace import record_limiter, serialize_trace

@port("payments", shadow="stub")
def charge(cents: int) -> float:
    return random.random()

@recorded
def checkout(cents):
    return charge(cents + int(os.environ.get("FEE", 0)))

if __name__ == "__main__":
    with Recorder("recordings", sample=1.0):
        checkout(5)
    app, statuses = wsgi.RateLimitMiddleware(lambda _, start: start("200 OK", []), "gcra 1/1h"), []
    for _ in range(2):
        app({"REMOTE_ADDR": "192.0.2.1"}, lambda status, *_: statuses.append(status[:3]))
    assert statuses == ["200", "429"]
    shadow = LiveShadow("gcra 1/1h")
    shadow.observe("alice")
    assert shadow.what_if("gcra 2/1h").refusal.reason == "not-installed"
    open("trace.json", "w").write(serialize_trace(shadow.trace()))
    open("trace.parquet", "w").write("PAR1")
"""
needs_git = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")


class Environment:
    """A fresh virtual environment, which sees nothing of the one that runs the tests."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.run(sys.executable, "-m", "venv", "--without-pip", "venv")
        self.python = partial(self.run, self.bin / "python")
        self.rewound = partial(self.run, self.bin / "rewound")
        self.pip = partial(self.run, sys.executable, "-m", "pip", "--python", self.bin / "python", "--quiet")

    def run(self, *command, status=0, **variables):
        options = {"cwd": self.folder, "env": self.variables | variables}
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout

    def megabytes(self):
        return sum(file.lstat().st_size for file in (self.folder / "venv").rglob("*")) / 1e6


def check_slim(env):
    shutil.rmtree(env.folder / "recordings", ignore_errors=True)
    (env.folder / "app.py").write_text(APP)
    env.python("app.py")
    replay = ("replay", "recordings", "--app", "app")
    assert "1 matched" in env.rewound(*replay)
    assert "1 diverged" in env.rewound(*replay, FEE="1", status=1)
    assert "payments" in env.rewound("show", next(env.folder.glob("recordings/*.json")))
    assert "1 step" in env.rewound("show", "trace.json")
    assert "plan" in env.rewound("--help") and "(slim)" in env.rewound("--version")
    assert "Replaying" in on_a_terminal([env.bin / "rewound", *replay], cwd=env.folder, env=env.variables)
    for command in (
        *([name, "trace.json"] for name in ("plan", "score", "verify", "lens")),
        ["tune", "trace.json", "--to", POLICY, "--vary", "limit"],
        ["convert", "trace.json", "out.parquet"],
        ["show", "trace.parquet"],
        [*replay, "--html", "replay.html"],
    ):
        refusal = json.loads(env.rewound(*command, "--json", status=2))["refusal"]
        assert refusal["reason"] == "not-installed" and "pip install rewound" in refusal["message"]


@needs_git
def test_slim_is_small_beside_old_libraries_and_gives_way_to_the_full_one(tmp_path, cli):
    env = Environment(tmp_path)
    env.pip("install", "pydantic<2", "click==8.1.3")
    before, pinned = env.megabytes(), env.pip("freeze").split()
    env.pip("wheel", "--no-deps", SLIM, ROOT)
    (slim,), (full,) = tmp_path.glob("rewound_slim-*.whl"), tmp_path.glob("rewound-*.whl")
    env.pip("install", slim)
    assert env.megabytes() - before <= 15 and set(pinned) < set(env.pip("freeze").split())
    check_slim(env)

    left_out = tuple(name.replace(".", "/") + "/" for name in FULL_PACKAGES)
    assert files_of(slim) == {name for name in files_of(full) if not name.startswith(left_out)}

    def check_full():
        shown = env.rewound("plan", log, "--to", POLICY, "--html", "p.html")
        assert shown.endswith(cli("plan", log, "--to", POLICY).out.rpartition("Plan:")[2])
        assert "1 matched" in env.rewound("replay", "recordings", "--app", "app", "--html", "r.html")

    log = ROOT / "examples" / "access.log"
    env.pip("uninstall", "--yes", "rewound-slim")
    env.pip("install", "--no-compile", full)
    check_full()
    env.pip("install", "--no-deps", "--force-reinstall", f"git+{ROOT.as_uri()}")
    check_full()


@needs_git
@pytest.mark.parametrize(
    "source", [[f"git+{ROOT.as_uri()}#subdirectory=slim"], ["--editable", SLIM]], ids=["git", "editable"]
)
def test_slim_installs_from(source, tmp_path):
    env = Environment(tmp_path)
    env.pip("install", *source)
    check_slim(env)


def test_slim_declares_nothing_that_the_full_one_does_not():
    full, slim = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, SLIM)
    )
    assert set(slim["dependencies"]) < set(full["dependencies"])
    for field in ("version", "requires-python", "classifiers", "scripts", "entry-points"):
        assert slim[field] == full[field]


def files_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if name.startswith("rewound/")}
