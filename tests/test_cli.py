import os
import subprocess
import sys

import pytest

from rewound.cli import COMMANDS
from tests.support import ROOT

LOG = ROOT / "examples" / "access.log"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pla", "No such command 'pla'. Did you mean 'plan', 'replay'?"),
        ("plan", "Missing argument 'TRAFFIC...'."),
        ("plan x --too a", "No such option: --too (Possible options: --lookup, --to, --top)"),
        ("plan x --mark", "No such option: --mark"),
        ("plan x --to", "Option '--to' requires an argument."),
        ("plan x --markdown=1", "Option '--markdown' does not take a value."),
        ("plan x --top -1", "Invalid value for '--top': Input should be greater than or equal to 0"),
        ("plan x --where a --where=b", "--where is given 2 times; join the conditions with AND"),
        ("tune x --to a", "Missing option '--vary'."),
        ("show a b", "Got unexpected extra argument(s) (b)"),
        ("convert a", "Missing argument 'IN...'."),
        ("replay x --app a --guard z", "'z' is not one of 'kernel', 'process'."),
        ("replay x --app a --timeout z", "Invalid value for '--timeout'"),
        ("lens x --port 65536", "less than or equal to 65535"),
    ],
)
def test_misuse_is_named(cli, line, message):
    outcome = cli(*line.split())
    assert outcome.status == 2 and outcome.err.startswith("Refused (usage): ") and message in outcome.err


def test_options_go_anywhere_and_values_may_start_with_a_dash(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.csv", "-b.csv"):
        (tmp_path / name).write_text("time,key\n2026-03-02 09:00:00,alice\n")
    outcome = cli("plan", "--timezone", "-05:00", "a.csv", "--to=gcra 1/1s burst=1", "--", "-b.csv")
    assert "2026-03-02 14:00:00" in outcome.out and "1 newly denied" in outcome.out


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_options(cli, command):
    outcome = cli(command, "--help")
    assert outcome.status == 0 and f"Usage: rewound {command} " in outcome.out and "--json" in outcome.out


@pytest.mark.parametrize(
    "error",
    [KeyError("alice\udc80"), BaseException("alice"), SystemExit("alice"), ModuleNotFoundError("alice")],
)
def test_internal_error_is_a_refusal_that_says_where(cli, monkeypatch, error):
    def fail(*args):
        raise error

    monkeypatch.setattr("rewound.cli.arguments.read_keys", fail)
    outcome = cli("plan", LOG, "--json")
    refusal = outcome.json["refusal"]
    assert (outcome.status, refusal["reason"]) == (2, "internal-error")
    assert all(part in refusal["message"] for part in ("alice", "rewound/cli/plan.py:", "report it"))
    assert "alice" not in cli("plan", LOG, "--redact-keys").err


def test_refusal_exits_2_with_nowhere_to_print_it():
    command = [sys.executable, "-m", "rewound", "plan", "--json"]
    assert subprocess.run(command, preexec_fn=lambda: os.closerange(1, 3)).returncode == 2
