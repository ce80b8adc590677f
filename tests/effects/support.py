"""Record, replay and judge, in one line each."""

import asyncio
import inspect
import json
import os
import tempfile
import textwrap
from contextlib import nullcontext
from pathlib import Path

import pytest

from rewound.effects import Recorder, Recording, ReplayRunner, ShadowHarness, compare, recorded
from tests.support import run_cli


def run(body, *args):
    return asyncio.run(body(*args)) if inspect.iscoroutinefunction(body) else body(*args)


def recordings_in(folder):
    return [Recording.load(path) for path in sorted(Path(folder).glob("*.json"))]


def text_on_disk(folder):
    """The files, and what is packed in them."""
    paths = Path(folder).rglob("*.json")
    return "".join(path.read_text() + Recording.load(path).to_json().decode() for path in paths)


def record(folder, body, *args, raises=None, **options):
    """Records one call of `body`, sync or async, in a new folder inside `folder`."""
    own = tempfile.mkdtemp(dir=folder)
    with Recorder(own, **options), pytest.raises(raises) if raises else nullcontext():
        run(recorded(body), *args)
    (recording,) = recordings_in(own)
    return recording


def replay(recording, body, **options):
    with ShadowHarness(**options) as harness:
        return ReplayRunner(harness).replay(recording, body)


def findings(recording, body, **options):
    """The reasons of a replay's refusals or else the kinds of its differences. A match is `[]`."""
    result = replay(recording, body, **options)
    if result.refusals:
        return [refusal.reason for refusal in result.refusals]
    return [difference.kind for difference in compare(recording, result).differences]


def assert_matches(recording, body, **options):
    result = replay(recording, body, **options)
    assert not result.refusals, result.refusals
    assert not (differences := compare(recording, result).differences), differences
    return result


def write_app(folder, source, name="app"):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(textwrap.dedent(source))


def replay_cli(folder, *args, env=None):
    """`rewound replay --json`, run in `folder`: its exit status and its document."""
    done = run_cli("replay", *args, "--json", cwd=folder, env={**os.environ, **(env or {})})
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)
