"""What `--html` adds to a plan, how large its page is, and how fast the Lens answers a slider."""

import json
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.harness import REWOUND, costs, heading, process, race, row
from benchmarks.logs import combined_log

SMALL, LARGE = 30_000, 10_000_000
# The last one's keys interact, so it is replayed on one thread, in order of time.
CHANGES = {
    "gcra": ("gcra 60/1m burst=20", "gcra 60/1m burst=10"),
    "nginx": ("nginx rate=5r/m burst=20 nodelay", "nginx rate=5r/m burst=10 nodelay"),
}
BURSTS = (5, 8, 12, 15, 30, 40, 10)


@contextmanager
def lens(*arguments):
    """Yields a client of a Lens that has loaded its traffic."""
    with subprocess.Popen([REWOUND, "lens", *arguments], stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(base_url=server.stdout.readline().split()[-1], trust_env=False) as client:
                yield client
        finally:
            server.terminate()


def slider_move(client, policy):
    """The median time of a move, over HTTP, and the last answer."""
    seconds = []
    for burst in BURSTS:
        start = time.perf_counter()
        answer = client.post("answer", json={"policy": policy, "edits": {"burst": burst}}, timeout=60).json()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), answer


def measure(name, lines, page):
    """Returns the size of the page."""
    current, candidate = CHANGES[name]
    change = (combined_log(lines), "--from", current, "--to", candidate)
    label, is_large = f"{name}, {lines:,} requests", lines == LARGE
    plan, outputs = process(REWOUND, "plan", *change, "--json"), []
    with_page = process(REWOUND, "plan", *change, "--json", "--html", page)
    plain_time, page_time = race(lambda: outputs.append(plan()), with_page, rounds=2)
    costs(f"`plan --html` against `plan`: {label}", page_time, plain_time, 1.5 if is_large else None)
    with lens(*change) as client:
        move_time, answer = slider_move(client, candidate)
    assert answer["newly_denied"] == json.loads(outputs[0])["summary"]["newly_denied"]
    costs(f"a slider move against `plan`: {label}", move_time, plain_time, 0.1 if is_large else None)
    return page.stat().st_size


def main():
    heading("Pages and the Lens")
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "plan.html")
        small, large = measure("gcra", SMALL, page), measure("gcra", LARGE, page)
        measure("nginx", LARGE, page)
    sizes = (f"{size / 1e6:.2f} MB" for size in (large, small))
    name = f"page size, {LARGE:,} requests against {SMALL:,}"
    row(name, *sizes, f"{large / small:.2f}x the size", "does not grow", large < 1.05 * small)


if __name__ == "__main__":
    main()
