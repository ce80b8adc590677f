import pickle
import random
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce

import numpy as np
import polars as pl
import pytest

from rewound.limiter import build_strategy, parse_spec
from rewound.trace import record_limiter
from rewound.traffic import ReadOptions
from rewound.whatif import Loading, plan, set_field
from rewound.whatif.explore import Explorer, slider_stops
from rewound.whatif.measures.curves import dial_values, swept_field
from rewound.whatif.measures.peaks import peak_rates
from rewound.whatif.questions.plan import open_changes
from rewound.whatif.questions.plan.pairing import Pairing
from rewound.whatif.studies import study_policy
from rewound.whatif.workloads.loading import open_workload
from tests.pages import LOG, START_MS

POLICIES = [
    "gcra 20/1m",
    "gcra 2.5/1s burst=3",
    "token-bucket capacity=5 refill_per_sec=0.25",
    "fixed-window 10/30s",
    "sliding-window 10/1m",
    "sliding-window-log 10/1m",
    "quota limit=50 reset_cadence=calendar-month",
    "quota limit=50 reset_cadence=rolling period=2h",
    "nginx rate=5r/m burst=9",
    "nginx rate=1r/s; rate=30r/m burst=5 nodelay",
    "limits 10/minute window=moving",
    "flask-limiter 2/second;20/minute",
    "drf 10/min;40/day",
]


