"""What a port costs, and what a replay costs beside the fork that it cannot do without."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import REWOUND, costs, duration, heading, process, race, row
from rewound.effects import Recorder, Recording, ReplayRunner, ShadowHarness, compare, port, recorded

APP = """
from rewound.effects import port, recorded

@port("payments", shadow="stub")
def charge(customer: str, cents: int) -> dict:
    return {"id": f"ch_{cents}", "paid": True}

@recorded
def checkout(cents):
    return [charge("ann", cents), charge("bob", cents)]
"""
RECORD = (
    "import app, rewound.effects as e\nwith e.Recorder('recordings'): list(map(app.checkout, range(1000)))"
)
FORKS = "import os, app\nfor _ in range(1000): os.waitpid(os.fork() or os._exit(0), 0)"


def bare_charge(customer, cents):
    return {"id": "ch_1", "paid": True}


charge = port("payments", shadow="stub")(bare_charge)


def calls(count, function=charge):
    for cents in range(count):
        function("ann", cents)


job = recorded(calls)


def bounded(name, seconds, at_most):
    row(name, duration(seconds), "", "", f"at most {duration(at_most)}", seconds <= at_most)


def port_costs(folder):
    count = 200_000
    ported, bare = race(lambda: calls(count), lambda: calls(count, bare_charge))
    bounded("a port outside a run, added", (ported - bare) / count, 0.5e-6)
    count, on_path, in_all = 5000, [], []
    for _ in range(5):
        with Recorder(folder / "calls"):
            began = time.perf_counter()
            job(count)
            on_path.append(time.perf_counter() - began)
        in_all.append(time.perf_counter() - began)
    bounded("a small call while recording, on the request's path", min(on_path) / count, 25e-6)
    bounded("the same, with redaction and writing", min(in_all) / count, 25e-6)


def many_recordings(folder):
    (folder / "app.py").write_text(APP)
    subprocess.run([sys.executable, "-c", RECORD], cwd=folder, check=True)
    replay = [REWOUND, "replay", "recordings", "--app", "app"]
    every_core, one_worker, forks = race(
        process(*replay, cwd=folder),
        process(*replay, "--workers", 1, cwd=folder),
        process(sys.executable, "-c", FORKS, cwd=folder),
        rounds=3,
    )
    costs("`rewound replay`, 1,000 recordings, against 1,000 bare forks", every_core, forks, 3)
    costs("the same with one worker", one_worker, forks)


def growth(folder):
    runner = ReplayRunner(ShadowHarness())

    def recording_of(count):
        with Recorder(folder / str(count)):
            job(count)

    def replay_of(count):
        recording = Recording.load(next((folder / str(count)).glob("*.json")))
        assert compare(recording, runner.replay(recording, job)).matches

    for verb, run in (("recording", recording_of), ("replay", replay_of)):
        empty, ten, thousand, most = (cpu_seconds(run, count) for count in (0, 10, 1000, 50_000))
        costs(f"{verb}, CPU per call: 50,000 calls against 10", most / 50_000, ten / 10, 1)
        name = f"{verb}, CPU per call without the fixed cost: 50,000 calls against 1,000"
        costs(name, (most - empty) / 50_000, (thousand - empty) / 1000, 1.5)


def cpu_seconds(run, count):
    """The best of several rounds, children included."""

    def used():
        return sum(
            sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )

    rounds = []
    for _ in range(5):
        before = used()
        run(count)
        rounds.append(used() - before)
    return min(rounds)


if __name__ == "__main__":
    heading("Ports, recording and replay")
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (port_costs, many_recordings, growth):
            measure(Path(scratch))
