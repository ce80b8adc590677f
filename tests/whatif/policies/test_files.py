import json
import re

import polars as pl
import pytest

from rewound.traffic import read_traffic
from rewound.traffic.trace_files import save_trace
from rewound.whatif import GateError, plan
from tests.support import ROOT
from tests.trace.traces import recorded
from tests.whatif.tables import EPOCH, table

LOG, OLD, NEW = (ROOT / "examples" / name for name in ("access.log", "limits.yaml", "limits.new.yaml"))


@pytest.fixture
def policies(tmp_path):
    def write(name="p", **limiters):
        (path := tmp_path / f"{name}.json").write_text(json.dumps({"limiters": limiters}, indent=1))
        return path

    return write


def rows_of(outcome):
    return {row["name"]: row for row in outcome.json["policies"]}


def test_each_policy_equals_a_plan_of_its_own(cli):
    outcome = cli("plan", LOG, "--from", OLD, "--to", NEW, "--json")
    wheres = {"login": "path = '/login'", "api": "path LIKE '/api/%'", "pages": "path LIKE '/products/%'"}
    for name, row in rows_of(outcome).items():
        alone = rows_of(
            cli("plan", LOG, "--from", row["from"], "--to", row["to"], "--where", wheres[name], "--json")
        )
        for figure in ("requests", "denied_before", "denied_after", "top_keys"):
            assert row[figure] == alone["default"][figure]
    assert (outcome.json["added"], outcome.json["removed"]) == (["pages"], [])
    assert plan(read_traffic(LOG), OLD, NEW).newly_denied == outcome.json["summary"]["newly_denied"] == 392
    back = cli("plan", LOG, "--from", NEW, "--to", OLD, "--json")
    assert (back.json["removed"], rows_of(back)["pages"]["to"]) == (["pages"], "none")
    assert back.json["summary"]["newly_allowed"] == 392


