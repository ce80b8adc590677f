"""Measures how denials vary with the value of one field, with the rest of the policy held still."""

from collections.abc import Sequence
from dataclasses import dataclass

from rewound.limiter import Spec, build_strategy
from rewound.limiter.fields import exact
from rewound.whatif.measures.denials import Dial, count_denials
from rewound.whatif.policies.candidates import edited, set_field
from rewound.whatif.policies.sets import LimitSet
from rewound.whatif.workloads.workload import Workload

_FACTORS = (0.25, 0.5, 0.75, 1.5, 2, 4)
_FEWER_FACTORS = (0.5, 2, 4)  # where keys interact, a replay takes several times as long


@dataclass(frozen=True)
class CurvePoint:
    value: float
    denied: int
    denied_keys: int


@dataclass(frozen=True)
class Curve:
    field: str  # as --set takes it: `burst`, or `burst.2` in a stack
    samples: tuple[CurvePoint, ...]
    chosen: float
    today: float | None  # set if the current policy differs in this field alone


def dial_values(spec: Spec) -> dict[str, float]:
    """The fields that make a policy tighter or looser, as --set takes them."""
    if isinstance(spec, LimitSet) and spec.focused:
        spec = spec.focused.spec
    return {
        _address(spec, name, position): limit[name]
        for position, limit in enumerate(spec.limits, 1)
        for name, field in spec.model.fields.items()
        if field.loosens and name in limit
    }


def _address(spec: Spec, name: str, position: int) -> str:
    return f"{name}.{position}" if len(spec.limits) > 1 else name


def swept_field(specs: Sequence[Spec]) -> str | None:
    """The one dial in which these policies differ, if they differ in nothing else."""
    first = specs[0]
    if any(spec.strategy != first.strategy or len(spec.limits) != len(first.limits) for spec in specs):
        return None
    # What was written comes first: a burst left to its default follows the limit, and is no second change.
    for limits in ([spec.given for spec in specs], [spec.limits for spec in specs]):
        differing = {
            _address(first, name, position)
            for position, sides in enumerate(zip(*limits, strict=True), 1)
            for name in first.model.fields
            if len({side.get(name) for side in sides}) > 1
        }
        if len(differing) == 1 and differing <= dial_values(first).keys():
            return differing.pop()
    return None


def denial_curve(
    workload: Workload, candidate: Spec, current: Spec | None = None, field: str | None = None
) -> Curve | None:
    """Along `field`, else the dial that the change turns, else the depth. None if the policy has no dial."""
    values = dial_values(candidate)
    if not values:
        return None
    strategy = build_strategy(candidate)
    bucket, factors = strategy.bucket, _FEWER_FACTORS if strategy.keys_interact else _FACTORS
    turned = swept_field([candidate, current]) if current else None
    choices = (field, turned, bucket.field if bucket else None, *values)
    field = next(each for each in choices if each and each in values)
    dial = Dial(candidate, field)
    chosen = round(exact(values[field]) / dial.step)
    specs = {dial.value(notch): dial.at(notch) for notch in (round(max(chosen, 4) * f) for f in factors)}
    today = None
    if current and field == turned:
        was = dial_values(current).get(field, 0)
        if edited(candidate, [set_field(field, was)]) == current:
            today, specs[was] = was, current
    specs[values[field]] = candidate
    strategies = {value: build_strategy(spec) for value, spec in sorted(specs.items()) if spec}
    counts = count_denials(workload, list(strategies.values()))
    samples = tuple(CurvePoint(value, *count) for value, count in zip(strategies, counts, strict=True))
    return Curve(field, samples, values[field], today)
