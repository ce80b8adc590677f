"""The table of adapters is the one source for the manual's versions and the matrix's."""

import re

import pytest

from matrix import __main__ as command
from matrix.catalog import ENVIRONMENTS
from rewound.effects.adapters.table import ADAPTERS
from tests.support import ROOT

MANUAL = (ROOT / "docs" / "versions.md").read_text()


def test_the_manual_states_each_librarys_oldest_version():
    stated = dict(re.findall(r"^\| ([\w-]+) \| ([\d.]+|any) \|", MANUAL, re.MULTILINE))
    adapted = [row for row in ADAPTERS if row.module and row.distribution != "Python"]
    assert set(stated.items()) == {(row.distribution, row.oldest or "any") for row in adapted}


def test_the_manual_names_each_patched_module_client_and_environment():
    names = [
        f"`{row.library}`"
        for row in ADAPTERS
        if row.distribution == "Python" and "rewound" not in row.library
    ]
    names += [row.distribution for row in ADAPTERS if row.module is None] + [
        f"`{name}`" for name in ENVIRONMENTS
    ]
    assert [name for name in names if name.replace(".thread`", "`") not in MANUAL] == []


@pytest.mark.parametrize(
    ("ci", "status", "summary"), [("", 0, "0 failed, 1 skipped"), ("true", 1, "1 failed, 0 skipped")]
)
def test_a_python_that_cannot_be_had_fails_the_matrix_only_in_ci(
    monkeypatch, capsys, tmp_path, ci, status, summary
):
    for name in ("PATH", "PYENV_ROOT", "REWOUND_MATRIX_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("CI", ci)
    monkeypatch.setitem(ENVIRONMENTS, "3.99", ENVIRONMENTS["3.14"]._replace(python="3.99"))
    monkeypatch.setattr("sys.argv", ["matrix", "3.99"])
    assert command.main() == status
    assert summary in capsys.readouterr().out
