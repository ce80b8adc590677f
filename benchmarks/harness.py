"""Timing, and the one way to print a figure: a ratio to a peer from the same run, beside its target."""

import subprocess
import sys
import time
from pathlib import Path

DATA = Path(__file__).resolve().parent / ".data"
REWOUND = Path(sys.executable).with_name("rewound")


def race(*runners, rounds=5):
    """The best wall time of each runner, in seconds. Rounds interleave, so that noise hits all alike."""
    best = [float("inf")] * len(runners)
    for _ in range(rounds):
        for index, run in enumerate(runners):
            start = time.perf_counter()
            run()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def process(*command, ok=(0,), **options):
    """A runner for a whole process."""

    def run():
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        if done.returncode not in ok:
            raise RuntimeError(f"{command} exited with {done.returncode}: {done.stderr[-2000:]}")
        return done.stdout

    return run


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.1f} ns" if seconds < 1e-7 else f"{seconds / 1e-9:.0f} ns"


def heading(title):
    print(f"\n### {title}\n\n| Measure | rewound | Reference | Result | Target |\n|---|---|---|---|---|")


def row(name, ours, reference, result, target="", met=True):
    print(
        f"| {name} | {ours} | {reference} | {result} | {target}{'' if met else ' **missed**'} |", flush=True
    )


def faster(name, ours, peer, at_least=None):
    ratio = peer / ours
    target = f"at least {at_least:g}x" if at_least else ""
    row(name, duration(ours), duration(peer), f"{ratio:.2f}x as fast", target, ratio >= (at_least or 0))


def costs(name, ours, base, at_most=None):
    ratio = ours / base
    target = f"at most {at_most:g}x" if at_most else ""
    row(name, duration(ours), duration(base), f"{ratio:.2f}x the time", target, ratio <= (at_most or ratio))
