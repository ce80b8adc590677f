import pytest

from rewound.limiter import PolicyError, parse_spec
from tests.limiter.dialects import real_haproxy
from tests.limiter.dialects.traffic import (
    arrivals,
    assert_both_verdicts_are_common,
    assert_same,
    by_address,
    live,
    modelled,
    verdicts,
)

POLICIES = [
    "haproxy 10/2s",
    "haproxy 3/101ms",
    "haproxy 20/10s expire=10s",
    "haproxy 5/1s expire=300ms",
    "haproxy 40/1m; 4/1s; 15/7s expire=1h",
]


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    return real_haproxy.build_clock(tmp_path_factory.mktemp("clock"))


@pytest.mark.parametrize("policy", POLICIES)
def test_status_and_rate_are_those_of_haproxy(policy, clock, tmp_path):
    spec, timeline = parse_spec(policy), by_address(arrivals(policy, 1000, costs=True))
    theirs = [
        (status, max(0, min(limit["limit"] - rate for limit, rate in zip(spec.limits, rates, strict=True))))
        for status, rates in real_haproxy.decide(tmp_path, clock, spec.model.configure(spec), timeline)
    ]
    decisions = modelled(policy, timeline)
    assert_same([(200 if each.allowed else 429, each.remaining) for each in decisions], theirs, timeline)
    assert_both_verdicts_are_common(decisions)


def test_key_that_stays_over_the_rate_gets_nothing_through():
    assert verdicts("haproxy 2/1s", range(0, 3000, 250)) == "++" + "-" * 10


@pytest.mark.parametrize("policy", POLICIES)
def test_denied_request_passes_exactly_at_its_retry_time(policy):
    timeline = arrivals(policy, 150, keys="a", new_keys=0)
    denials = [(end, each) for end, each in enumerate(live(policy, timeline), 1) if not each.allowed]
    assert denials
    for end, denial in denials:
        due = timeline[end - 1][1] + denial.retry_after_ms
        passes = [live(policy, [*timeline[:end], ("a", now, 1)])[-1].allowed for now in (due - 1, due)]
        assert passes == [False, True]


def test_fourth_table_is_refused():
    with pytest.raises(PolicyError, match="at most 3 tables"):
        parse_spec("haproxy 1/1s; 2/2s; 3/3s; 4/4s")
