"""`--replicas`, against one live limiter for each node."""

import csv
import re
from contextlib import ExitStack
from random import Random

import polars as pl
import pytest
from starlette.testclient import TestClient

from rewound.lens.app import build_app
from rewound.lens.server import access_for
from rewound.lens.subjects import recorded_subjects
from rewound.lens.views import Views
from rewound.refusal import ReplayRefusedError
from rewound.trace import record_limiter
from rewound.whatif import Loading, plan
from tests.lens.test_lens import ask
from tests.whatif.tables import bursty, table, verdicts

POLICIES = ["gcra 2/1s burst=2 ban=3s", "nginx rate=7r/m burst=8", "django-ratelimit 4/10s", "haproxy 4/2s"]
MEMORY = pytest.mark.parametrize("memory", [[], ["--memory", "40KB"]], ids=["in memory", "on disk"])
ROWS = bursty(Random(5), 2500, keys=6)
ROWS[100:140] = reversed(ROWS[100:140])  # a log is not in order of arrival
PODS = [f"web-{node}" for node in Random(6).choices(range(3), [5, 2, 1], k=len(ROWS))]


def in_turn(count):
    ranks = {row: rank for rank, row in enumerate(sorted(range(len(ROWS)), key=lambda row: ROWS[row][1]))}
    return [ranks[row] % count for row in range(len(ROWS))]


def allowed(policy, nodes, rows=ROWS):
    found = {}
    for node in set(nodes):
        own = [index for index, each in enumerate(nodes) if each == node]
        found |= zip(own, verdicts(policy, [rows[index] for index in own]), strict=True)
    return [found[index][0] for index in range(len(rows))]


def saved(folder, **columns):
    table(ROWS).with_columns(**columns).write_csv(folder / "requests.csv")
    return folder / "requests.csv"


def decided(cli, path, *options):
    report = cli("plan", path, *options, "--decisions", path.with_name("out.csv"), "--json").json
    rows = csv.DictReader(path.with_name("out.csv").read_text().splitlines())
    return report, [row["allowed"] == "true" for row in rows]


@MEMORY
@pytest.mark.parametrize("policy", POLICIES)
def test_requests_are_dealt_round_robin_and_the_report_says_so(policy, memory, cli, tmp_path):
    report, found = decided(cli, saved(tmp_path), "--to", policy, "--replicas", 3, *memory)
    assert found == allowed(policy, in_turn(3)) != allowed(policy, in_turn(1))
    assert report["summary"]["newly_denied"] == found.count(False) > 0
    assert {each["key"] for each in report["summary"]["top_keys"]} <= {key for key, _, _ in ROWS}
    assert any("3 replicas" in note and "round-robin" in note for note in report["notes"])


@MEMORY
@pytest.mark.parametrize("policy", POLICIES[:2])
@pytest.mark.parametrize(("column", "options"), [("pod", ["--replicas", 3]), ("box", ["--balance", "box"])])
def test_node_is_taken_from_a_column(column, options, policy, memory, cli, tmp_path):
    report, found = decided(
        cli, saved(tmp_path, **{column: pl.Series(PODS)}), "--to", policy, *options, *memory
    )
    assert found == allowed(policy, PODS)
    assert any(f"the column {column} " in note for note in report["notes"])


@MEMORY
def test_key_too_large_for_one_partition_keeps_each_nodes_state(memory, cli, tmp_path):
    policy = "sliding-window-log 20/1m"
    _, found = decided(cli, saved(tmp_path), "--to", policy, "--key", "none", "--replicas", 4, *memory)
    assert found == allowed(policy, in_turn(4), [("all", *rest) for _, *rest in ROWS])


@MEMORY
def test_limits_that_act_together_do_so_on_each_node(memory, cli, tmp_path):
    (tmp_path / "limits.yaml").write_text(
        "together: independent\n"
        "limiters:\n  each: django-ratelimit 4/10s\n  site: {policy: gcra 3/1s ban=2s, key: none}\n"
    )
    report, found = decided(cli, saved(tmp_path), "--to", tmp_path / "limits.yaml", "--replicas", 2, *memory)
    each = allowed("django-ratelimit 4/10s", in_turn(2))
    site = allowed("gcra 3/1s ban=2s", in_turn(2), [("all", *rest) for _, *rest in ROWS])
    assert found == list(map(min, each, site)) and found not in (each, site)
    assert report["summary"]["newly_denied"] == found.count(False)


