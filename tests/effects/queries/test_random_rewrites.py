"""Random rewrites of queries, judged by a replay and then really run. Set REWOUND_SEEDS for more of them."""

import json
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress
from functools import cache
from itertools import islice
from types import SimpleNamespace

import pytest

from rewound.effects.queries.columns import plan
from tests.effects.queries import rewriting
from tests.effects.support import recordings_in, replay_cli, write_app

CASES = 200
APP = """
import json, os, sqlite3
from rewound.effects import Recorder, recorded

CASES = json.load(open("cases.json"))
database = sqlite3.connect("live.db")

@recorded
def view(number):
    cursor = database.execute(*CASES[number][int(os.environ.get("NEW", 0))])
    names = [column[0] for column in cursor.description]
    return [[dict(zip(names, row)).get(name) for name in CASES[number][2]] for row in cursor.fetchall()]

if __name__ == "__main__":
    with Recorder("recordings"):
        for number in range(len(CASES)):
            view(number)
"""


def response(database, query, shown):
    """As the app's, or None if the query fails."""
    with suppress(sqlite3.OperationalError):
        cursor = database.execute(*query)
        names = [column[0] for column in cursor.description]
        return [[dict(zip(names, row, strict=True)).get(name) for name in shown] for row in cursor]


def fill(path, seed, *more):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(";".join(rewriting.SCHEMA))
        for table, rows in rewriting.rows(random.Random(seed)).items():
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        database.commit()
        database.executescript(";".join(more))


@pytest.fixture(scope="module", params=range(int(os.environ.get("REWOUND_SEEDS", 1))))
def trial(request, tmp_path_factory):
    """`judge` replays, fails on a false outcome, and gives each case's."""
    folder, seed = tmp_path_factory.mktemp("rewrites"), request.param
    fill(folder / "live.db", seed)
    fill(folder / "migrated.db", seed, *rewriting.MIGRATION)
    fill(folder / "empty.db", seed, *rewriting.MIGRATION, "DELETE FROM doc", "DELETE FROM team")
    with (
        closing(sqlite3.connect(folder / "live.db")) as old,
        closing(sqlite3.connect(folder / "migrated.db")) as new,
    ):
        valid = (case for case in rewriting.cases(seed) if response(old, case[0], case[2]) is not None)
        cases = list(islice(valid, CASES))
        is_same = [response(old, was, shown) == response(new, now, shown) for was, now, shown in cases]
    (folder / "cases.json").write_text(json.dumps(cases))
    write_app(folder, APP)
    subprocess.run([sys.executable, "app.py"], cwd=folder, check=True)
    numbers = {
        os.path.basename(r.path): r.invocation.input["args"]["number"]
        for r in recordings_in(folder / "recordings")
    }

    @cache
    def judge(*options):
        _, report = replay_cli(
            folder, "recordings", "--app", "app", "--workers=1", *options, *rewriting.VALUES, env={"NEW": "1"}
        )
        found = {numbers[os.path.basename(each["file"])]: each["outcome"] for each in report["recordings"]}
        assert len(found) == CASES
        wrong = [
            (outcome, cases[n])
            for n, outcome in found.items()
            if outcome == ("changed" if is_same[n] else "same")
        ]
        assert not wrong, wrong[0]
        return found

    yield SimpleNamespace(judge=judge, cases=cases)
    shutil.rmtree(folder)


def test_no_outcome_from_the_recorded_rows_is_false(trial):
    counts = Counter(trial.judge().values())
    assert counts["same"] > CASES / 10 and counts["changed"] >= CASES / 50


def test_with_a_copy_of_the_database_nearly_all_are_known_and_none_is_false(trial):
    assert Counter(trial.judge("--database=sqlite:///migrated.db").values())["unknown"] < CASES / 5


def test_an_empty_database_decides_nothing(trial):
    """But that other columns of no rows are no rows."""
    for number, _ in trial.judge("--database=sqlite:///empty.db").items() - trial.judge().items():
        (old, _), (new, _), _ = trial.cases[number]
        assert plan(old, new, "sqlite"), (old, new)


@pytest.mark.parametrize(
    "template",
    [
        "SELECT a{, b|} FROM t UNION SELECT a{, b|} FROM u",
        "SELECT a{, unnest(b)|} FROM t",
        "SELECT a{, b|} FROM t GROUP BY ALL",
        "SELECT {a, b|b, a} FROM t ORDER BY (1)",
        "SELECT {a, b|b, a} FROM t ORDER BY %s",
        "SELECT {a, b|b, a} FROM t ORDER BY 1 USING >",
        "SELECT DISTINCT ON (1) {a, b|b, a} FROM t",
        "SELECT a{|, n} FROM t GROUP BY a{|, n} WITH ROLLUP",
        "SELECT {a AS x, b AS y|a AS y, b AS x} FROM t WHERE x > 1",
        "SELECT a{|, current_date} FROM t",
        "SELECT a{|, t} FROM t",
        "SELECT t.a{|, n} FROM t, u",
        "SELECT {one|two}.t.a FROM one.t, two.t",
        "SELECT row_to_json(q) FROM (SELECT a{|, n} FROM t) q",
        "SELECT q.x FROM (SELECT {a, b|b, a} FROM t) q (x, y)",
        "SELECT u.a FROM (SELECT a{, b|} FROM t) q NATURAL JOIN u",
        "WITH q AS (SELECT * FROM t) SELECT a{|, b} FROM q",
        "INSERT INTO t ({a, b|b, a}) VALUES (1, 2)",
        "INSERT INTO t ({a, b|b, a}) SELECT x, y FROM u",
        "INSERT INTO t (a{|, n}) VALUES (1{|, nextval('s')})",
        "UPDATE t SET {a = 1, b = a|b = a, a = 1}",
        "CREATE TABLE t (a int{|, n int DEFAULT 1})",
        "SELECT a{|, n} FROM t; DELETE FROM t",
        "SELECT a{|, n} FROM t WHERE " + "(" * 50 + "a" + ")" * 50,
    ],
)
def test_a_list_of_columns_that_reaches_further_is_not_gone_past(template):
    old, new = (re.sub(r"\{(.*?)\|(.*?)\}", side, template) for side in (r"\1", r"\2"))
    assert plan(old, new, "postgresql") is None


def test_a_column_may_be_named_with_its_schema():
    found = plan("SELECT s.t.a FROM s.t", "SELECT s.t.n, s.t.a FROM s.t", "postgresql")
    assert (found.added, found.outputs[1].origin) == ({("t", "n")}, 0)
