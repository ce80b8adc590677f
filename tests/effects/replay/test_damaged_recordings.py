"""A recording is untrusted: whatever is done to it, it is refused with a reason or judged, with no traceback."""

import asyncio
import copy
import json
import random
import secrets
import sqlite3
import time
import uuid
from collections import OrderedDict
from dataclasses import dataclass
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewound import ReplayRefusedError
from rewound.effects import EffectReason, Recording, compare, port
from rewound.effects.wsgi import RecordMiddleware
from rewound.report.replay.recording import recording_document, recording_text
from tests.effects.support import record, recordings_in, replay, replay_cli, write_app


@dataclass
class Line:
    price: Decimal


@port("api", shadow="stub")
def ask(what):
    if what == "fail":
        raise KeyError(what)
    return {1: what, "lines": [Line(Decimal(2))], "ordered": OrderedDict(a=b"\xff")}


async def job(order):
    answers = await asyncio.gather(asyncio.to_thread(ask, 1), asyncio.to_thread(ask, order))
    try:
        ask("fail")
    except KeyError as error:
        rows = sqlite3.connect(":memory:").execute("SELECT 1").fetchall()
        return answers, error, rows, time.time(), random.getrandbits(8), uuid.uuid4(), secrets.token_hex(4)


def web(environ, start_response):
    start_response("200 OK", [("content-type", "application/json")])
    return [json.dumps(ask(environ["wsgi.input"].read().decode())[1]).encode()]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    from werkzeug.test import Client

    folder = tmp_path_factory.mktemp("originals")
    middleware = RecordMiddleware(web, folder)
    Client(middleware).post("/", data="hello").close()
    middleware.recorder.stop()
    recordings = [(record(folder, job, {"password": "a1b2c3d4"}), job), (*recordings_in(folder), web)]
    return folder, [(json.loads(recording.to_json()), entry) for recording, entry in recordings]


TAGS = [
    "$map",
    "$object",
    "$error",
    "$enum",
    "$bytes",
    "$tuple",
    "$set",
    "$secret",
    "$range",
    "fields",
    "args",
]
WORDS = ["", "0", "0.1", "0.²", "..", "builtins:int", "builtins:SystemExit", "asgi", "startup", "uuid", "\0"]
junk = st.recursive(
    st.sampled_from([None, True, -1, 0, 10**30, 1e308, *WORDS, *TAGS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(TAGS), inner, max_size=2),
    max_leaves=4,
)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def damage(document, edits):
    document = copy.deepcopy(document)
    for number, value, deletes in edits:
        found = list(places(document))
        node, key = found[number % len(found)]
        node.pop(key) if deletes else node.__setitem__(key, copy.deepcopy(value))
    return document


edits = st.lists(st.tuples(st.integers(0, 999), junk, st.booleans()), min_size=1, max_size=3)


@settings(max_examples=80, deadline=None)
@given(st.integers(0, 1), edits)
def test_a_damaged_recording_is_refused_or_shown_and_judged(originals, which, edits):
    folder, documents = originals
    document, entry = documents[which]
    path = folder / "damaged.txt"
    path.write_text(json.dumps(damage(document, edits)))
    try:
        recording = Recording.load(path)
    except ReplayRefusedError as refused:
        assert refused.reason in ("recording-malformed", "recording-format-version")
        return
    assert recording_text(recording) and recording_document(recording)
    result = replay(recording, entry, timeout=5)
    assert not {EffectReason.WORKER_CRASHED, EffectReason.WORKER_TIMEOUT} & {
        r.reason for r in result.refusals
    }
    if result.replayable:
        assert all(difference.message for difference in compare(recording, result).differences)


APP = "from rewound.effects import recorded\n@recorded\ndef echo(value): return value"


def test_files_that_no_recorder_writes_are_judged_one_by_one(tmp_path):
    write_app(tmp_path, APP)
    good = {
        "format": "rewound-recording",
        "version": 1,
        "invocation": {
            "kind": "function",
            "entry": "app:echo",
            "input": {"args": {"value": 1}, "kwargs": {}},
        },
        "outcome": {"returned": 1},
        "calls": [],
    }
    text = json.dumps(good)
    files = {
        "good": text,
        "seed": json.dumps(good | {"environment": {"hash_seed": "9999999999"}}),
        "notes": json.dumps(good | {"notes": {"$tuple": []}}),
        "deep": text.replace('"returned": 1', f'"returned": {"[" * 800}{"]" * 800}'),
    }
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(content)
    _, document = replay_cli(tmp_path, ".", "--app", "app", "--workers", "1")
    reasons = {recording["file"][2:-5]: recording["reason"] for recording in document["recordings"]}
    assert reasons == {"good": None, "seed": "recording-malformed", "notes": None, "deep": "outcome"}
    assert "[[...]]" in recording_text(Recording.load(tmp_path / "deep.json"))
