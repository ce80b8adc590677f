"""`suggest`: how well its limits part scrapers from people on seeded sites, and its time against `plan`."""

import tempfile
from pathlib import Path

import polars as pl

from benchmarks.harness import REWOUND, costs, heading, process, race, row
from rewound.whatif import plan, suggest
from tests.whatif.scraped import site, write_log

SEEDS = range(100, 120)
PEOPLE = pl.col("role").is_in(["visitor", "office"])


def denied(table, suggestion):
    lines = plan(table, None, suggestion.policies).decisions().filter(allowed=False)["line"]
    marked = table.with_columns(denied=pl.row_index().add(1).is_in(lines.cast(pl.UInt32).implode()))
    return [marked.filter(each)["denied"].mean() for each in (PEOPLE, ~PEOPLE)]


def quality(name, **options):
    people, scrapers, later = [], [], []
    for seed in SEEDS:
        table = site(seed, **options).with_columns(pl.col("time") // 1000)
        early = pl.col("time") < (pl.col("time").min() + pl.col("time").max()) / 2
        for shares, share in zip((people, scrapers), denied(table, suggest(table)), strict=True):
            shares.append(share)
        later.append(denied(table.filter(~early), suggest(table.filter(early)))[0])
    spread = f"{min(scrapers):.0%} to {max(scrapers):.0%}"
    row(f"{name}: scrapers' requests denied", spread, "", "", "at least 70%", min(scrapers) >= 0.7)
    row(f"{name}: people's requests denied", f"{max(people):.3%}", "", "", "none", not max(people))
    row(
        f"{name}: the same, in the half not tuned on",
        f"{max(later):.3%}",
        "",
        "",
        "under 0.1%",
        max(later) < 0.001,
    )


if __name__ == "__main__":
    heading(f"suggest, the worst of {len(SEEDS)} seeded sites")
    quality("With assets")
    quality("An API", assets=0)
    with tempfile.TemporaryDirectory() as folder:
        for visitors, offices, rounds in ((1000, 2, 1), (196_000, 6, 5)):
            table = site(
                7, visitors, 4 if rounds == 1 else 24, offices, ("fast", "steady", "bursty") * rounds
            )
            log, lines = write_log(table, Path(folder, "access.log")), table.height
            del table
            planning = process(REWOUND, "plan", log, "--to", "gcra 60/1m burst=20")
            times = race(process(REWOUND, "suggest", log), planning, rounds=3)
            costs(f"suggest on {lines:,} lines, against plan", *times, 3)
