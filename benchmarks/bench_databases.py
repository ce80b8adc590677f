"""What recording adds to a loopback PostgreSQL query, and how a replayed query compares with the real one."""

import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psycopg
import redis
from sqlalchemy import create_engine, text

from benchmarks.harness import costs, faster, heading
from rewound.effects import Recorder, Recording, ReplayRunner, ShadowHarness, recorded
from tests.effects.servers import postgres_server
from tests.support import redis_server

ROUNDS, REPLAYS = 40, 25
PLAIN_EXECUTE = psycopg.Cursor.execute  # The reference runs without the adapter.
TABLE = """CREATE TABLE orders AS SELECT n AS id, 'customer ' || n AS customer, (n * 1.07)::numeric(10, 2) AS total,
    n % 2 = 0 AS paid, timestamptz '2024-01-01' + n * interval '1 minute' AS created_at
    FROM generate_series(1, 10000) n"""
ONE, ALL = "SELECT * FROM orders WHERE id = %s", "SELECT * FROM orders WHERE id <= %s"
stopwatch = partial(time.clock_gettime, time.CLOCK_MONOTONIC)  # A replay tapes the usual clocks.


def timed(query, times):
    """Seconds for each query."""
    start = stopwatch()
    for _ in range(times):
        query()
    return (stopwatch() - start) / times


def measure(name, query, times, *, targets=False):
    def body():
        return timed(query, times)

    entry = recorded(body)
    live = on_path = with_writing = replayed = float("inf")
    with tempfile.TemporaryDirectory() as folder:
        with Recorder(folder) as recorder:
            entry()  # Ends the start-up recording.
            for _ in range(ROUNDS):
                recorder.flush()
                with patch.object(psycopg.Cursor, "execute", PLAIN_EXECUTE):
                    live = min(live, body())
                start = stopwatch()
                on_path = min(on_path, entry())
                recorder.flush()
                with_writing = min(with_writing, (stopwatch() - start) / times)
        recording = Recording.load(max(Path(folder).glob("*.json")))
    # Apart from the rounds above, since a fork leaves its parent a page fault for every page that it writes.
    with ShadowHarness() as harness:
        for _ in range(REPLAYS):
            result = ReplayRunner(harness).replay(recording, body)
            assert result.replayable and not result.unserved, result.refusals
            assert result.outcome != recording.outcome.returned, "the stopwatch was taped"
            replayed = min(replayed, result.outcome)
    costs(f"{name}: recorded", on_path, live, at_most=1.25 if targets else None)
    costs(f"{name}: recorded, and then redacted and written", with_writing, live)
    faster(f"{name}: replayed", replayed, live, at_least=1 if targets else None)


def main():
    heading("Databases: each query against the real one, on loopback")
    with postgres_server() as url, psycopg.connect(url, autocommit=True) as connection:
        connection.execute(TABLE)
        connection.execute("ALTER TABLE orders ADD PRIMARY KEY (id); ANALYZE orders")
        measure("psycopg, 1 row", lambda: connection.execute(ONE, [7]).fetchall(), 500, targets=True)
        measure("psycopg, 10,000 rows", lambda: connection.execute(ALL, [10000]).fetchall(), 2, targets=True)
        engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), pool_pre_ping=True)
        by_id = text(ONE.replace("%s", ":id"))

        def through_the_pool():
            with engine.connect() as borrowed:
                return borrowed.execute(by_id, {"id": 7}).all()

        measure("SQLAlchemy, checkout and 1 row", through_the_pool, 200, targets=True)
        engine.dispose()
    with tempfile.TemporaryDirectory() as folder, redis_server(folder) as port:
        client = redis.Redis("127.0.0.1", port)
        client.set("greeting", "hello")
        measure("Redis GET", lambda: client.get("greeting"), 500)


if __name__ == "__main__":
    main()
