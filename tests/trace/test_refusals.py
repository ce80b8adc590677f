import copy
import gzip
import json
from random import Random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewound import ReplayRefusedError
from rewound.limiter.dialects import throttlekit
from rewound.trace import (
    assert_replayable,
    assert_replayable_trace,
    assert_well_formed_trace,
    codec,
    is_rebuildable_strategy,
    parse_trace,
    serialize_trace,
)
from rewound.traffic import trace_files
from rewound.whatif import Candidate, replay, scorecard, set_field, swap
from tests.limiter.cases import fields, live
from tests.trace.traces import FIXTURES, recorded

BROKEN = sorted((FIXTURES / "broken").glob("*.json"))
VALID = [json.loads(path.read_text()) for path in sorted((FIXTURES / "v1").glob("*.json"))]


def reason_of(document):
    with pytest.raises(ReplayRefusedError) as refusal:
        replay(
            parse_trace(document if isinstance(document, str | bytes) else json.dumps(document)), "gcra 1/1s"
        )
    return refusal.value.reason


@pytest.mark.parametrize("path", BROKEN, ids=lambda path: path.stem)
def test_broken_trace_is_refused_by_every_way_in(path, cli):
    assert reason_of(path.read_text()) == path.stem
    for command in (["verify"], ["plan", "--set", "limit=1"], ["score", "--sweep", "limit=1,2"]):
        outcome = cli(*command, path, "--json")
        assert (outcome.status, outcome.json["refusal"]["reason"]) == (2, path.stem)
    assert cli("plan", path, "--set", "limit=1").out == ""


def test_invalid_candidate_is_refused(cli):
    trace = FIXTURES / "v1" / "fixed-window.json"
    for change in (["--set", "burst=5"], ["--to", FIXTURES / "broken" / "candidate-invalid.yaml"]):
        outcome = cli("plan", trace, *change, "--json")
        assert (outcome.status, outcome.json["refusal"]["reason"]) == (2, "candidate-invalid")


def test_the_first_reason_that_applies_wins():
    document = json.loads((FIXTURES / "broken" / "identity-divergence.json").read_text())
    fingerprint = document["fingerprint"]
    for place, change, reason in [
        (fingerprint, {"luaSha1": None}, "lua-sha1-mismatch"),
        (fingerprint["strategy"], {"windowMs": 5}, "strategy-mismatch"),
        (fingerprint["spec"], {"limit": 0}, "unrebuildable-strategy"),
        (fingerprint, {"policy": {}}, "unreplayable-policy"),
        (fingerprint, {"axis": "x"}, "unreplayable-axis"),
        (fingerprint, {"clock": "server"}, "non-manual-clock"),
        (document, {"steps": [], "count": 0}, "trace-empty"),
        (document, {"dropped": 1}, "trace-truncated"),
        (document, {"redacted": "no"}, "trace-malformed"),
        (document, {"version": True}, "trace-format-version"),
    ]:
        place.update(change)
        assert reason_of(document) == reason


def test_malformed_message_names_the_place():
    document = copy.deepcopy(VALID[0])
    document["steps"] = json.loads(json.dumps(document["steps"] * 100))
    document["steps"][705]["cost"] = 0
    with pytest.raises(ReplayRefusedError, match=r"steps\[705\]\.cost"):
        assert_well_formed_trace(document)


@pytest.mark.parametrize(
    "text",
    ["", "[]", "null", b"\xff\xfe", '{"version":1,"a":' + "[" * 100_000, '"\ud800"'],
    ids=lambda t: ascii(t)[:12],
)
def test_what_is_no_trace_is_malformed(text):
    assert reason_of(text) == "trace-malformed"


def test_guards_are_public():
    trace = parse_trace(json.dumps(VALID[0]))
    assert assert_replayable(trace.fingerprint).spec == assert_replayable_trace(trace).spec
    assert [is_rebuildable_strategy(name) for name in ("slidingWindow", "leakyBucket", "x")] == [
        True,
        False,
        False,
    ]


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for name in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[name], (*path, name))


def test_mutating_any_one_field_gives_a_refusal_or_a_correct_result():
    rng, answered = Random(1), 0
    values = [
        None,
        True,
        False,
        0,
        -1,
        1,
        2,
        0.5,
        1e308,
        2**53 + 2,
        10**30,
        "",
        "bob",
        "1m",
        [],
        {},
        float("nan"),
        "gone",
    ]
    for original in VALID:
        for *parents, name in list(paths_in(original))[1:]:
            for value in [*rng.sample(values, 4), "gone"]:
                place = document = copy.deepcopy(original)
                for parent in parents:
                    place = place[parent]
                place[name] = value
                if value == "gone":
                    del place[name]
                try:
                    result = replay(parse_trace(json.dumps(document)), "gcra 1/1s")
                except ReplayRefusedError:
                    continue
                answered += 1
                arrivals = [(step["key"], step["at"], step["cost"]) for step in document["steps"]]
                was = [step["decision"]["allowed"] for step in document["steps"]]
                assert len(arrivals) == 8
                assert was == [decision[0] for decision in live(document["fingerprint"]["spec"], arrivals)]
                expected = live("gcra 1/1s", arrivals)
                assert list(map(fields, result.replayed)) == expected
                assert result.divergence.flipped == sum(a != b[0] for a, b in zip(was, expected, strict=True))
    assert answered > 50


