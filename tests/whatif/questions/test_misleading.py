"""Questions that cannot be answered as asked must not get a reassuring answer to another one."""

import json

import pytest

from rewound import ReplayRefusedError
from rewound.trace import serialize_trace
from rewound.traffic import ReadOptions, read_traffic
from rewound.traffic.trace_files import save_trace
from rewound.whatif import Loading, candidate_field, plan, scale, scorecard, tune, verify_log
from tests.support import ROOT, run_cli
from tests.trace.traces import recorded
from tests.whatif.tables import EPOCH, table

LOG = ROOT / "examples" / "access.log"
STEPS = [("alice", 0, 1)] * 3 + [("bob", 0, 1)]


def limiters(**policies):
    return {"limiters": policies}


@pytest.fixture
def trace_file(tmp_path):
    save_trace(recorded("gcra 3/1s", STEPS), path := tmp_path / "api.json")
    return path


@pytest.mark.parametrize(
    "options",
    [
        ["--to", "none"],
        ["--where", "status = 200", "--where", "method = 'GET'"],
        ["--max-flips", "0", "--max-flips=100%"],
        ["--protect", ""],
    ],
)
def test_option_is_never_dropped_unsaid(options, cli):
    outcome = cli("plan", LOG, "--to", "gcra 1/1m", *options, "--json")
    assert (outcome.status, outcome.json["refusal"]["reason"]) == (2, "usage")


def test_options_that_cannot_apply_are_refused(trace_file, tmp_path, cli):
    assert cli("score", LOG, "--from", "", "--to", "gcra 1/1s").status == 2
    assert cli("verify", trace_file, "--tolerance", "5").status == 2
    assert cli("convert", LOG, tmp_path / "out.csv", "--scheduler", "tcp://127.0.0.1:1").status == 2
    with pytest.raises(ReplayRefusedError, match="read already"):
        plan(read_traffic(LOG), candidate="none", loading=Loading(options=ReadOptions(key="path")))
    with pytest.raises(ReplayRefusedError, match="its own decisions"):
        verify_log(trace_file, "gcra 3/1s", "status = 429")


def test_trace_cannot_answer_for_another_key(trace_file, tmp_path, cli):
    shared = limiters(api={"policy": "gcra 3/1s", "key": "none"})
    result = plan(trace_file, limiters(api="gcra 3/1s"), shared)
    assert (result.policies[0].state, result.gate(max_flips=0).passed) == ("refused", False)
    assert plan(trace_file, shared, shared).policies[0].state == "ok"
    (file := tmp_path / "shared.json").write_text(json.dumps(shared))
    assert "replayed whole" in cli("score", trace_file, "--to", file).out


def test_edit_of_a_policy_that_does_not_build_breaks_the_gate():
    result = plan(LOG, limiters(a="none", q="leaky-bucket 3/1s"), scale("q.limit", 0.1))
    assert result.is_refused and not result.gate(max_flips=0).passed


def test_edit_that_cannot_take_effect_is_refused():
    with pytest.raises(ReplayRefusedError, match="removes"):
        plan(LOG, limiters(a="gcra 3/1s"), limiters(b="gcra 3/1s"), edits=[scale("a.limit", 2)])
    with pytest.raises(ReplayRefusedError, match="burst is 0"):
        plan(LOG, "nginx rate=1r/s", scale("burst", 2))
    stack = plan(LOG, "nginx rate=1r/s; rate=5r/m burst=4", scale("burst", 2)).policies[0].candidate.spec
    assert [limit["burst"] for limit in stack.limits] == [0, 8]


def test_edit_goes_to_the_longest_name_that_fits():
    result = plan(LOG, limiters(**{"api": "gcra 3/1s", "api.v2": "gcra 3/1s"}), scale("api.v2.limit", 2))
    assert [str(policy.candidate) for policy in result.policies] == ["gcra 3/1s", "gcra 6/1s"]


def test_protected_key_cannot_hide_behind_a_redacted_trace():
    trace = recorded("gcra 3/1s", STEPS, redact_key=str.upper)
    tighter = plan(trace, candidate="gcra 1/1s")
    assert [tighter.gate(protect=key).passed for key in ("alice", "ALICE", "BOB")] == [False, False, True]
    assert plan(trace, candidate="gcra 9/1s").gate(protect="alice").passed


def test_delays_before_a_change_of_selection_are_counted():
    nginx = "nginx rate=1r/s burst=50"
    result = plan(LOG, limiters(a=nginx), limiters(a={"policy": nginx, "where": "status > 0"}))
    assert result.policies[0].delays_before == plan(LOG, candidate=nginx).policies[0].delays_after
    assert result.changes_nothing


