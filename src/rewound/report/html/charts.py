"""Results as the data that `assets/charts.js` draws. No chart grows with the traffic, and none holds a key."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, TypeAlias

import numpy as np

from rewound.limiter.fields import DURATIONS, write_duration
from rewound.report.escape import printable
from rewound.report.words import amount, instant, is_date, length, shortened
from rewound.whatif.measures.curves import Curve, dial_values, swept_field
from rewound.whatif.measures.impact import NEWLY_ALLOWED, NEWLY_DENIED, STILL_DENIED, Bins, Impact
from rewound.whatif.measures.key_detail import KeyDetail
from rewound.whatif.measures.peaks import Peaks
from rewound.whatif.questions.score import Scorecard
from rewound.whatif.questions.tune import Tuning

Chart: TypeAlias = dict[str, Any]
MOST_BARS = 30
MOST_POINTS = 200
_OUTCOMES = {"newly denied": NEWLY_DENIED, "denied either way": STILL_DENIED, "newly allowed": NEWLY_ALLOWED}


def value_text(field: str, value: float) -> str:
    return write_duration(value) if field.startswith(DURATIONS) else amount(value)


def timeline(impact: Impact) -> Chart:
    counts = impact.timeline
    series = {name: counts[:, at].tolist() for name, at in _OUTCOMES.items() if counts[:, at].any()}
    return _over_time("timeline", impact.bins, {"requests": counts.sum(axis=1).tolist(), **series})


def history(detail: KeyDetail) -> Chart:
    admitted, denied = zip(*detail.timeline, strict=True)
    return _over_time("history", detail.bins, {"admitted": admitted, "denied": denied})


def _over_time(kind: str, bins: Bins, series: Mapping[str, Sequence[int]]) -> Chart:
    starts = [bins.start_ms + bins.width_ms * index for index in range(bins.count + 1)]
    dated = is_date(starts[0]) and is_date(starts[-1])
    return {
        "kind": kind,
        "dated": dated,
        "edges": [instant(each, exact=True) for each in starts]
        if dated
        else [each / 1000 for each in starts],
        "width": bins.width_ms if dated else bins.width_ms / 1000,
        "series": list(series.items()),
    }


def plan_curve(curve: Curve) -> Chart:
    marks = {"today": curve.today, "proposed": curve.chosen}
    points = [(each.value, each.denied, each.denied_keys) for each in curve.samples]
    return _curve(curve.field, points, marks)


def tune_curve(tuning: Tuning) -> Chart:
    points = [(each.value, each.denied, each.affected_keys) for each in tuning.curve]
    return _curve(tuning.field, points, {"answer": tuning.value}) | {"budget": tuning.max_denied}


def sweep_curve(card: Scorecard) -> Chart | None:
    """None unless the candidates differ in one dial alone."""
    denied = {row.spec: row.columns["deny-count"] for row in card.rows if row.spec}
    field = swept_field(list(denied)) if len(denied) > 1 else None
    if field is None:
        return None
    points = sorted((dial_values(spec)[field], count, None) for spec, count in denied.items())
    kept = np.unique(np.linspace(0, len(points) - 1, MOST_POINTS).round().astype(int))
    points, today = [points[index] for index in kept], None
    if card.baseline.spec and swept_field([*denied, card.baseline.spec]) == field:
        today = dial_values(card.baseline.spec)[field]
        points = sorted({*points, (today, card.baseline.columns["deny-count"], None)})
    return _curve(field, points, {"today": today})


def _curve(
    field: str, points: Sequence[tuple[float, int, int | None]], marks: Mapping[str, float | None]
) -> Chart:
    values, denied, keys = zip(*points, strict=True)
    return {
        "kind": "curve",
        "field": field,
        "values": values,
        "labels": [value_text(field, value) for value in values],
        "is_period": field.startswith(DURATIONS),
        "denied": denied,
        "keys": keys,
        "marks": [[name, values.index(value)] for name, value in marks.items() if value is not None],
        "budget": None,
    }


def peak_spread(peaks: Peaks) -> Chart:
    return {
        "kind": "peaks",
        "edges": [_brief(peaks.bands[0].low), *(_brief(band.high) for band in peaks.bands)],
        "labels": [f"over {amount(band.low)}, up to {amount(band.high)}" for band in peaks.bands],
        "keys": [band.keys for band in peaks.bands],
        "denied": [band.denied_keys for band in peaks.bands],
        "within": sum(band.high <= peaks.limit for band in peaks.bands),
        "limit": amount(peaks.limit),
        "axis": f"{'cost' if peaks.is_cost else 'requests'} in the key's busiest {length(peaks.window_ms)}",
    }


def _brief(value: float) -> str:
    for suffix, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if value >= size and value % size == 0:
            return amount(value // size) + suffix
    return amount(value)


def flips(card: Scorecard) -> Chart | None:
    rows = [(row.name, row.flips) for row in card.rows if row.flips][:MOST_BARS]
    if not rows:
        return None
    return {
        "kind": "flips",
        # Plotly reads tags and entities in its labels.
        "labels": [escape(shortened(printable(name), 44), quote=False) for name, _ in rows],
        "series": [
            ["newly denied", [each.newly_denied for _, each in rows]],
            ["newly allowed", [each.newly_allowed for _, each in rows]],
        ],
    }
