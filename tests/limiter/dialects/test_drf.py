import json
import subprocess
import sys
from math import ceil

import pytest

from rewound.limiter import parse_spec
from tests.limiter.dialects.traffic import (
    arrivals,
    assert_both_verdicts_are_common,
    assert_same,
    modelled,
    verdicts,
)
from tests.support import ROOT

RATES = ["3/s", "20/min", "5/month", "12/minute;3/second", "2/sec;30/day;9/hour"]


def timeline(rates):
    return arrivals(f"drf {rates}", 1000, keys=("a", "b", "c", ""), costs=True)


def settings_for(rates):
    """Our own settings for the policy, but for the misread period, which DRF gets as it was written."""
    spec = parse_spec(f"drf {rates}")
    return spec.model.configure(spec).replace("5/minute", "5/month")


@pytest.fixture(scope="module")
def answers():
    cases = json.dumps([(settings_for(rates), timeline(rates)) for rates in RATES])
    command = [sys.executable, "-m", "tests.limiter.dialects.real_drf"]
    done = subprocess.run(command, input=cases, stdout=subprocess.PIPE, text=True, check=True, cwd=ROOT)
    return dict(zip(RATES, json.loads(done.stdout), strict=True))


@pytest.mark.parametrize("rates", RATES)
def test_status_and_retry_after_are_those_of_drf(rates, answers):
    decisions = modelled(f"drf {rates}", timeline(rates))
    ours = [[200 if each.allowed else 429, ceil(each.retry_after_ms / 1000)] for each in decisions]
    assert_same(ours, answers[rates], timeline(rates))
    assert_both_verdicts_are_common(decisions)


def test_hit_one_period_old_has_expired_unlike_in_limits():
    assert verdicts("drf 1/s", [0, 999, 1000]) == "+-+"
    assert verdicts("limits 1/second window=moving", [0, 1000, 1001]) == "+-+"


def test_denied_request_is_still_charged_to_the_throttles_that_admit_it():
    assert verdicts("drf 1/s;3/min", [0, 0, 0, 1000]) == "+---"
