"""nginx's `limit_conn`: at most so many requests of a key in progress. A request's cost is how long it takes.

Only an nginx.conf can ask for it, so it is not in the catalog.
"""

from math import floor, inf

from rewound.limiter.fields import Field, whole
from rewound.limiter.model import ASK, FULL, Model, Params, State, Strategy, Transition, Verdict

# The state: how many requests may be in progress, the earliest of their ends, and then those ends.
COUNT, EARLIEST, ENDS = 1, 2, 3


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    count = int(state[COUNT])
    if state[EARLIEST] <= now:
        kept, earliest = 0, inf
        for index in range(count):
            end = state[ENDS + index]
            if end > now:
                state[ENDS + kept] = end
                kept, earliest = kept + 1, min(earliest, end)
        count = kept
        state[COUNT] = count
        state[EARLIEST] = earliest
    if count >= params[0]:
        return False, 0, int(state[EARLIEST]), int(state[EARLIEST] - now), 0
    if cost != ASK:
        if ENDS + count >= state[0]:
            return FULL
        state[ENDS + count] = now + floor(cost)
        state[COUNT] = count + 1
        state[EARLIEST] = min(state[EARLIEST], now + floor(cost))
    return True, int(params[0]) - count - 1, int(now), 0, 0


_LIMIT_CONN = Transition(step, lambda params, state: max(state[ENDS:]), asks=True)
_NOTE = (
    "limit_conn holds each request for its logged duration. One that was rejected when it was logged took no time, "
    "and would take some once admitted."
)
NGINX_CONN = Model(
    "nginx-conn",
    {"limit": Field(whole(1, 65_535), loosens=1)},
    lambda spec: Strategy(
        spec, _LIMIT_CONN, (float(spec.limit),), (0.0, inf, 0.0), spec.limit, None, 0, False, notes=(_NOTE,)
    ),
)
