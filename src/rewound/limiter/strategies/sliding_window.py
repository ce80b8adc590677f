"""`sliding-window`: the last `buckets` cells in full, and the one before them fading out.

Time is counted in ticks, `cells` to the millisecond, which makes a cell `span` ticks long. Amounts are
multiplied by `unit`, which makes the limit whole.
"""

from math import ceil, floor

from rewound.limiter.decision import MAX, MAX_FLOAT
from rewound.limiter.fields import LIMIT, PERIOD, Field, exact, whole
from rewound.limiter.model import FULL, Model, Params, Spec, State, Strategy, Transition, Verdict
from rewound.limiter.strategies.ledger import COLD, END, HEAD, LAST, charge, seek


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    limit, unit, span, cells, buckets = params[0], params[1], params[2], params[3], params[4]
    at = now if now > state[LAST] else state[LAST]
    spans = floor(at / span)
    start = spans * span
    ticks = (at - start) * cells
    passed = floor(ticks / span) + 1.0
    left = passed * span - ticks
    cell = spans * cells + passed
    reset = start + ceil((passed + buckets) * span / cells)
    reset_at = ceil(reset) if reset < MAX_FLOAT else MAX

    head, end = int(state[HEAD]), int(state[END])
    oldest = cell - buckets
    if head < end and state[head] < oldest:
        head = seek(state, head, end, oldest)
    total = state[end - 1]
    before = state[head - 1]
    fading = 0.0
    if head < end and state[head] == oldest:
        fading = (state[head + 1] - before) * left * unit
        before = state[head + 1]
    room = limit - (total - before) * unit
    need = cost * unit
    if fading <= (room - need) * span:
        if not charge(state, head, end, cell, cost):
            return FULL
        state[LAST] = at
        room = (room - need - fading / span) / unit
        return True, floor(room) if room > 0.0 else 0, reset_at, 0, 0

    ahead = buckets * span
    if need <= limit:
        # The check passes while the first cell whose going makes enough room is fading.
        enough = total + cost - limit / unit
        if state[head + 1] < enough:
            head = min(seek(state, head + 1, end, enough), end - 1) - 1
        spare = (limit - (total - state[head + 1]) * unit - need) * span
        weight = (state[head + 1] - state[head - 1]) * unit
        ahead = left + (state[head] - oldest) * span
        if 0.0 < spare < weight * span:
            ahead -= floor(spare / weight)
    wait = (ceil(ahead / cells) if ahead > 0.0 else 1) + (at - now)
    room = (room - fading / span) / unit
    return False, floor(room) if room > 0.0 else 0, reset_at, ceil(wait) if wait < MAX_FLOAT else MAX, 0


def cold_at(params: Params, state: State) -> float:
    return state[LAST] + (params[4] + 1) * params[2] / params[3]


SLIDING = Transition(step, cold_at, ("ledger", "sliding_window"))


def whole_span(period: float) -> tuple[int, int]:
    """The shortest whole number of milliseconds that is a whole number of periods, and that number."""
    ratio = exact(period).limit_denominator(10**6)
    return ratio.numerator, ratio.denominator


def build(spec: Spec) -> Strategy:
    limit = exact(spec.limit).limit_denominator(10**9)
    span, periods = whole_span(spec.period)
    params = (limit.numerator, limit.denominator, span, periods * spec.buckets, spec.buckets)
    ttl_ms = ceil(spec.period + spec.period / spec.buckets)
    return Strategy(spec, SLIDING, tuple(map(float, params)), COLD, spec.limit, spec.period, ttl_ms)


BUCKETS = Field(whole(1, 1000), 10)
SLIDING_WINDOW = Model("sliding-window", {"limit": LIMIT, "period": PERIOD, "buckets": BUCKETS}, build)
