import csv
import subprocess
import sys
from collections import Counter
from random import Random
from unittest import mock

import polars as pl
import pytest

from rewound import ReplayRefusedError
from rewound.traffic import read_traffic
from rewound.traffic.trace_files import save_trace
from rewound.whatif import plan, scale
from tests.limiter.cases import STRATEGIES, live, random_policy
from tests.support import ROOT, SHARED, needs_shared_data, on_a_terminal
from tests.trace.traces import recorded
from tests.whatif.tables import EPOCH, bursty, table, verdicts

EXAMPLE = ROOT / "examples" / "access.log"
NASA = [SHARED / "traffic" / "nasa-1995-08-01.tsv", "--key", "host"]
AZURE = [
    SHARED / "traffic" / "azure-llm-code.csv",
    "--key",
    "none",
    "--cost",
    "ContextTokens+GeneratedTokens",
]


@needs_shared_data
@pytest.mark.parametrize("engine", ["plain", "compiled"])
@pytest.mark.parametrize(
    ("traffic", "policy", "denied", "keys"),
    [
        (NASA, "gcra 10/1m burst=5", 1832, 576),
        (NASA, "gcra 6/1s", 9, 3),
        (NASA, "token-bucket capacity=8 refill_per_sec=0.1", 839, 194),
        (NASA, "fixed-window 10/1m", 535, 123),
        (NASA, "sliding-window 10/1m", 1048, 240),
        (NASA, "sliding-window-log 10/1m", 1015, 234),
        (NASA, "quota limit=50 reset_cadence=calendar-day offset_minutes=-240", 2726, 72),
        (AZURE, "gcra 300000/1m", 2043, 1),
    ],
)
def test_public_traffic_gives_the_exact_figures(traffic, policy, denied, keys, engine, cli, monkeypatch):
    monkeypatch.setenv("REWOUND_ENGINE", engine)
    (row,) = cli("plan", *traffic, "--to", policy, "--json").json["policies"]
    assert (row["denied_after"], row["affected_keys"]) == (denied, keys)


@needs_shared_data
def test_public_traffic_flips_both_ways(cli):
    outcome = cli("plan", *NASA, "--from", "fixed-window 10/1m", "--to", "gcra 10/1m burst=5", "--json")
    assert outcome.json["summary"] == {
        "requests": 30969,
        "newly_denied": 1552,
        "newly_allowed": 255,
        "affected_keys": 587,
        "top_keys": mock.ANY,
    }
    traffic = cli("plan", SHARED / "traffic" / "apache-2015.log", "--to", "none", "--json").json["traffic"]
    assert (traffic["requests"], traffic["keys"], traffic["skipped_lines"]) == (10_000, 1753, 0)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_shuffled_log_gives_what_a_live_limiter_would_have(strategy, tmp_path):
    rng = Random(strategy)
    for _ in range(4):
        rows, current, candidate = bursty(rng, 400, costs=True), "gcra 2/1s", random_policy(strategy, rng)
        rng.shuffle(rows)
        before, after = verdicts(current, rows), verdicts(candidate, rows)
        result = plan(read_traffic(table(rows)), current, candidate, decisions=tmp_path / "d.parquet")
        denied = Counter(row[0] for row, a, b in zip(rows, before, after, strict=True) if a[0] > b[0])
        allowed = Counter(row[0] for row, a, b in zip(rows, before, after, strict=True) if a[0] < b[0])
        assert (result.newly_denied, result.newly_allowed) == (denied.total(), allowed.total())
        assert {
            k["key"]: (k["newly_denied"], k["newly_allowed"]) for k in result.top_keys(result.policies[0], 99)
        } == {key: (denied[key], allowed[key]) for key in denied | allowed}
        expected = [(*row, a[0], *b) for row, a, b in zip(rows, before, after, strict=True)]
        assert pl.read_parquet(tmp_path / "d.parquet").drop("file", "line").rows() == expected


def test_threads_share_large_traffic_without_changing_a_figure(monkeypatch):
    rows = bursty(Random(1), 120_000, keys=500)
    monkeypatch.setenv("REWOUND_ENGINE", "compiled")
    result = plan(table(rows), "gcra 2/1m", "sliding-window-log 3/1m")
    before, after = verdicts("gcra 2/1m", rows), verdicts("sliding-window-log 3/1m", rows)
    flipped = [row[0] for row, a, b in zip(rows, before, after, strict=True) if a[0] != b[0]]
    assert (result.summary.flips, result.affected_keys) == (len(flipped), len(set(flipped)))


