from random import Random

import pytest

from rewound import ReplayRefusedError
from rewound.traffic import read_traffic
from rewound.whatif import tune
from tests.limiter.cases import batch
from tests.support import ROOT
from tests.whatif.tables import EPOCH, bursty, table

LOG = ROOT / "examples" / "access.log"
CASES = [
    ("gcra 2/1s burst={}", "burst"),
    ("gcra {}/10s burst=16", "limit"),
    ("token-bucket capacity={} refill_per_sec=0.5", "capacity"),
    ("fixed-window {}/5s", "limit"),
    ("quota limit={} reset_cadence=calendar-day", "limit"),
    ("sliding-window {}/5s buckets=2", "limit"),
    ("sliding-window-log {}/5s", "limit"),
    ("throttlekit-gcra 6/1s burst={}", "burst"),
    ("throttlekit-token-bucket capacity={} refill_per_sec=3", "capacity"),
    ("throttlekit-sliding-window {}/5s", "limit"),
    ("nginx rate=2r/s burst={}", "burst"),
    ("nginx rate=5r/m burst={} nodelay", "burst"),
    ("nginx rate=10r/s burst=30; rate=60r/m burst={}", "burst.2"),
    *(
        (f"limits {{}}/minute window={w} storage={s}", "limit")
        for w in ("fixed", "moving", "sliding")
        for s in ("memory", "redis")
    ),
    ("flask-limiter {}/second;1000/minute", "limit.1"),
    ("slowapi {}/minute;100/second", "limit.1"),
    ("drf {}/min;1000/day", "rate.1"),
]


def cost_of(policy, rows, ignored=()):
    denied = [row[0] for row, (allowed, *_) in zip(rows, batch(policy, rows), strict=True) if not allowed]
    denied = [key for key in denied if key not in ignored]
    return len(denied), len(set(denied))


@pytest.mark.parametrize(("template", "field"), CASES)
def test_equals_a_brute_force_search(template, field):
    rng = Random(template)
    for costs, most_denied, most_keys, ignored in (
        (False, 0, None, []),
        (True, 40, None, ["k0"]),
        (False, 90, 3, []),
    ):
        rows = bursty(rng, 250, costs=costs)
        budget = {"max_denied": most_denied, "max_affected_keys": most_keys, "ignore_keys": ignored}
        found = tune(read_traffic(table(rows)), template.format(rng.randint(1, 60)), field, **budget)
        for value in range(0 if template.startswith("nginx") else 1, 20_000):
            denied, keys = cost_of(template.format(value), rows, ignored)
            if denied <= most_denied and keys <= (most_keys or 99):
                break
        assert (found.value, found.denied, found.affected_keys, found.tightest) == (value, denied, keys, True)


def test_claims_tightest_only_when_certain(monkeypatch):
    rows = [("k", EPOCH + at, cost) for at, cost in enumerate([9, 1, 1, 1, 1])]
    traffic = read_traffic(table(rows))
    assert (tune(traffic, "fixed-window 11/1h", "limit", max_denied=1).value) == 4
    monkeypatch.setattr("rewound.whatif.questions.tune._SCAN_DECISIONS", 0)
    found = tune(traffic, "fixed-window 11/1h", "limit", max_denied=1)
    assert (found.value, found.tightest) == (12, False)
    assert [point.within_budget for point in found.curve if point.value in (11, 12)] == [False, True]


def test_fractional_fields_and_periods_are_tuned_as_finely_as_written():
    traffic = read_traffic(table([("k", EPOCH + 4000 * index, 1) for index in range(50)]))
    assert (
        tune(traffic, "token-bucket capacity=1 refill_per_sec=0.01", "refill_per_sec", max_denied=0).value
        == 0.25
    )
    assert str(tune(traffic, "gcra 1/1m", "period", max_denied=0).policy) == "gcra 1/4s"
    assert tune(traffic, "fixed-window 1/1d", "limit", max_denied="10%", step=20).value == 60
    with pytest.raises(ReplayRefusedError, match="tighter or looser"):
        tune(traffic, "sliding-window 1/1m", "buckets", max_denied=0)


def test_prints_a_policy_ready_to_paste(cli):
    abusers = ["--ignore-key", "203.0.113.7", "--ignore-key", "203.0.113.66"]
    outcome = cli(
        "tune", LOG, "--to", "nginx rate=1r/s nodelay", "--vary", "burst", "--max-denied", "0", *abusers
    )
    assert outcome.status == 0
    assert "limit_req zone=limit1 burst=37 nodelay;" in outcome.out
    assert "burst=37 is the tightest" in outcome.out


def test_budget_that_cannot_be_met_exits_with_1(cli):
    outcome = cli("tune", LOG, "--to", "gcra 1/1s burst=1", "--vary", "limit", "--max-denied", "0", "--json")
    assert (outcome.status, outcome.json["policy"], outcome.json["value"]) == (1, None, None)
    assert cli("tune", LOG, "--to", "gcra 1/1s", "--vary", "limit").status == 2