def arrivals(seed, count=400, span_ms=200_000):
    draw = random.Random(seed)
    return [
        (
            f"k{int(draw.random() ** 2 * 25)}",
            START_MS + draw.randrange(span_ms // 250) * 250,
            draw.randint(1, 4),
        )
        for _ in range(count)
    ]


def loaded(rows, cost=None):
    frame = pl.DataFrame(rows, ["key", "timestamp", "weight"], orient="row")
    with open_workload(frame, Loading(options=ReadOptions(cost=cost))) as workload:
        return workload


def counted_by_hand(rows, peaks):
    by_key = defaultdict(list)
    for key, at, cost in rows:
        by_key[key].append((at, cost if peaks.is_cost else 1))
    highest = [
        max(sum(cost for at, cost in own if start <= at < start + peaks.window_ms) for start, _ in own)
        for own in by_key.values()
    ]
    return [sum(band.low < peak <= band.high for peak in highest) for band in peaks.bands]


@pytest.mark.parametrize("engine", ["plain", "compiled"])
@pytest.mark.parametrize("cost", [None, "weight"])
def test_peaks_equal_a_search_of_every_window(cost, engine, monkeypatch):
    monkeypatch.setenv("REWOUND_ENGINE", engine)
    rows = arrivals(1)
    workload = loaded(rows, cost)
    (peaks,) = peak_rates(workload, build_strategy("sliding-window-log 7/10s"))
    assert [band.keys for band in peaks.bands] == counted_by_hand(rows, peaks)
    assert peaks.keys == workload.facts.keys and 0 < peaks.keys_over < peaks.keys
    assert (
        sum(band.denied_keys for band in peaks.bands)
        == plan(workload, "none", "sliding-window-log 7/10s").affected_keys
    )


def test_requests_a_whole_period_apart_are_in_different_windows_even_if_the_clock_ran_backwards():
    recorder = record_limiter("none")
    for at in (2000, 0, 1000, 999, 3000):
        recorder.clock.set(at)
        recorder.limiter.check("a")
    with open_workload(recorder.trace()) as workload:
        (peaks,) = peak_rates(workload, build_strategy("fixed-window 1/1s"))
    assert [(band.low, band.high, band.keys) for band in peaks.bands] == [(0, 1, 0), (1, 2, 1)]


class InStretches:
    """Cuts the busiest keys into stretches of time, and sends the job and its answers through pickle."""

    def __init__(self, rows, cost, size):
        self.facts = loaded(rows, cost).facts
        busy = {key for key, _ in Counter(key for key, *_ in rows).most_common(3)}
        long = sorted((row for row in rows if row[0] in busy), key=lambda row: row[1])
        stretches = (loaded(long[start : start + size], cost).piece for start in range(0, len(long), size))
        rest = loaded([row for row in rows if row[0] not in busy], cost).piece
        self.pieces = [rest, *(replace(piece, split=True) for piece in stretches)]

    def fold(self, job, merge, strategies):
        job = pickle.loads(pickle.dumps(job))
        return reduce(merge, (pickle.loads(pickle.dumps(job(piece))) for piece in self.pieces))


@pytest.mark.parametrize(
    ("size", "period", "cost"), [(5, "20s", None), (40, "3s", "weight"), (9, "1m", "weight")]
)
def test_peak_that_spans_several_pieces_is_found_whole(size, period, cost):
    rows = arrivals(size)
    pieces = InStretches(rows, cost, size)
    (whole,) = peak_rates(pieces, build_strategy(f"gcra 1/{period}"))
    highest = max(band.high for band in whole.bands if band.keys)
    # The limit is always an edge, so moving it shows an error of one in any peak.
    for limit in np.unique(np.linspace(2, highest, 12).astype(int)).tolist():
        (peaks,) = peak_rates(pieces, build_strategy(f"gcra {limit}/{period}"))
        assert [band.keys for band in peaks.bands] == counted_by_hand(rows, peaks)


@pytest.mark.parametrize("policy", POLICIES)
def test_each_point_of_the_curve_is_what_a_plan_of_that_value_denies(policy):
    workload = loaded(arrivals(2))
    study = plan(workload, "none", policy, study=study_policy).policies[0].study
    assert len(study.curve.samples) >= 3 and study.curve.today is None
    assert [each.keys for each in study.peaks] == [workload.facts.keys] * len(parse_spec(policy).limits)
    for sample in study.curve.samples:
        expected = plan(workload, "none", policy, edits=[set_field(study.curve.field, sample.value)])
        assert (sample.denied, sample.denied_keys) == (expected.newly_denied, expected.affected_keys)


@pytest.mark.parametrize(
    ("current", "candidate", "field", "today"),
    [
        ("gcra 20/1m burst=9", "gcra 10/1m burst=9", "limit", 20),
        ("gcra 20/1m", "gcra 10/1m", "limit", 20),
        ("gcra 20/1m", "gcra 20/1m burst=3", "burst", 20),
        ("gcra 20/1m burst=9", "gcra 10/1m burst=3", "burst", None),
        ("fixed-window 5/1m", "fixed-window 5/90s", "period", 60_000),
        ("drf 5/min;40/day", "drf 5/min;20/day", "limit.2", 40),
        ("nginx rate=1r/s", "nginx rate=1r/s burst=4", "burst", 0),
    ],
)
def test_curve_follows_the_field_that_changes_and_marks_today_only_if_it_lies_on_it(
    current, candidate, field, today
):
    (policy,) = plan(loaded(arrivals(3)), current, candidate, study=study_policy).policies
    curve = policy.study.curve
    denied = {sample.value: sample.denied for sample in curve.samples}
    assert (curve.field, curve.today, denied[curve.chosen]) == (field, today, policy.denied_after)
    assert today is None or denied[today] == policy.denied_before


def test_candidates_that_differ_in_more_than_a_dial_share_no_curve():
    for policies in (
        ["gcra 1/1s", "fixed-window 2/1s"],
        ["sliding-window 5/1m", "sliding-window 5/1m buckets=2"],
    ):
        assert swept_field(list(map(parse_spec, policies))) is None


@pytest.mark.parametrize("policy", POLICIES)
def test_slider_has_stops_on_both_sides_of_the_value_that_the_field_accepts(policy):
    spec, workload = parse_spec(policy), loaded(arrivals(4, 5))
    for field, value in dial_values(spec).items():
        stops = slider_stops(spec, field)
        assert value in stops and stops[-1] > value and 5 <= len(stops) <= 80
        for stop in (stops[0], stops[-1]):
            (tried,) = plan(workload, "none", spec, edits=[set_field(field, stop)]).policies
            assert dial_values(tried.candidate.spec)[field] == stop


@pytest.mark.parametrize("view", [{}, {"key": "path"}, {"where": "path = '/login'"}])
def test_explorer_agrees_with_plan_even_where_the_two_sides_see_different_traffic(view):
    def limiters(policy, view):
        return {"limiters": {"site": {"policy": policy, **view}}}

    current = limiters("nginx rate=30r/m burst=4", {})
    with ExitStack() as stack:
        (row,), *_ = open_changes(LOG, Pairing(current, limiters("none", view)), Loading(), stack)
        explorer = Explorer(row)
        for candidate in ("gcra 10/1m", "nginx rate=5r/m burst=9"):
            ours = explorer.compare(parse_spec(candidate))
            (expected,) = plan(LOG, current, limiters(candidate, view)).policies
            assert ours.impact.timeline.tolist() == expected.impact.timeline.tolist()
            assert ours.impact.top_keys(50) == expected.impact.top_keys(50)
            assert (ours.delays_before, ours.delays_after) == (expected.delays_before, expected.delays_after)
