"""`sliding-window-log`: at most `limit` in any period, exactly."""

from math import ceil, floor

from rewound.limiter.decision import MAX, MAX_FLOAT
from rewound.limiter.fields import MONOTONE_LIMIT, MONOTONE_PERIOD
from rewound.limiter.model import FULL, Model, Params, Spec, State, Strategy, Transition, Verdict
from rewound.limiter.strategies.ledger import COLD, END, HEAD, LAST, charge, seek


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    limit, period = params[0], params[1]
    at = now if now > state[LAST] else state[LAST]
    head, end = int(state[HEAD]), int(state[END])
    edge = at - period
    if head < end and state[head] <= edge:
        head = seek(state, head, end, edge)
        if head < end and state[head] == edge:
            head += 2
    total = state[end - 1]
    room = limit - (total - state[head - 1])
    reset = (state[head] if head < end else at) + period
    reset_at = ceil(reset) if reset < MAX_FLOAT else MAX
    units = cost if cost == 1.0 else float(ceil(cost))
    if units <= room:
        if not charge(state, head, end, at, units):
            return FULL
        state[LAST] = at
        return True, floor(room - units), reset_at, 0, 0
    if units <= limit:
        enough = total + units - limit
        if state[head + 1] < enough:
            head = min(seek(state, head + 1, end, enough), end - 1) - 1
        at = state[head]
    wait = at - now + period
    return False, floor(room) if room > 0.0 else 0, reset_at, ceil(wait) if wait < MAX_FLOAT else MAX, 0


SLIDING_LOG = Transition(step, lambda params, state: state[LAST] + params[1], ("ledger", "sliding_log"))


def _build(spec: Spec) -> Strategy:
    params = (float(floor(spec.limit)), float(ceil(spec.period)))
    return Strategy(spec, SLIDING_LOG, params, COLD, spec.limit, spec.period, spec.period)


SLIDING_WINDOW_LOG = Model("sliding-window-log", {"limit": MONOTONE_LIMIT, "period": MONOTONE_PERIOD}, _build)