def test_unmet_budget_reports_the_best_value_that_was_tried():
    traffic = table([("a", EPOCH + at, 1) for at in (0, 0, 1000, 2000)])
    assert tune(traffic, "gcra 1/100000000d burst=1", "period", max_denied=0, step="1s").denied == 1


def test_one_value_serves_where_several_may_be_given():
    traffic = table([("42", EPOCH, 1)] * 2)
    result = plan(traffic, candidate="gcra 1/1s", key_detail="42")
    assert [detail.key for detail in result.policies[0].key_details] == ["42"]
    assert not result.gate(protect=[42]).passed
    assert [row.name for row in scorecard(traffic, scale("limit", 2), current="gcra 1/1s").rows] == [
        "limit*2"
    ]


def test_trace_may_be_decoded_json_or_a_path_by_name(trace_file):
    decoded = json.loads(serialize_trace(recorded("gcra 3/1s", STEPS)))
    assert plan(decoded, candidate=candidate_field(decoded, "limit", 1)).newly_denied == 2
    assert plan({"api": str(trace_file)}, candidate="gcra 1/1s").newly_denied == 2


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("SECRET foo bar\nSECRET foo baz\n", []),
        ("SECRET foo bar\nSECRET foo baz\n", ["--format", "combined"]),
        (None, ["--cost", "client"]),
        (None, ["--time", "client"]),
        (None, ["--where", "CAST(client AS INT) > 1"]),
        (None, ["--where", "client = 'SECRET3'"]),
    ],
)
def test_refusal_quotes_no_key_when_keys_are_redacted(text, options, tmp_path, cli):
    (source := tmp_path / "traffic").write_text(text or f"client,time\nSECRET1,{EPOCH}\nSECRET2,{EPOCH}\n")
    command = ["plan", source, "--to", "none", *options, "--json"]
    assert "SECRET" in cli(*command).err
    outcome = cli(*command, "--redact-keys")
    assert outcome.status == 2 and "SECRET" not in outcome.out + outcome.err


def test_report_shows_no_key_when_keys_are_redacted(tmp_path, cli):
    (source := tmp_path / "t.csv").write_text("user_id,time,status\n" + f"987654,{EPOCH},429\n" * 2)
    policy = {"policy": "gcra 1/1s", "where": "UserId IN (987654, 5)"}
    (file := tmp_path / "p.json").write_text(json.dumps(limiters(a=policy)))
    for command in (
        ["plan", source, "--to", file],
        ["verify", source, "--from", file, "--denied-where", "status = 429"],
    ):
        assert "987654" in cli(*command).out
        redacted = cli(*command, "--redact-keys").out
        assert "2 requests" in redacted and "987654" not in redacted


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("vip.txt", "192.0.2.10  # Acme\n", 1),
        ("vip.csv", '"192.0.2.10"\n', 1),
        ("vip.csv", "key,name\n192.0.2.10,Acme\n", 2),
        ("192.0.2.10,192.0.2.11", None, 2),
        ("192.0.2.0/24", None, 1),
        ("192.0.2.99", None, 2),
        ("caf\udce9", None, 2),
    ],
)
def test_gate_does_not_pass_on_a_protected_key_that_it_misread(name, text, status, tmp_path, cli):
    if text:
        (name := tmp_path / name).write_text(text)
    assert cli("plan", LOG, "--to", "gcra 60/1m burst=20", "--protect", name, "--json").status == status


def test_protected_key_holds_through_a_change_of_key():
    before, after = limiters(a="gcra 600/1m"), limiters(a={"policy": "gcra 1/1m", "key": "path"})
    (breach,) = plan(LOG, before, after, expect_keys=["192.0.2.10"]).gate(protect="192.0.2.10").breaches
    assert "192.0.2.10 is newly denied 240 times by a" in breach.message


def test_policy_text_says_when_it_borrows_a_key():
    by_path = limiters(a={"policy": "gcra 1/1m", "key": "path"})
    notes = [" ".join(plan(LOG, current, by_path).notes) for current in ("gcra 1/1m", "none")]
    assert ["given as text" in each for each in notes] == [True, False]


def test_any_number_of_top_keys_may_be_asked_for(cli):
    outcome = cli("plan", LOG, "--to", "gcra 60/1m burst=20", "--top", 10**20, "--json")
    assert len(outcome.json["policies"][0]["top_keys"]) == 5


def test_sound_trace_in_a_pipe_is_not_called_malformed(trace_file):
    shown = run_cli("show", "/dev/stdin", input=trace_file.read_text())
    assert shown.returncode == 2 and "save it to a file" in shown.stderr
