"""A million-step trace, against a bare Node loop."""

import json
import tracemalloc
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, faster, heading, process, race, row
from rewound.trace import parse_trace, record_limiter, serialize_trace
from rewound.whatif import Candidate, candidate_field, replay, scorecard, set_field

STEPS = 1_000_000
GCRA = "gcra 60/1m burst=10"
OTHERS = ["fixed-window 60/1m", "sliding-window 60/1m", "sliding-window-log 60/1m"]
OTHERS += ["token-bucket capacity=10 refill_per_sec=1", "quota limit=500 reset_cadence=calendar-month"]


def record(policy):
    """An hour of skewed traffic from some 30,000 keys."""
    rng = np.random.default_rng(3)
    keys = (40_000 * rng.random(STEPS) ** 4).astype(int)
    instants = 1_700_000_000_000 + np.sort(rng.integers(0, 3_600_000, STEPS))
    recorder = record_limiter(policy)
    for key, at in zip(keys.tolist(), instants.tolist(), strict=True):
        recorder.clock.set(at)
        recorder.limiter.check(f"client-{key}")
    return recorder.trace()


def time_scorecard(trace):
    field = "capacity" if "capacity" in trace.fingerprint.spec else "limit"
    candidates = [Candidate(str(value), set_field(field, value)) for value in range(11, 112) if value != 60]
    return race(lambda: scorecard(trace, candidates), rounds=3)[0] / len(candidates)


def main():
    trace = record(GCRA)
    text = serialize_trace(trace)
    DATA.mkdir(exist_ok=True)
    (DATA / "trace.json").write_text(text)
    node = json.loads(process("node", Path(__file__).with_name("bare_loop.js"), DATA / "trace.json")())
    assert node["denied"] == trace.steps.columns["allowed"].count(0)

    heading("A million-step trace, against Node")
    faster("scorecard of 100, `gcra`, per decision", time_scorecard(trace) / STEPS, node["pass"] / STEPS, 15)
    for policy in OTHERS:
        name = f"scorecard of 100, `{policy.split()[0]}`, per decision"
        faster(name, time_scorecard(record(policy)) / STEPS, node["pass"] / STEPS, 6)
    (what_if,) = race(lambda: replay(trace, candidate=candidate_field(trace, "burst", 5)), rounds=7)
    faster("`replay` with a candidate, against two passes", what_if, 2 * node["pass"], 4)
    faster("`parse_trace`, against `JSON.parse`", race(lambda: parse_trace(text))[0], node["parse"], 1)

    tracemalloc.start()
    loaded = parse_trace(text)
    size = tracemalloc.get_traced_memory()[0] / len(loaded.steps)
    row("a loaded trace", f"{size:.0f} bytes a step", "", "", "at most 80", size <= 80)


if __name__ == "__main__":
    main()