@MEMORY
def test_score_tune_and_verify_count_on_each_node(memory, cli, tmp_path):
    def denials(burst):
        return allowed(f"gcra 1/1s burst={burst}", in_turn(3)).count(False)

    status = pl.Series([200 if each else 429 for each in allowed("gcra 1/1s burst=2", in_turn(3))])
    path, options = saved(tmp_path, status=status), ["--replicas", 3, *memory, "--json"]
    rows = cli("score", path, "--to", "gcra 1/1s", "--sweep", "burst=2,4", *options).json["rows"]
    assert [row["columns"]["deny-count"] for row in rows] == [denials(2), denials(4)]
    burst = cli("tune", path, "--to", "gcra 1/1s", "--vary", "burst", "--max-denied", 0, *options).json[
        "value"
    ]
    assert denials(burst) == 0 < denials(burst - 1)
    verify = ["verify", path, "--from", "gcra 1/1s burst=2", "--denied-where", "status = 429"]
    assert (cli(*verify, *options).status, cli(*verify).status) == (0, 1)


def test_lens_counts_on_each_node():
    with ExitStack() as stack:
        views = Views(recorded_subjects(table(ROWS), None, None, Loading(replicas=3), stack), str)
        client = TestClient(build_app(views, access_for("127.0.0.1", None)), "http://127.0.0.1:8000")
        for policy in POLICIES:
            answer = ask(client, "answer", policy=policy)
            history = ask(
                client, "history", policy=policy, key=re.search('data-key="(.*?)"', answer["html"])[1]
            )
            assert answer["newly_denied"] == allowed(policy, in_turn(3)).count(False)
            assert "on each replica" in history["html"]


def test_redis_storage_is_shared_by_the_replicas():
    before, after = "limits 4/10 second", "limits 4/10 second storage=redis"
    (policy,) = plan(table(ROWS), before, after, loading=Loading(replicas=3)).policies
    assert policy.impact.denied_before == allowed(before, in_turn(3)).count(False)
    assert policy.impact.denied_after == allowed(after, in_turn(1)).count(False)


def test_random_balancing_is_the_same_in_memory_and_on_disk(cli, tmp_path):
    options = ["--to", "gcra 1/1s burst=2", "--replicas", 3, "--balance", "random"]
    _, found = decided(cli, saved(tmp_path, pod=pl.Series(PODS)), *options)
    assert found == decided(cli, saved(tmp_path), *options, "--memory", "40KB")[1]
    least, most = (allowed("gcra 1/1s burst=2", in_turn(count)).count(False) for count in (3, 1))
    assert least < found.count(False) < most


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--replicas", "0"], "from 1 to 1,000"),
        (["--replicas", "pod"], "name it with --balance"),
        (["--balance", "random"], "add --replicas N"),
        (["--balance", "pdo"], "no column 'pdo'"),
        (["--balance", "time_ms"], "over 1,000 nodes"),
        (["--balance", "blank"], "no request has a value"),
        (["--replicas", "3"], "several columns that could name the node"),
    ],
)
def test_balancing_that_cannot_be_replayed_is_refused(options, advice, cli, tmp_path):
    path = saved(tmp_path, pod=pl.Series(PODS), node=pl.Series(PODS), blank=pl.Series(["-"] * len(ROWS)))
    outcome = cli("plan", path, "--to", "gcra 1/1s", *options, "--json")
    assert outcome.status == 2 and advice in outcome.json["refusal"]["message"]


def test_set_that_mixes_shared_and_separate_counters_is_refused():
    limits = {"limiters": {"edge": "nginx rate=1r/s", "app": "limits 9/minute storage=redis"}}
    with pytest.raises(ReplayRefusedError, match="app counts in a store that the replicas share"):
        plan(table(ROWS), candidate=limits, loading=Loading(replicas=2))


def test_trace_is_refused():
    recorder = record_limiter("gcra 1/1s")
    recorder.limiter.check("a")
    with pytest.raises(ReplayRefusedError, match="one limiter"):
        plan(recorder.trace(), candidate="gcra 2/1s", loading=Loading(replicas=2))
