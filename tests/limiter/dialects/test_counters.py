"""express-rate-limit, Rack::Attack and django-ratelimit, each set up by the settings that we print."""

import json
import subprocess
import sys
from functools import cache
from math import ceil
from pathlib import Path

import pytest

from rewound.limiter import PolicyError, parse_spec
from tests.limiter.dialects.traffic import (
    arrivals,
    assert_both_verdicts_are_common,
    assert_same,
    by_address,
    modelled,
    verdicts,
)
from tests.support import ROOT, missing, require

HERE = Path(__file__).parent
RATES = {
    "express-rate-limit": ["", "3/250ms", "20/15m", "12/1m; 3/1s"],
    "rack-attack": ["3/1s", "20/5m", "7/13s", "12/1m; 3/1s", "2/1s; 9/1h; 30/1d"],
    "django-ratelimit": ["3/s", "20/5m", "7/13", "12/m; 3/s", "2/2s; 9/hour; 30/d"],
}


def command(dialect):
    if dialect == "django-ratelimit":
        return [sys.executable, "-m", "tests.limiter.dialects.real_django_ratelimit"]
    if dialect == "express-rate-limit":
        if not (HERE / "node_modules").is_dir():
            missing("express-rate-limit (npm install --no-package-lock --prefix tests/limiter/dialects)")
        return [require("node"), HERE / "real_express.js"]
    if subprocess.run([require("ruby"), "-rrack/attack", "-ractive_support", "-e", ""]).returncode:
        missing("ruby-rack-attack or ruby-activesupport")
    return [require("ruby"), HERE / "real_rack_attack.rb"]


def timeline(policy):
    keys = ("a", "b", "c", "") if policy.startswith("rack-attack") else ("a", "b", "c")
    return by_address(arrivals(policy, 1000, keys=keys, costs=True))


def ask(dialect, cases):
    options = {"stdout": subprocess.PIPE, "text": True, "check": True, "cwd": ROOT}
    return json.loads(subprocess.run(command(dialect), input=json.dumps(cases), **options).stdout)


@cache
def answers(dialect):
    specs = {policy: parse_spec(policy) for policy in (f"{dialect} {rates}" for rates in RATES[dialect])}
    cases = [(spec.model.configure(spec), timeline(policy)) for policy, spec in specs.items()]
    return dict(zip(specs, ask(dialect, cases), strict=True))


def as_answered(decisions, status):
    return [[200 if d.allowed else status, ceil(d.retry_after_ms / 1000), d.remaining] for d in decisions]


@pytest.mark.parametrize(("dialect", "rates"), [(name, each) for name in RATES for each in RATES[name]])
def test_status_retry_after_and_remaining_are_those_of_the_library(dialect, rates):
    policy = f"{dialect} {rates}"
    decisions = modelled(policy, timeline(policy))
    ours = as_answered(decisions, 403 if dialect == "django-ratelimit" else 429)
    assert_same(ours, answers(dialect)[policy], timeline(policy))
    assert_both_verdicts_are_common(decisions)


def test_network_key_has_the_windows_that_django_ratelimit_gives_its_ipv6_clients():
    policy = "django-ratelimit 5/m"
    sent = arrivals(policy, 300, keys="123", new_keys=0)
    addresses = [(f"2001:db8:{key}::{index}", now, 1) for index, (key, now, _) in enumerate(sent)]
    networks = [(f"2001:db8:{key}::/64", now, 1) for key, now, _ in sent]
    (theirs,) = ask("django-ratelimit", [('@ratelimit(key="ip", rate="5/m")', addresses)])
    assert_same(as_answered(modelled(policy, networks), 403), theirs, networks)


def test_window_opens_at_the_first_hit_in_express_and_on_the_clock_in_rack_attack():
    assert verdicts("express-rate-limit 1/1s", [900, 1000, 1899, 1900]) == "+--+"
    assert verdicts("rack-attack 1/1s", [900, 1000, 1899, 1900]) == "++--"


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("django-ratelimit 100/month", "reads '100/month' as 100/m;"),
        ("django-ratelimit 100/H", "reads '100/H' as 100/s;"),
        ("django-ratelimit 100/500ms", "as 100/500m;"),
        ("django-ratelimit 5/m; 5/60s", "given twice"),
        ("rack-attack 5/1500ms", "whole seconds"),
        ("express-rate-limit 5/30d", "up to 24d"),
    ],
)
def test_policy_that_the_library_would_get_wrong_is_refused(policy, message):
    with pytest.raises(PolicyError, match=message):
        parse_spec(policy)
