"""Seeded traffic, and what a live limiter makes of it."""

import polars as pl

from tests.limiter.cases import live

EPOCH = 1_700_000_000_000


def bursty(rng, count, *, keys=5, costs=False):
    """(key, instant, cost) in order of time."""
    rows, now = [], EPOCH + 1
    while len(rows) < count:
        now += rng.choice([0, 7, 300, 1000, 4000, 70_000 * (rng.random() < 0.1)])
        key = f"k{int(keys * rng.random() ** 2)}"
        for _ in range(rng.choice([1, 1, 2, 5, 15])):
            now += rng.choice([0, 1, 40, 200])
            rows.append((key, now, rng.choice([1, 1, 2, 5]) if costs else 1))
    return rows[:count]


def table(rows):
    return pl.DataFrame(rows, ["client", "time_ms", "cost"], orient="row")


def verdicts(policy, rows):
    """In the order of `rows`, which the limiter meets in order of time."""
    order = sorted(range(len(rows)), key=lambda index: rows[index][1])
    decided = dict(zip(order, live(policy, [rows[index] for index in order]), strict=True))
    return [decided[index] for index in range(len(rows))]
