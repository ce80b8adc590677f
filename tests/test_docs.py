"""Runs the manual's examples. Output that a page shows must be what the command prints; `...` skips lines."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rewound.bridge.history import BridgeReason
from rewound.effects.reasons import EffectReason
from rewound.refusal import Reason
from rewound.whatif.workloads.partitions.cluster import ClusterReason
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def has_examples(page):
    return any(kind == "python" or "$ rewound" in text for kind, text in blocks(page))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns(".*"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": {**os.environ, "PATH": path}, "text": True}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    (tmp_path / "example.py").write_text("\n".join(text for kind, text in blocks(page) if kind == "python"))
    done = subprocess.run([sys.executable, "example.py"], **options)
    assert done.returncode == 0, done.stdout
    for text in (text.replace("\\\n", "") for kind, text in blocks(page) if kind == "console"):
        for command, shown in re.findall(r"^\$ (rewound .*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            done = subprocess.run(command, shell=True, **options)
            status = re.search(r"# exits (\d)$", command)
            assert done.returncode == (int(status[1]) if status else 0), done.stdout
            printed = iter(done.stdout.splitlines())
            for line in (line for line in shown.splitlines() if line.strip() not in ("", "...")):
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert any(re.fullmatch(pattern, each) for each in printed), f"{line}\n{done.stdout}"


@every_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()


def test_every_refusal_has_its_remedy():
    listed = set(re.findall(r"^\| `([\w-]+)` \|", (ROOT / "docs" / "refusals.md").read_text(), re.MULTILINE))
    assert listed == {*Reason, *EffectReason, *BridgeReason, *ClusterReason}
