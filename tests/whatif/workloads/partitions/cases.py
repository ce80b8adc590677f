"""Awkward traffic, and the questions that must have one answer wherever it lies."""

import numpy as np
import polars as pl

POLICIES = [
    "none",
    "gcra 20/1m burst=4",
    "token-bucket capacity=5 refill_per_sec=0.2",
    "fixed-window 10/1m",
    "sliding-window 10/1m buckets=4",
    "sliding-window-log 40/5m",
    "quota limit=60 reset_cadence=calendar-month",
    "nginx rate=1r/s burst=3",
    "nginx rate=1r/m burst=2",
    "nginx rate=2r/m burst=4 nodelay; rate=1r/s burst=1",
    "limits 10/minute",
    "limits 10/minute window=moving storage=redis",
    "limits 10/minute window=sliding",
    "flask-limiter 2/second;10/minute",
    "slowapi 2/second;100/hour",
    "drf 10/min;100/day",
]
SWEEP = "nginx rate=1r/m burst=2"
BEFORE = """limiters:
  login: { policy: "nginx rate=1r/m burst=3", where: "path = '/login'" }
  moved: { policy: "gcra 10/1m burst=3", where: "path <> '/login'" }
  rekeyed: { policy: "nginx rate=2r/m burst=3", key: user }
  gone: { policy: "fixed-window 5/1m", where: "path = '/c'", cost: tokens }
"""
AFTER = """limiters:
  login: { policy: "nginx rate=1r/m burst=1", where: "path = '/login'" }
  moved: { policy: "gcra 10/1m burst=3", where: "path = '/a'" }
  rekeyed: { policy: "sliding-window-log 9/1m", key: "client,path", cost: tokens }
  idle: { policy: "gcra 1/1m", where: "path = '/nowhere'" }
"""


def awkward_traffic(rows=4000, seed=0):
    """Unsorted, with many ties, two huge keys (one of them the empty key `-`), and long keys."""
    random = np.random.default_rng(seed)
    kind, number = random.random(rows), (300 * random.random(rows) ** 2).astype(int)
    clients = [
        "huge" if share < 0.35 else "-" if share < 0.65 else f"client-{n}" + "é" * (n % 7 == 0) * 100
        for share, n in zip(kind, number.tolist(), strict=True)
    ]
    seconds = np.where(random.random(rows) < 0.3, 1800, random.integers(0, 1200, rows) * 3)
    return pl.DataFrame(
        {
            "time": 1_700_000_000 + seconds,
            "client": clients,
            "user": [f"user{n}" for n in random.integers(0, 40, rows)],
            "path": random.choice(["/login", "/a", "/b", "/c"], rows),
            "tokens": random.choice([0, 1, 1, 2, 2.5], rows),
            "status": random.choice([200, 200, 429], rows),
        }
    )


def write_folder(folder):
    awkward_traffic().write_csv(folder / "traffic.csv")
    (folder / "before.yaml").write_text(BEFORE)
    (folder / "after.yaml").write_text(AFTER)
    return folder


def questions(folder):
    """By name: a command, and its options. `plan` also writes its decisions."""
    files = ["--from", folder / "before.yaml", "--to", folder / "after.yaml"]
    details = ["--key-detail", "huge", "--key-detail", "client-1", "--protect", "huge", "--protect", "nobody"]
    every = [word for policy in POLICIES for word in ("--to", policy)]
    tuned = ["--vary", "burst", "--max-denied", "60%", "--max-affected-keys", "10"]
    return {
        "policy files": ["plan", *files, "--top", 1000],
        "key details": ["plan", "--from", "nginx rate=1r/s burst=5", "--to", SWEEP, *details],
        "score": ["score", "--from", SWEEP, *every, "--cost", "tokens"],
        "tune": ["tune", "--to", "gcra 20/1m burst=4", *tuned],
        "verify": ["verify", "--from", SWEEP, "--denied-where", "status = 429"],
    }


def answer(cli, scratch, sources, command, *options):
    """All that a command says, less the notes on where it ran; and those notes."""
    decisions = scratch / "decisions.parquet"
    written = ["--decisions", decisions] if command == "plan" else []
    outcome = cli(command, *sources, "--key", "client", *options, *written, "--json")
    document = outcome.json
    assert "refusal" not in document, document
    where = [n for n in document["notes"] if any(w in n for w in ("spilled", "Dask", "split by key"))]
    document["notes"] = [note for note in document["notes"] if note not in where]
    rows = pl.read_parquet(decisions).rows() if written else None
    return (outcome.status, document, rows), " ".join(where)
