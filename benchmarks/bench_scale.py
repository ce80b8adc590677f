"""Traffic larger than memory: the peak, the growth in time, and the figures against a run in memory.

    python -m benchmarks.bench_scale [MILLIONS] [CASE...]

The default, 100 million requests, takes minutes, 10 GB of free disk, and 8 GB of memory for the reference.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import DATA, REWOUND, costs, duration, heading, row

MEMORY, MOST_PEAK = "1GB", 1.5e9
REQUESTS_A_KEY = 20
GCRA = ("plan", "--to", "gcra 1/1m burst=3")
CASES = {
    "one-key": ("plan, one huge key", "plan", "--to", "gcra 1000/1s burst=20", "--key", "none"),
    "sweep": ("plan, nginx's idle sweep", "plan", "--to", "nginx rate=1r/m burst=3"),
    "all-affected": ("plan, every key affected", "plan", "--to", "fixed-window 1/7d"),
    "score": ("score, 10 daily quotas", "score", "--to", "fixed-window 5/1d", "--sweep", "limit=10..100:10"),
    "tune": ("tune", "tune", "--to", "gcra 1/1m burst=3", "--vary", "burst", "--max-denied", "5%"),
}


def write_traffic(path, requests):
    """A day of requests, slightly out of order. Half come evenly from all keys, and half mostly from a few."""
    import numpy as np
    import polars as pl

    keys, random = requests // REQUESTS_A_KEY, np.random.default_rng(10)
    scratch = path.with_suffix(".part")
    with scratch.open("wb") as stream:
        for start in range(0, requests, 1_000_000):
            rows = np.arange(start, min(requests, start + 1_000_000))
            busy = (keys * random.random(len(rows)) ** 6).astype(np.int64)
            number = pl.Series(np.where(rows % 2, busy, rows // 2 % keys) * 2_654_435_761 % 2**32)
            at = 1_700_000_000_000 + rows * 86_400_000 // requests + random.integers(0, 50, len(rows))
            octets = (number // 256**power % 256 for power in range(4))
            frame = pl.select(time=pl.Series(at), key=pl.concat_str(map(pl.lit, octets), separator="."))
            frame.write_csv(stream, include_header=not start)
    scratch.replace(path)


def traffic(requests):
    path = DATA / f"scale-{requests}.csv"
    if not path.exists():
        DATA.mkdir(exist_ok=True)
        with ProcessPoolExecutor(1) as pool:  # a child would inherit this process's peak
            pool.submit(write_traffic, path, requests).result()
    return path


def measure(path, memory, command, *options):
    """The wall time, the peak resident bytes, the figures, and whether it spilled."""
    start = time.perf_counter()
    arguments = [REWOUND, command, path, *options, "--memory", memory, "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise RuntimeError(f"{arguments} failed: {output[-2000:]}")
    figures = json.loads(output)
    spilled = any("spilled" in note for note in figures.pop("notes"))
    print(f"{command} {path.name} {memory}: {usage.ru_utime + usage.ru_stime:.1f} s of CPU", file=sys.stderr)
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), figures, spilled


def against_memory(name, path, *command):
    seconds, peak, figures, spilled = measure(path, MEMORY, *command)
    whole_seconds, whole_peak, whole_figures, _ = measure(path, "1TB", *command)
    sizes = f"{peak / 1e9:.2f} GB", f"{whole_peak / 1e9:.2f} GB in memory"
    row(f"{name}: peak", *sizes, "spilled" if spilled else "not spilled", "under 1.5 GB", peak < MOST_PEAK)
    same = figures == whole_figures
    times = duration(seconds), f"{duration(whole_seconds)} in memory"
    row(f"{name}: time", *times, "the same figures" if same else "other figures", "the same figures", same)
    return seconds


def main(millions="100", *cases):
    requests = int(millions) * 1_000_000
    large, small = traffic(requests), traffic(requests // 10)
    heading(f"{millions} million requests from {requests // REQUESTS_A_KEY:,} keys, with --memory {MEMORY}")
    if not cases or "plan" in cases:
        tenth = min(measure(small, MEMORY, *GCRA)[0] for _ in range(2))
        costs(
            "plan: against a tenth of the requests and keys", against_memory("plan", large, *GCRA), tenth, 15
        )
    for name, *command in (CASES[case] for case in cases if case != "plan"):
        against_memory(name, large, *command)


if __name__ == "__main__":
    main(*sys.argv[1:])
