import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from rewound import ManualClock, ReplayRefusedError, SystemClock
from rewound.trace import parse_trace, record_limiter, serialize_trace
from rewound.traffic.trace_files import load_trace, save_trace
from rewound.whatif import replay
from tests.limiter.cases import STRATEGIES, fields, live, random_arrivals, random_policy
from tests.trace.traces import FIXTURES, recorded


def test_json_has_the_documented_shape_with_whole_numbers():
    recorder = record_limiter("fixed-window 3/1s", prefix="api")
    recorder.limiter.check("a")
    text = serialize_trace(recorder.trace())
    document = json.loads(text)
    assert len(document["fingerprint"].pop("luaSha1")) == 40
    assert ".0" not in text
    assert document == {
        "version": 1,
        "redacted": False,
        "truncated": False,
        "dropped": 0,
        "count": 1,
        "fingerprint": {
            "engine": "rewound",
            "spec": {"strategy": "fixedWindow", "limit": 3, "period": 1000},
            "strategy": {"name": "fixedWindow", "limit": 3, "windowMs": 1000, "ttlMs": 1000},
            "clock": "manual",
            "axis": "rate",
            "policy": None,
            "prefix": "api",
        },
        "steps": [
            {
                "key": "a",
                "cost": 1,
                "at": 0,
                "decision": {"allowed": True, "limit": 3, "remaining": 2, "resetAt": 1000, "retryAfterMs": 0},
            }
        ],
    }


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", ["t.json", "t.json.gz", "t.parquet"])
def test_trace_survives_storage_and_reproduces(strategy, name, tmp_path):
    rng = Random(strategy + name)
    for _ in range(4):
        policy = random_policy(strategy, rng)
        arrivals = random_arrivals(policy, rng, 100, fractional=True, keys=["", "é", "a\n", "b"])
        trace = recorded(policy, arrivals)
        save_trace(trace, tmp_path / name)
        loaded = load_trace(tmp_path / name)
        assert loaded == trace == pickle.loads(pickle.dumps(trace))
        assert [(step.key, step.at, step.cost) for step in loaded.steps] == arrivals
        assert list(map(fields, replay(loaded).replayed)) == live(policy, arrivals)


@pytest.mark.parametrize("path", sorted((FIXTURES / "v1").iterdir()), ids=lambda path: path.name)
def test_version_1_traces_keep_opening(path):
    """If a Redis script was edited, add its old digest to EQUIVALENT_SCRIPTS; never rewrite these files."""
    assert replay(load_trace(path)).divergence.total == 8


def test_full_recorder_keeps_the_cold_start_and_goes_on_deciding():
    recorder = record_limiter("fixed-window 3/1s", max_steps=2)
    assert [d.allowed for d in recorder.limiter.check_many("aaaab".replace("", " ").split())] == [
        1,
        1,
        1,
        0,
        1,
    ]
    trace = parse_trace(serialize_trace(recorder.trace()))
    assert (len(trace.steps), trace.truncated, trace.dropped) == (2, True, 3)
    with pytest.raises(ReplayRefusedError, match="2 of 5 steps"):
        replay(trace)
    assert replay(trace.kept_prefix()).divergence.total == 2


def test_redacted_trace_holds_no_raw_key():
    recorder = record_limiter("gcra 1/1s", redact_key=lambda key: str(len(key)))
    recorder.limiter.check_many(["alice", "bob", "alice"])
    trace = recorder.trace()
    assert trace.redacted
    assert "alice" not in serialize_trace(trace)
    assert [step.key for step in trace.steps] == ["5", "3", "5"]


def test_colliding_keys_are_refused_without_being_shown():
    first, second = (FIXTURES / "broken" / "keyref-collision.txt").read_text().split()
    recorder = record_limiter("gcra 1/1s", redact_key=lambda key: key[:5])
    recorder.limiter.check(first)
    with pytest.raises(ReplayRefusedError) as refusal:
        recorder.limiter.check(second)
    assert refusal.value.reason == "keyref-collision"
    assert "alice" not in str(refusal.value)


def test_failing_redactor_does_not_show_the_key():
    with pytest.raises(ValueError, match="KeyError") as error:
        record_limiter("gcra 1/1s", redact_key={}.__getitem__).limiter.check("alice")
    assert "alice" not in str(error.value)


def test_recorder_refuses_what_a_replay_could_not_repeat():
    with pytest.raises(ReplayRefusedError, match="non-manual-clock"):
        record_limiter("gcra 1/1s", clock=SystemClock())
    limiter = record_limiter("gcra 1/1s").limiter
    for call, why in (
        (limiter.acheck, "async"),
        (limiter.acheck_many, "async"),
        (limiter.reset, "no decision"),
    ):
        with pytest.raises(RuntimeError, match=why):
            call("a")


def test_threads_record_a_trace_that_reproduces():
    recorder = record_limiter("gcra 100/1s", clock=ManualClock())

    def work(_):
        for _ in range(500):
            recorder.clock.advance(3)
            recorder.limiter.check("k")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(6)))
    finally:
        sys.setswitchinterval(interval)
    assert replay(recorder.trace()).divergence.total == 3000