def test_report_reads_from_the_traffic_to_one_summary_line(cli):
    out = cli("plan", EXAMPLE, "--to", "gcra 60/1m burst=20").out
    parts = [
        "Read 2,500 requests from 153 keys",
        "- none",
        "+ gcra 60/1m burst=20",
        "203.0.113.7 ",
        "09:50:28",
        "Timeline",
    ]
    assert [out.index(part) for part in parts] == sorted(out.index(part) for part in parts)
    assert out.endswith("\nPlan: 366 newly denied, 0 newly allowed, 2,134 unchanged.\n")


def test_no_changes_says_how_many_were_checked_and_a_refusal_does_not(cli):
    assert "No changes in 2,500 decisions" in cli("plan", EXAMPLE, "--to", "gcra 1000/1s").out
    refused = cli("plan", EXAMPLE, "--to", "gcra 1/1s", "--where", "path = '/nowhere'")
    assert (refused.status, refused.out, "trace-empty" in refused.err) == (2, "", True)


def test_a_change_of_delays_alone_is_a_change(cli):
    command = [
        "plan",
        EXAMPLE,
        "--from",
        "nginx rate=1r/s burst=20 nodelay",
        "--to",
        "nginx rate=1r/s burst=20",
    ]
    assert "Delays change" in cli(*command).out
    (row,) = cli(*command, "--json").json["policies"]
    rows = [(key, at, 1) for key, at in arrivals_of(EXAMPLE)]
    late = sorted(s.decision.delay_ms for s in recorded(row["to"], rows).steps if s.decision.delay_ms)
    assert (row["delayed"], row["delays_after"]["p50_ms"]) == (len(late), late[(len(late) + 1) // 2 - 1])


def arrivals_of(path):
    traffic = read_traffic(path)
    return list(zip(traffic.keys.gather(traffic.key_ids), traffic.at.tolist(), strict=True))


def test_edits_apply_to_the_candidate_or_else_to_the_current_policy(cli, tmp_path):
    def sides(*args):
        (row,) = cli("plan", *args, "--json").json["policies"]
        return row["from"], row["to"]

    assert sides(EXAMPLE, "--from", "gcra 100/1m", "--scale", "limit=0.29") == ("gcra 100/1m", "gcra 29/1m")
    assert sides(EXAMPLE, "--to", "gcra 100/1m", "--set", "burst=5") == ("none", "gcra 100/1m burst=5")
    save_trace(trace := recorded("fixed-window 3/1s", [("a", 0, 1)] * 3), tmp_path / "t.json")
    assert sides(tmp_path / "t.json", "--set", "period=2s") == ("fixed-window 3/1s", "fixed-window 3/2s")
    assert plan(trace, candidate=scale("limit", 0.5)).newly_denied == 2


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ([], "usage"),
        (["--set", "limit=5"], "candidate-invalid"),
        (["--to", "gcra 1/1s", "--set", "limit"], "usage"),
        (["--to", "gcra 1/1s", "--max-flips", "lots"], "usage"),
        (["--to", "gcra 1/1s", "--decisions", "out.xls"], "usage"),
        (["--to", "gcra 1/1s", "--decisions", "/no/such/folder/out.csv"], "usage"),
        (["--to", "missing.yaml"], "io-error"),
        (["--to", "leaky-bucket 1/1s"], "unrebuildable-strategy"),
        (["--to", "gcra 1/1s", "--bogus"], "usage"),
    ],
)
def test_misuse_is_one_json_refusal(args, reason, cli):
    outcome = cli("plan", EXAMPLE, *args, "--json")
    assert (outcome.status, outcome.json["refusal"]["reason"]) == (2, reason)


def test_reading_options_are_never_ignored_on_a_trace(tmp_path, cli):
    save_trace(recorded("gcra 1/1s", [("a", 0, 1)]), tmp_path / "t.json")
    assert cli("plan", tmp_path / "t.json", "--to", "none", "--where", "key = 'b'").status == 2
    with pytest.raises(ReplayRefusedError, match="separately"):
        plan([tmp_path / "t.json", EXAMPLE], candidate="none")