def test_hash_ignores_spelling_and_file_format(tmp_path):
    spellings = {
        "a.yaml": "x-base: &base {strategy: gcra, period: 1m}\n"
        "limiters:\n  api: {<<: *base, limit: 9, where: status=200}\n",
        "b.toml": '[limiters.api]\npolicy = "GCRA 9/60s burst=9"\nwhere = "status = 200"\n',
        "c.json": '\ufeff{"Limiters": {"api": {"Strategy": "gcra", "rate": "9 per minute", "Where": "status =200"}}}',
        "d.yml": "limiters:\r\n  api: {policy: gcra 9/1m, where: status = 404}\r\n",
    }
    hashes = []
    for name, text in spellings.items():
        (tmp_path / name).write_text(text)
        hashes.append(plan(LOG, candidate=tmp_path / name).to_hash)
    assert hashes[0] == hashes[1] == hashes[2] != hashes[3]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "p.yaml",
            "limiters:\n  a: gcra 1/1s\n  b:\n    strategy: gcra\n    brust: 5\n",
            r"line 5, limiters\.b\.brust.*burst",
        ),
        (
            "p.yaml",
            "limiters:\n  b:\n    policy: gcra 1/1s\n    were: x\n",
            r"line 4, limiters\.b\.were.*where",
        ),
        ("p.yaml", "limiters:\n  b:\n    strategy: gcra\n    wher: x\n", r"line 4.*did you mean where"),
        (
            "p.toml",
            "[limiters.a]\nstrategy = 'gcra'\nlimit = -1\nperiod = 5\n",
            r"line 3, limiters\.a\.limit",
        ),
        ("p.yaml", "limiter:\n  a: gcra 1/1s\n", "did you mean limiters"),
        ("p.yaml", "limiters:\n  a: gcra 1/1s\n  a: none\n", "'a' appears twice"),
        ("p.json", '{"limiters": {"a": "none", "a": "none"}}', "'a' appears twice"),
        ("p.yaml", "limiters:\n  a: {policy: [\n", "line 3"),
        ("p.yaml", "limiters: {}", "name no policy"),
        ("p.yaml", "", "expected named policies"),
        pytest.param("p.json", "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_mistake_is_an_error_with_its_place(name, text, message, tmp_path, cli):
    (tmp_path / name).write_text(text)
    outcome = cli("plan", LOG, "--to", tmp_path / name)
    assert (outcome.status, outcome.out) == (2, "")
    assert re.search(message, outcome.err), outcome.err


def test_changing_only_the_key_or_the_selection_is_a_change(policies):
    traffic = pl.DataFrame(
        {"client": list("aabb"), "user": list("uvvv"), "path": list("xxyy"), "time_ms": [EPOCH] * 4}
    )

    def flips(old, new):
        result = plan(
            traffic,
            policies("old", p={"policy": "gcra 1/1m", **old}),
            policies(p={"policy": "gcra 1/1m", **new}),
        )
        return result.policies[0].change, result.newly_denied, result.newly_allowed

    assert flips({}, {"key": "user"}) == ("changed", 1, 1)
    assert flips({"where": "path = 'x'"}, {"where": "path = 'y'"}) == ("changed", 1, 1)
    assert flips({}, {"where": "path = 'y'"}) == ("changed", 0, 1)


def test_edit_can_name_one_policy(cli):
    rows = rows_of(cli("plan", LOG, "--from", OLD, "--set", "api.burst=20", "--json"))
    assert [(row["change"], row["newly_denied"]) for row in rows.values()] == [
        ("unchanged", 0),
        ("changed", 26),
    ]


def test_each_policy_takes_the_trace_of_its_name(tmp_path, policies, cli):
    (traces := tmp_path / "traces").mkdir()
    save_trace(recorded("gcra 5/1s", [("a", 0, 1)] * 5), traces / "api.json")
    save_trace(recorded("gcra 5/1s", [("a", 0, 1)] * 5, max_steps=2), traces / "login.trace.parquet")
    file = policies(api="gcra 2/1s", login="gcra 2/1s", search="gcra 2/1s")
    outcome = cli("plan", traces, "--to", file, "--json")
    states = [(row["state"], row["newly_denied"]) for row in outcome.json["policies"]]
    assert (outcome.status, states) == (2, [("ok", 3), ("refused", None), ("empty", None)])
    assert rows_of(outcome)["login"]["refusal"]["reason"] == "trace-truncated"
    assert "Not replayed: 2 policies" in cli("plan", traces, "--to", file).out


def test_one_run_lists_every_breach(tmp_path, cli):
    (tmp_path / "vip.txt").write_bytes(b"\xef\xbb\xbf192.0.2.10 \r\n\r\n# partners\r\n198.51.100.9\r\n")
    change = ["plan", LOG, "--to", "gcra 60/1m burst=20"]
    budgets = [
        "--max-newly-denied",
        "365",
        "--max-flips",
        "14.6%",
        "--max-affected-keys",
        "3%",
        "--max-newly-allowed",
        "0",
    ]
    outcome = cli(*change, *budgets, "--protect", tmp_path / "vip.txt", "--json")
    rules = [breach["rule"] for breach in outcome.json["gate"]["breaches"]]
    assert (outcome.status, rules) == (1, ["max-newly-denied", "max-flips", "max-affected-keys", "protect"])
    assert (
        cli(*change, "--max-newly-denied", "366", "--max-flips", "14.64%", "--protect", "198.51.100.9").status
        == 0
    )
    assert cli(*change, "--protect", tmp_path / "missing.txt").status == 2
    assert (
        "No request came from 192.0.2.99"
        in cli(*change, "--protect", "192.0.2.99", "--protect", "198.51.100.9").out
    )


def test_gate_never_passes_on_what_it_did_not_see(policies, cli):
    unseen, leaky = {"policy": "gcra 1/1s", "where": "path = '/typo'"}, "leaky-bucket 1/1s"

    def status(old, new):
        files = ["--from", policies("old", seen="none", **old), "--to", policies(seen="none", **new)]
        outcome = cli("plan", LOG, *files, "--max-flips", "100%", "--json")
        return outcome.status, outcome.json["gate"]["passed"]

    assert status({}, {"p": unseen}) == (1, False)
    assert status({}, {"p": leaky}) == (2, False)
    assert status({"p": unseen, "q": leaky}, {"p": unseen, "q": leaky}) == (0, True)
    with pytest.raises(GateError, match="not replayed"):
        plan(LOG, candidate=policies(p=unseen)).assert_acceptable(max_newly_denied=5)
    plan(LOG, OLD, NEW).assert_acceptable(max_newly_denied="25%", protect="198.51.100.9")


def test_markdown_keeps_keys_as_text_and_fits_a_comment(tmp_path, policies, cli):
    from markdown_it import MarkdownIt

    keys = ["<script>", "a|b", "a\\|b", "`x`", "[a](b)", "@team", "**b**"]
    table([(key, EPOCH, 1) for key in keys * 2]).write_parquet(source := tmp_path / "t.parquet")
    out = cli("plan", source, "--to", "gcra 1/1s", "--markdown", "--protect", "<script>").out
    page = MarkdownIt("commonmark").enable("table").render(out)
    cells = re.findall(r"<td><code>(.*?)</code></td>\n<td>20", page)
    assert sorted(cell.replace("&lt;", "<").replace("&gt;", ">") for cell in cells) == sorted(keys)
    assert "<script>" not in page
    many = policies(**{f"p{n}": {"policy": "gcra 1/1h", "where": f"bytes % 120 = {n}"} for n in range(120)})
    assert 40_000 < len(cli("plan", LOG, "--to", many, "--markdown").out) < 65_536
