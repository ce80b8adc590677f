"""How a dialect's policy is spelled, edited, refused and explained."""

import json
import pickle
from fractions import Fraction

import pytest

from rewound.limiter import PolicyError, build_strategy, parse_spec
from rewound.limiter.grammar import assemble, read_fields

SPELLINGS = {
    "nginx rate=10r/s burst=20 nodelay": [
        "NGINX  nodelay burst = 20 rate=10r/s;",
        "nginx 10/s burst=20 nodelay=true",
        "nginx rate=600r/m burst=20 nodelay",
        {"strategy": "nginx", "rate": "10r/s", "burst": 20, "nodelay": True},
    ],
    "nginx rate=5r/m": ["nginx 5 per minute burst=0 delay=0 nodelay=off", "nginx limit=5 period=1m"],
    "nginx rate=10r/s burst=20; rate=300r/m burst=50 delay=8": ["nginx 10r/s burst=20;5r/s burst=50 delay=8"],
    "limits 10/minute": ["limits 10 per minute", "limits 10/1m window=fixed-window", "limits 10/60 seconds"],
    "limits 100/month": ["limits 100 per 1 month", "limits 100/30 day", "limits 100/30d storage=memory"],
    "limits 5/90 second window=moving storage=redis": ["limits 5 per 90 Seconds storage=redis window=moving"],
    "flask-limiter 10/second; 100/minute": ["Flask_Limiter 100/minute, 10/second", "flaskLimiter 10/s|100/m"],
    "flask-limiter 10/minute; 15/120 second": ["flask-limiter 15/120s;10/1m"],
    "slowapi 10/second; 2/year window=sliding": ["slowapi 10/s window=sliding-window-counter; 2/12 months"],
    "drf 60/minute; 1000/day": ["drf 60/min;1000/day", "drf 1000/d; 60/1m"],
    "drf 100/month": ["drf 100/min", "drf 100 per month"],
}


@pytest.mark.parametrize("written", SPELLINGS)
def test_spellings_of_a_policy_are_one_policy_and_survive_storage(written):
    assert str(parse_spec(written)) == written
    for spec in map(parse_spec, [written, *SPELLINGS[written]]):
        assert spec.digest == parse_spec(written).digest
        stored = json.loads(json.dumps(spec.to_mapping()))
        for copy in (parse_spec(str(spec)), parse_spec(stored), pickle.loads(pickle.dumps(spec))):
            assert (copy, str(copy)) == (spec, str(spec))
            assert build_strategy(copy).notes == build_strategy(spec).notes


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("slowapi 10/second;100/minute", "slowapi 100/minute;10/second"),
        ("flask-limiter 10/minute;15/120 second", "flask-limiter 10/minute;15/2 minute"),
        ("limits 10/minute", "limits 10/minute storage=redis"),
        ("limits 10/minute", "slowapi 10/minute"),
        ("nginx rate=1r/s burst=5", "nginx rate=1r/s burst=5 nodelay"),
    ],
)
def test_policies_that_decide_differently_differ(one, other):
    assert parse_spec(one) != parse_spec(other)


@pytest.mark.parametrize(
    ("policy", "advice"),
    [
        ("nginx rate=2.5r/s", "write rate=150r/m"),
        ("nginx rate=2.5r/m", "write rate=2r/m or rate=3r/m"),
        ("nginx 100/10s", "write rate=10r/s"),
        ("nginx 1/1h", "write rate=1r/m"),
        ("nginx rate=0r/s", "positive"),
        ("nginx rate=1e12r/s", "up to 1,000,000,000"),
        ("nginx burst=5", "add a rate"),
        ("nginx rate=1r/s burst=2.5", "burst must be a whole number"),
        ("nginx rate=1r/s burst=5 delay=2 nodelay", "set nodelay=false or delay=0"),
        ("nginx rate=1r/s no_dealy", "did you mean nodelay"),
        ("limits 2.5/second", "whole number"),
        ("limits 5/500ms", "whole seconds"),
        ("limits 5/0 second", "whole seconds"),
        ("limits 5/fortnight", "month or year"),
        ("limits 5/second window=rolling", "one of fixed, moving, sliding"),
        ("slowapi 5/second window=fixed; 9/minute window=moving", "give it once"),
        ("slowapi 5/second;5/second", "keep one"),
        ("drf 10/5m", "the only periods that DRF has"),
        ("drf 10/week", "the only periods that DRF has"),
    ],
)
def test_what_the_real_software_would_refuse_is_refused_with_a_next_step(policy, advice):
    with pytest.raises(PolicyError, match=advice) as refusal:
        parse_spec(policy)
    assert refusal.value.reason == "candidate-invalid"


