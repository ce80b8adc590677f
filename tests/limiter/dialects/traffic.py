"""Seeded arrivals that aim at a limiter's edges, and the three ways in which rewound decides them."""

import os
import random
from dataclasses import replace
from unittest import mock

import numpy as np
from msgspec.structs import astuple

from rewound import ManualClock
from rewound.limiter import Decision, Limiter, build_strategy
from rewound.whatif.engine import group, run

EPOCH = 1_700_000_000_000


def arrivals(policy, count, *, keys=("a", "b", "c"), new_keys=0.02, costs=False, goes_back=False):
    """(key, instant, cost): ties, gaps of a period give or take 1 ms, whole seconds, long idles, new keys."""
    rng = random.Random(policy)
    limits = build_strategy(policy).spec.limits
    now, result = EPOCH + rng.randrange(10**8), []
    while len(result) < count:
        limit = rng.choice(limits)
        period, amount = int(limit["period"]), limit["limit"]
        gap, grid = period // max(amount, 1), rng.choice([1, 1, 1000])
        crowd = rng.sample(keys, rng.randint(1, len(keys)))
        for _ in range(rng.randint(5, 60)):
            near = [0, 0, 0, 1, rng.randint(0, gap // 4 + 1), rng.randint(0, 2 * gap), gap]
            far = [period - 1, period, period + 1, 2 * period, rng.randint(0, 3 * period)]
            far += [59_999, 60_000, 60_001, rng.randint(60_000, 63_000)] * policy.startswith("nginx")
            far += [-1, -rng.randint(0, 2000), -60_000, -60_001, -rng.randint(0, 200_000)] * goes_back
            now += rng.choice(far if rng.random() < 0.06 else near)
            now += -now % grid
            key = f"new{len(result)}" if rng.random() < new_keys else rng.choice(crowd)
            if result and rng.random() < 0.05:  # exactly a period or two after an earlier arrival
                key, then, _ = rng.choice(result[-20:])
                now = max(now, then + rng.choice([period, period, 2 * period]))
            cost = rng.choice([1] * 6 + [2, rng.randint(1, amount + 1), amount + 1]) if costs else 1
            result += [(key, now, cost)] * (rng.randint(2, min(amount, 25) + 2) if rng.random() < 0.04 else 1)
        if (
            "burst" in limit and new_keys and rng.random() < 0.5
        ):  # new keys come while a backlog is nearly gone
            result += [(crowd[0], now, 1)] * (limit["burst"] + 1)
            now += max(limit["burst"] * gap, 60_000) + rng.choice([-1, 0, 1, rng.randint(0, gap)])
            result += [(f"new{len(result)}.{each}", now, 1) for each in range(rng.randint(0, 8))]
            result += [(crowd[0], now, 1)] * (limit["burst"] + 1)
    return result[:count]


def by_address(arrivals):
    """The same arrivals, with an IPv4 or IPv6 address for each key but the empty one."""
    keys = dict.fromkeys(key for key, _, _ in arrivals)
    addresses = {key: f"2001:db8::{n}" if n % 2 else f"192.0.2.{n}" for n, key in enumerate(keys, 1)}
    return [(key and addresses[key], now, cost) for key, now, cost in arrivals]


def live(policy, arrivals, store=None):
    clock = ManualClock()
    limiter = Limiter(policy, store, clock)
    decisions = []
    for key, now, cost in arrivals:
        clock.set(now)
        decisions.append(limiter.check(key, cost))
    return decisions


def on_engine(policy, arrivals, engine, *, by_time=False):
    keys, at, cost = zip(*arrivals, strict=True)
    names, ids = np.unique(keys, return_inverse=True)
    empty = np.flatnonzero(names == "").tolist()
    groups = group(ids, np.array(at, float), np.array(cost, float), by_time=by_time, empty_keys=empty)
    groups, strategy = replace(groups, names=names.tolist()), build_strategy(policy)
    with mock.patch.dict(os.environ, REWOUND_ENGINE=engine):
        decided = run(strategy, groups, columns=True)
        counted = run(strategy, groups, distributions=True)
    assert (counted.allowed == decided.allowed).all()
    for name, distribution in counted.distributions.items():
        assert distribution.quantile(0.75) == np.quantile(decided.columns[name], 0.75, method="inverted_cdf")
    columns = [decided.columns[name] for name in ("remaining", "reset_at", "retry_after_ms", "delay_ms")]
    rows = zip(*(groups.in_input_order(each).tolist() for each in (decided.allowed, *columns)), strict=True)
    return [Decision(allowed, strategy.limit, *map(int, rest)) for allowed, *rest in rows]


def modelled(policy, arrivals):
    """The decisions on which the live limiter, the plain engine and the compiled engine must all agree."""
    decisions = live(policy, arrivals)
    for engine in ("plain", "compiled"):
        assert_same(map(astuple, on_engine(policy, arrivals, engine)), map(astuple, decisions), arrivals)
    return decisions


def assert_same(ours, theirs, arrivals):
    rows = enumerate(zip(arrivals, ours, theirs, strict=True))
    mismatches = [(index, *row) for index, row in rows if row[1] != row[2]]
    assert not mismatches, f"{len(mismatches)} mismatches; (index, arrival, got, expected): {mismatches[:3]}"


def assert_both_verdicts_are_common(decisions):
    assert 0.02 < sum(decision.allowed for decision in decisions) / len(decisions) < 0.98


def verdicts(policy, at, keys=None):
    """`+` for each request allowed and `-` for each denied."""
    timeline = [(key, EPOCH + ms, 1) for key, ms in zip(keys or "k" * len(at), at, strict=True)]
    return "".join("+" if decision.allowed else "-" for decision in live(policy, timeline))
