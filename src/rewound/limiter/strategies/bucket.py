"""`gcra` and `token-bucket`: one bucket that starts full and refills continuously."""

from dataclasses import replace
from fractions import Fraction
from math import ceil, floor, lcm

from rewound.limiter.decision import MAX, MAX_FLOAT
from rewound.limiter.fields import MONOTONE_LIMIT, MONOTONE_PERIOD, exact
from rewound.limiter.model import Bucket, Model, Params, Spec, State, Strategy, Transition, Verdict


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    capacity, rate, unit = params[0], params[1], params[2]
    last = state[2]
    at = now if now > last else last
    level = state[1] + (at - last) * rate
    if level > capacity:
        level = capacity
    need = cost * unit
    allowed = level >= need
    if allowed:
        level -= need
        state[1] = level
        state[2] = at
        retry = 0
    else:
        wait = (need - level) / rate
        retry = ceil(wait) if wait < MAX_FLOAT else MAX
        if at > now:
            retry = min(retry + ceil(at - now), MAX)
    refill = (capacity - level) / rate
    # Added to an epoch instant, a small fraction of a millisecond would be rounded away.
    whole = floor(at)
    reset_at = whole + (ceil(at - whole + refill) if refill < MAX_FLOAT else MAX)
    return allowed, floor(level / unit), reset_at if reset_at < MAX else MAX, retry, 0


def cold_at(params: Params, state: State) -> float:
    return state[2] + (params[0] - state[1]) / params[1]


BUCKET = Transition(step, cold_at, ("bucket",))


def _bucket(spec: Spec, depth: str, per_ms: Fraction, window_ms: float | None) -> Strategy:
    """Counts in units small enough for the capacity and a millisecond's refill to be whole."""
    limit = spec[depth]
    capacity = exact(limit)
    # A rate such as 1.6666666666666667 has no such unit, but the 5/3 that it stands for has.
    nearest = per_ms.limit_denominator(max(1, MAX // capacity.numerator))
    unit = 1
    if abs(nearest - per_ms) <= per_ms / 10**12:
        per_ms, unit = nearest, lcm(nearest.denominator, capacity.denominator)
    params = (float(capacity * unit), float(per_ms * unit), float(unit))
    refill_ms = min(ceil(capacity / per_ms), MAX)
    cold, shape = (params[0], -MAX_FLOAT), Bucket(depth, 1, per_ms)
    return Strategy(spec, BUCKET, params, cold, limit, window_ms or refill_ms, refill_ms, bucket=shape)


GCRA = Model(
    "gcra",
    {
        "limit": MONOTONE_LIMIT,
        "period": MONOTONE_PERIOD,
        "burst": replace(MONOTONE_LIMIT, default=lambda values: values["limit"]),
    },
    lambda spec: _bucket(spec, "burst", exact(spec.limit) / exact(spec.period), spec.period),
)
TOKEN_BUCKET = Model(
    "token-bucket",
    {"capacity": MONOTONE_LIMIT, "refill_per_sec": MONOTONE_LIMIT},
    lambda spec: _bucket(spec, "capacity", exact(spec.refill_per_sec) / 1000, None),
)