@settings(max_examples=300)
@given(name=st.sampled_from(["gcra.json", "gcra.parquet"]), place=st.floats(0, 1), junk=st.binary(max_size=3))
def test_damaged_bytes_give_a_refusal_or_a_whole_trace(name, place, junk, tmp_path_factory):
    content = bytearray((FIXTURES / "v1" / name).read_bytes())
    at = int(place * len(content))
    content[at : at + max(1, len(junk))] = junk
    (path := tmp_path_factory.getbasetemp() / f"damaged-{name}").write_bytes(content)
    try:
        assert replay(trace_files.load_trace(path)).divergence.total == 8
    except ReplayRefusedError as refusal:
        assert refusal.message


@pytest.mark.parametrize(
    "damage",
    [
        lambda frame: frame.head(7),
        lambda frame: frame.drop("at"),
        lambda frame: frame.with_columns(cost=0.0),
        lambda frame: frame.with_columns(at=float("nan")),
        lambda frame: frame.with_columns(key=pl.lit(None, pl.String)),
        lambda frame: frame.with_columns(remaining=pl.lit("1")),
    ],
)
def test_damaged_parquet_trace_is_malformed(damage, tmp_path, cli):
    source = FIXTURES / "v1" / "gcra.parquet"
    metadata = {"rewound.trace": pl.read_parquet_metadata(source)["rewound.trace"]}
    damage(pl.read_parquet(source)).write_parquet(tmp_path / "t.parquet", metadata=metadata)
    assert (
        cli("plan", tmp_path / "t.parquet", "--to", "none", "--json").json["refusal"]["reason"]
        == "trace-malformed"
    )


def test_oversized_trace_is_refused_before_it_is_all_read(tmp_path, monkeypatch):
    for module in (codec, trace_files):
        monkeypatch.setattr(module, "MAX_JSON_BYTES", 2 << 20)
    (tmp_path / "t.json.gz").write_bytes(gzip.compress(b" " * (16 << 20)))
    with pytest.raises(ReplayRefusedError, match="larger than"):
        trace_files.load_trace(tmp_path / "t.json.gz")


def as_throttlekit_wrote_it(policy, name, arrivals, sha1, **spec):
    document = json.loads(serialize_trace(recorded(policy, arrivals)))
    del document["count"], document["fingerprint"]["engine"]
    document["fingerprint"].update(spec={"strategy": name, **spec}, luaSha1=sha1)
    document["fingerprint"]["strategy"]["name"] = name
    return document


def test_throttlekit_trace_replays_and_is_edited_in_its_own_dialect():
    burst = [("k", 1_700_000_000_000, 1)] * 6
    sha1 = throttlekit.SCRIPT_SHA1[throttlekit.GCRA]
    unused = {"capacity": 9, "windowMs": 5, "prefix": "p"}
    document = as_throttlekit_wrote_it(
        "throttlekit-gcra 6/1s", "gcra", burst, sha1, limit=6, period="1s", **unused
    )
    trace = parse_trace(json.dumps(document))
    assert not replay(trace).replayed[5].allowed
    candidates = [Candidate("a", set_field("burst", 7)), Candidate("b", swap("sliding-window")), "gcra 6/1s"]
    assert [(row.spec.strategy, row.comparability) for row in scorecard(trace, candidates).rows] == [
        ("throttlekit-gcra", "comparable"),
        ("throttlekit-sliding-window", "cross-strategy"),
        ("gcra", "cross-strategy"),
    ]
    document["fingerprint"]["luaSha1"] = throttlekit.FIXED_WINDOW_SHA1
    assert reason_of(document) == "lua-sha1-mismatch"


def test_throttlekit_quotas_replay():
    arrivals = [("k", now, 1) for now in range(0, 3000, 170)]
    sha1 = throttlekit.SCRIPT_SHA1[throttlekit.SLIDING_WINDOW]
    for policy, cadence in (("throttlekit-sliding-window 3/1s", "rolling"), ("fixed-window 3/1s", "fixed")):
        spec = {"limit": 3, "periodMs": 1000, "resetCadence": cadence, "offsetMinutes": 60}
        document = as_throttlekit_wrote_it(policy, "quota", arrivals, sha1, **spec)
        assert replay(parse_trace(json.dumps(document))).divergence.total == len(arrivals)
