"""throttlekit 1.x, for its traces: the three strategies whose floating point rounds differently from ours.

Every operation keeps throttlekit's order, since a rearranged one gives other last digits.
"""

from dataclasses import replace
from math import ceil, floor

from rewound.limiter.decision import MAX_FLOAT
from rewound.limiter.model import NEVER, Params, Spec, State, Strategy, Transition, Verdict
from rewound.limiter.strategies import bucket, counter, sliding_window
from rewound.limiter.strategies.penalties import is_penalised

EXPIRY = 1
_RING = 2


def up(value: float) -> int:
    return ceil(min(max(value, -MAX_FLOAT), MAX_FLOAT))


def down(value: float) -> int:
    return floor(min(max(value, 0.0), MAX_FLOAT))


def gcra_step(params: Params, state: State, now: float, cost: float) -> Verdict:
    interval, tolerance = params[0], params[1]
    due = max(state[2], now) if state[EXPIRY] > now else now
    next_due = due + interval * cost
    earliest = next_due - tolerance
    if now < earliest:
        return False, down((tolerance - (due - now)) / interval), up(due), up(earliest - now), 0
    state[EXPIRY] = now + max(1, up(next_due - now))
    state[2] = next_due
    return True, down((tolerance - (next_due - now)) / interval), up(next_due), 0, 0


def token_bucket_step(params: Params, state: State, now: float, cost: float) -> Verdict:
    capacity, rate, life = params[0], params[1], params[2]
    level = capacity
    if state[EXPIRY] > now:
        level = min(capacity, state[2] + max(0.0, now - state[3]) * rate)
    if level < cost:
        return False, down(level), up(now + up((capacity - level) / rate)), up((cost - level) / rate), 0
    level -= cost
    state[EXPIRY] = now + life
    state[2] = level
    state[3] = now
    return True, down(level), up(now + up((capacity - level) / rate)), 0, 0


def sliding_window_step(params: Params, state: State, now: float, cost: float) -> Verdict:
    limit, period, width, buckets = params[0], params[1], params[2], int(params[3])
    cell = floor(min(max(now / width, -MAX_FLOAT), MAX_FLOAT))
    warm = state[EXPIRY] > now
    recent = oldest = 0.0
    slot = _RING + 2 * ((cell + 1) % (buckets + 1))
    for index in range(cell - buckets, cell + 1 if warm else cell - buckets):
        if state[slot] == index:
            if index == cell - buckets:
                oldest = state[slot + 1]
            else:
                recent += state[slot + 1]
        slot = slot + 2 if slot < _RING + 2 * buckets else _RING
    weight = min(max((width - max(0.0, now - cell * width)) / width, 0.0), 1.0)
    estimate = recent + oldest * weight
    projected = estimate + cost
    reset_at = up((cell + 1) * width + period)
    if projected > limit:
        excess = projected - limit
        fades_in_time = oldest > 0.0 and excess <= oldest * weight
        wait = excess * width / oldest if fades_in_time else (cell + 1) * width - now
        return False, down(limit - estimate), reset_at, max(1, up(wait)), 0
    if not warm:
        for index in range(buckets + 1):
            state[_RING + 2 * index] = NEVER
    slot = _RING + 2 * (cell % (buckets + 1))
    state[slot + 1] = state[slot + 1] + cost if state[slot] == cell else cost
    state[slot] = cell
    state[EXPIRY] = now + up(period + width)
    return True, down(limit - projected), reset_at, 0, 0


def _expiry(params: Params, state: State) -> float:
    return state[EXPIRY]


GCRA = Transition(gcra_step, _expiry)
TOKEN_BUCKET = Transition(token_bucket_step, _expiry)
SLIDING_WINDOW = Transition(sliding_window_step, _expiry)


def _gcra(spec: Spec) -> Strategy:
    interval = spec.period / spec.limit
    params = (interval, interval * spec.burst)
    return Strategy(spec, GCRA, params, (NEVER, 0.0), spec.burst, spec.period, max(1, up(params[1])))


def _token_bucket(spec: Spec) -> Strategy:
    rate = spec.refill_per_sec / 1000
    life = max(1, up(spec.capacity / rate))
    params = (float(spec.capacity), rate, float(life))
    return Strategy(spec, TOKEN_BUCKET, params, (NEVER, 0.0, 0.0), spec.capacity, life, life)


def _sliding_window(spec: Spec) -> Strategy:
    width = spec.period / spec.buckets
    params = (float(spec.limit), float(spec.period), width, float(spec.buckets))
    cold = (NEVER, *(NEVER, 0.0) * (spec.buckets + 1))
    return Strategy(spec, SLIDING_WINDOW, params, cold, spec.limit, spec.period, up(spec.period + width))


def _quota(spec: Spec) -> Strategy:
    return _sliding_window(spec) if spec.reset_cadence == "rolling" else counter.QUOTA.build(spec)


PREFIX = "throttlekit-"
MODELS = tuple(
    replace(
        ours,
        name=PREFIX + ours.name,
        fields={name: replace(field, monotone=False) for name, field in ours.fields.items()},
        build=build,
    )
    for ours, build in (
        (bucket.GCRA, _gcra),
        (bucket.TOKEN_BUCKET, _token_bucket),
        (sliding_window.SLIDING_WINDOW, _sliding_window),
        (counter.QUOTA, _quota),
    )
)


def in_dialect(spec: Spec) -> Spec:
    """The policy as throttlekit would run it. Candidates that edit the result stay in the dialect."""
    if is_penalised(spec):  # throttlekit has no such policy
        return spec
    is_calendar = spec.strategy == "quota" and spec.reset_cadence != "rolling"
    own = (model for model in MODELS if model.name == PREFIX + spec.strategy and not is_calendar)
    model = next(own, spec.model)
    given, limits = (
        [{k: v for k, v in each[0].items() if k in model.fields}] for each in (spec.given, spec.limits)
    )
    return Spec(model, given, limits, in_dialect)


SCRIPT_SHA1 = {
    GCRA: "4ad0343a413935563757d5ab7dc09b5094cba64a",
    TOKEN_BUCKET: "cbc3bcbeb45c3eb28c7cf6cf0ffff4a47a16f37d",
    SLIDING_WINDOW: "999c732d6cbb1f4564c157c47bd922482da9bd4e",
}
FIXED_WINDOW_SHA1 = "370dc44fa500c3b52cb41ae3772037992158bd72"
