import pickle
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewound.limiter import Limiter, PolicyError, parse_spec
from rewound.limiter.catalog import MODELS
from tests.limiter.cases import STRATEGIES, random_policy


@pytest.mark.parametrize(
    "policy",
    [
        "fixed-window 100/1m",
        "fixedWindow 100/m",
        "FIXED_WINDOW 100/minute",
        "fixed-window 100 per minute",
        "fixed-window 100 / 60 seconds",
        " fixed-window  limit = 100  windowMs=60000 ",
        "fixed-window rate=100/1min",
        {"strategy": "fixedWindow", "limit": 100, "periodMs": 60_000},
        {"Strategy": "fixed-window", "limit": "100", "period": "1m"},
        {"strategy": "fixed-window", "rate": "100 per minute"},
        {"policy": "fixed-window 100/60s"},
    ],
)
def test_every_spelling_means_the_same(policy):
    spec = parse_spec(policy)
    assert (str(spec), spec.limit, spec.period) == ("fixed-window 100/1m", 100, 60_000)
    assert spec.digest == parse_spec("fixed-window 100/1m").digest


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_text_mapping_and_pickle_round_trip(strategy):
    rng = Random(strategy)
    for spec in (parse_spec(random_policy(strategy, rng)) for _ in range(50)):
        assert (
            parse_spec(str(spec)) == parse_spec(spec.to_mapping()) == pickle.loads(pickle.dumps(spec)) == spec
        )


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("gcra 100/1m brust=5", "did you mean burst"),
        ("fixed-window 100/1m burst=5", "has no field 'burst'"),
        ("gcar 100/1m", "did you mean gcra"),
        ("100/1m", "starts with its strategy"),
        ("gcra 100", "a rate such as 100/1m"),
        ("gcra 100/60", "has no unit"),
        ("gcra 100/month", "a duration such as"),
        ("gcra 0/1m", "positive"),
        ("gcra limit=nan period=1s", "must be a number"),
        ("gcra 100/1m limit=5", "given twice"),
        ("gcra 100/1m burst", "needs a value"),
        ("gcra 1/1s; 5/1m", "takes one limit"),
        ("sliding-window 1/1s buckets=1001", "from 1 to 1,000"),
        ("quota limit=5 reset_cadence=calendar-day period=1d", "does not use period"),
        ("quota limit=5 reset_cadence=calendar-day offset_minutes=841", "840"),
        ("none 5/1s", "takes none"),
        ("leaky-bucket 5/1s", "cannot be rebuilt"),
        ("", "empty"),
        ("gcra " + "1" * 5000, "characters long"),
        ({"strategy": "gcra", "limit": True, "period": 1}, "needs a value"),
        ({"strategy": "gcra", "limit": 10**5000, "period": 1}, "must be"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "mapping",
)
def test_mistake_is_named_with_a_way_on(policy, message):
    with pytest.raises(PolicyError, match=message):
        parse_spec(policy)


NAMES = sorted({name for model in MODELS.values() for name in model.fields} | {"rate", "key", "also"})
VALUES = [
    "0",
    "1",
    "5",
    "2.5",
    "-1",
    "1e99",
    "1e-9",
    "9007199254740992",
    "1m",
    "1s",
    "0s",
    "rolling",
    "fixed",
    "٣",
    "²",
]
WORDS = st.one_of(
    st.builds("{}={}".format, st.sampled_from(NAMES), st.sampled_from(VALUES) | st.text(max_size=4)),
    st.builds(
        "{}/{}".format, st.sampled_from([*VALUES, "5r"]), st.sampled_from([*VALUES, "s", "minute", ""])
    ),
    st.sampled_from([*NAMES, ";", "per", "=", "/"]),
    st.text(max_size=5),
)


@settings(max_examples=1000)
@given(st.sampled_from(sorted(model.name for model in MODELS.values())), st.lists(WORDS, max_size=4))
def test_any_text_gives_a_working_policy_or_a_policy_error(name, words):
    try:
        spec = parse_spec(" ".join([name, *words]))
    except PolicyError as error:
        assert error.message
        return
    assert parse_spec(str(spec)) == spec
    assert Limiter(spec).check("k").remaining >= 0