def test_limits_on_different_keys_cannot_be_rebuilt():
    with pytest.raises(PolicyError) as refusal:
        parse_spec("nginx rate=1r/s key=client; rate=50r/s key=server")
    assert refusal.value.reason == "unrebuildable-strategy"


@pytest.mark.parametrize(
    ("policy", "target", "changes", "edited"),
    [
        ("nginx rate=10r/s burst=5", "nginx", {"rate": "20r/m"}, "nginx rate=20r/m burst=5"),
        ("nginx rate=10r/s burst=5", "nginx", {"burst": 0}, "nginx rate=10r/s burst=0"),
        ("nginx rate=10r/s", "nginx", {"limit": Fraction(5)}, "nginx rate=5r/s"),
        ("gcra 100/1m burst=20", "nginx", {}, "nginx rate=100r/m burst=20"),
        ("limits 5/120 second", "slowapi", {"limit": 9}, "slowapi 9/120 second"),
        ("limits 5/120 second", "limits", {"rate": "5/hour"}, "limits 5/hour"),
        ("limits 5/60 second", "drf", {}, "drf 5/minute"),
        ("drf 100/month", "drf", {"limit": 50}, "drf 50/month"),
        ("drf 100/month", "limits", {}, "limits 100/minute"),
        ("drf 100/month", "gcra", {}, "gcra 100/1m"),
    ],
)
def test_fields_can_be_edited_and_carried_to_another_model(policy, target, changes, edited):
    model = parse_spec(f"{target} 1/s").model
    fields = {**parse_spec(policy).given[0], **read_fields(model, changes.items())}
    assert str(assemble(model, [fields.items()])) == edited


@pytest.mark.parametrize(
    ("trap", "applies", "does_not"),
    [
        ("one request per 62.5 s", "nginx rate=1r/m burst=1", "nginx rate=3r/m burst=1"),
        ("rounds", "nginx rate=10r/m burst=1", "nginx rate=100r/m burst=1"),
        ("rejects parallel requests", "nginx rate=10r/s", "nginx rate=10r/s burst=1"),
        ("8,000 keys per megabyte", "nginx rate=10r/s burst=1", "drf 1/s"),
        ("100/month is per minute", "drf 100/month", "drf 100/minute"),
        ("every throttle", "drf 1/s;9/m", "drf 1/s"),
        ("per worker process", "limits 1/second", "limits 1/second storage=redis"),
        ("each endpoint", "flask-limiter 1/second", "limits 1/second"),
        ("each concrete path", "slowapi 1/second", "flask-limiter 1/second"),
        ("use up the longer", "slowapi 9/minute;1/second", "flask-limiter 9/minute;1/second"),
        ("30 days", "limits 9/month", "limits 9/day"),
    ],
)
def test_trap_is_noted_only_where_it_applies(trap, applies, does_not):
    assert trap in " ".join(build_strategy(applies).notes)
    assert trap not in " ".join(build_strategy(does_not).notes)


def test_nginx_tells_the_engine_what_it_needs():
    delays = ["rate=1r/s", "rate=1r/s burst=5 nodelay", "rate=1r/s burst=5 nodelay; rate=9r/m burst=2"]
    assert [build_strategy(f"nginx {each}").delays for each in delays] == [True, False, True]
    swept = ["rate=1r/s burst=59", "rate=1r/s burst=60", "rate=1r/m", "rate=2r/m"]
    assert [build_strategy(f"nginx {each}").keys_interact for each in swept] == [False, True, True, False]
    assert build_strategy("nginx rate=1r/m").bucket.per_ms == Fraction(1, 62_500)
    assert build_strategy("nginx rate=1r/s; rate=9r/m").bucket is None


def test_nginx_directives_leave_out_what_nginx_would_refuse():
    spec = parse_spec("nginx rate=10r/s burst=0 delay=0; rate=300r/m burst=50 delay=8")
    assert [line for line in spec.model.configure(spec).splitlines() if not line.startswith("#")] == [
        "limit_req_zone $binary_remote_addr zone=limit1:10m rate=10r/s;",
        "limit_req_zone $binary_remote_addr zone=limit2:10m rate=300r/m;",
        "limit_req zone=limit1;",
        "limit_req zone=limit2 burst=50 delay=8;",
    ]