def test_keys_stay_text_in_a_terminal_and_a_spreadsheet(tmp_path, cli):
    keys = ["\x1b[31mred", "[bold]x[/bold]", "=1+1", "@SUM(A1)", "a\u202eb", "plain"]
    table([(key, EPOCH, 1) for key in keys * 2]).write_parquet(source := tmp_path / "t.parquet")
    out = cli("plan", source, "--to", "gcra 1/1s", "--decisions", tmp_path / "d.csv").out
    assert ("\x1b" in out, "\u202e" in out, "[bold]x[/bold]" in out) == (False, False, True)
    header, *rows = csv.reader((tmp_path / "d.csv").read_text().splitlines())
    assert ",".join(header) == "key,at,cost,was_allowed,allowed,remaining,reset_at,retry_after_ms,file,line"
    assert [row[0] for row in rows[2:4]] == ["'=1+1", "'@SUM(A1)"]
    assert rows[-1][:-2] == ["plain", str(EPOCH), "1", "true", "false", "0", str(EPOCH + 1000), "1000"]
    assert cli("plan", source, "--to", "none", "--decisions", source).status == 2


def test_redacted_keys_appear_in_no_output(tmp_path, cli):
    (log := tmp_path / "a.log").write_text(EXAMPLE.read_text() + "203.0.113.7 junk\n")
    command = ["plan", log, "--to", "gcra 1/1m", "--redact-keys", "--decisions", tmp_path / "d.csv"]
    command += ["--protect", "203.0.113.7", "--protect", "203.0.113.9", "--key-detail", "203.0.113.66"]
    for form in ([], ["--json"], ["--markdown"], ["--max-bad-lines", "0", "--json"]):
        outcome = cli(*command, *form)
        assert outcome.status
        assert "203.0.113" not in outcome.out + outcome.err + (tmp_path / "d.csv").read_text()


@pytest.mark.parametrize(
    "policy", ["gcra 5/1s burst=12", "token-bucket capacity=4 refill_per_sec=0.5", "nginx rate=2r/s burst=9"]
)
def test_denied_range_holds_the_truth_behind_whole_seconds(policy):
    rng = Random(policy)
    for _ in range(10):
        rows = bursty(rng, 600)
        (exact,) = plan(table(rows), candidate=policy).policies
        coarse = plan(table([(key, at // 1000 * 1000, 1) for key, at, _ in rows]), candidate=policy)
        low, high = coarse.policies[0].denied_range
        assert exact.denied_range is None
        assert low <= exact.denied_after <= high
        assert any("resolution of 1s" in note for note in coarse.notes)


def test_coarse_times_are_flagged_only_where_they_matter(cli):
    def notes(policy):
        document = cli("plan", EXAMPLE, "--to", policy, "--json").json
        return document["policies"][0]["denied_range"], sum(
            "$msec" in n or "resolution" in n for n in document["notes"]
        )

    assert notes("fixed-window 10/1m") == (None, 0)
    assert notes("sliding-window 10/1m") == (None, 2)
    assert notes("gcra 10/1s burst=2")[0][1] is None


@pytest.mark.parametrize("policy", ["gcra 1/1s burst=3", "fixed-window 3/1m", "sliding-window-log 3/1m"])
def test_key_detail_explains_each_run_of_denials(policy, tmp_path, cli):
    start = EPOCH // 60_000 * 60_000
    rows = [("k", start + at, 1) for at in (0, 10, 20, 30, 40, 600_000)] + [
        ("k", start + 900_000, 9),
        ("x", start, 1),
    ]
    table(rows).write_csv(tmp_path / "t.csv")
    command = ["plan", tmp_path / "t.csv", "--to", policy, "--key-detail", "k"]
    (detail,) = cli(*command, "--json").json["policies"][0]["key_details"]
    assert detail["bursts"] == [{"start_ms": start, "end_ms": start + 40, "requests": 5, "denied": 2}]
    assert [run["denied"] for run in detail["runs"]] == [2, 1]
    assert detail["runs"][0]["retry_after_ms"] == live(policy, rows[:4])[-1][3]
    assert "3 admitted in the 30 ms before" in cli(*command).out
    assert "never admits more than 3" in detail["runs"][1]["why"]


def test_terminal_gets_a_progress_bar_and_a_pipe_does_not():
    command = [sys.executable, "-m", "rewound", "plan", EXAMPLE, "--to", "none", "--json"]
    assert "Replaying" in on_a_terminal(command)
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_small_plan_does_not_load_numba():
    code = f"from rewound.cli import main; import sys; main(['plan', '{EXAMPLE}', '--to', 'gcra 1/1s']); "
    code += "sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.DEVNULL).returncode == 0


def test_free_requests_pass_a_limit_on_costs_and_count_under_one_on_requests():
    traffic = read_traffic(table([("a", EPOCH, cost) for cost in (0, 5, 0, 1, 0)]))
    denied = [
        plan(traffic, candidate=each).newly_denied for each in ("gcra 5/1s", "nginx rate=1r/s", "drf 2/min")
    ]
    assert (len(traffic), denied) == (5, [1, 4, 3])
