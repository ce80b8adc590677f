"""Wagtail under gunicorn: what recording every request costs, how large the recordings are, and their replay."""

import resource
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec

from apps.catalog import APPS
from apps.catalog.wagtail.journey import pages
from apps.journeys import drive
from apps.replays import replay
from apps.sites import prepare, serve
from benchmarks.harness import costs, heading, row
from rewound.effects import Recording

PAGES = int(sys.argv[1]) if sys.argv[1:] else 1000
BATCH = 200  # The two servers take turns, so that noise hits both alike. Each batch logs in once.


def childrens_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def serve_both(sites):
    """For each site: the time of its requests and of its stopping, and the CPU time of all its processes."""
    stacks, wall, cpu = [ExitStack(), ExitStack()], [0.0, 0.0], []
    with stacks[0], stacks[1]:
        servers = [serve(sites[0]), serve(sites[1], sample=1.0)]
        mailboxes = [stack.enter_context(server) for stack, server in zip(stacks, servers, strict=True)]
        for _ in range(PAGES // BATCH):
            for side, (site, mailbox) in enumerate(zip(sites, mailboxes, strict=True)):
                transcript = drive(site, mailbox, journey=[pages(BATCH)])
                assert not transcript.broken, transcript.broken
                wall[side] += transcript.seconds
        for side in (1, 0):  # A worker writes what is still queued before it ends.
            began, before = time.perf_counter(), childrens_cpu()
            stacks[side].close()
            wall[side] += time.perf_counter() - began
            cpu.insert(0, childrens_cpu() - before)
    return wall, cpu


if __name__ == "__main__":
    heading(f"Wagtail, {PAGES:,} pages, half of them the admin's")
    with tempfile.TemporaryDirectory() as scratch:
        sites = [prepare(APPS["wagtail"], Path(scratch, name)) for name in ("plain", "recorded")]
        wall, cpu = serve_both(sites)
        costs("Serving, until the last recording is on disk", wall[1], wall[0], 1.15)
        costs("CPU time of every process, start-up included", cpu[1], cpu[0], 1.15)
        files = list((sites[1].folder / "recordings").glob("*.json"))
        assert len(files) == PAGES
        size = sum(file.stat().st_size for file in files) / PAGES
        indented = [len(msgspec.json.format(Recording.load(file).to_json())) for file in files]
        share = size * PAGES / sum(indented)
        row(
            "A recording, against indented JSON",
            f"{size / 1e3:.1f} KB",
            f"{sum(indented) / PAGES / 1e3:.1f} KB",
            f"{share:.2f}x the size",
            "at most 0.33x",
            share <= 1 / 3,
        )
        replayed = replay(sites[1])
        matched = replayed.document["summary"]["matched"]
        costs(
            f"Replaying on two cores ({matched:,} matched), against serving", replayed.seconds, wall[0], 0.75
        )
