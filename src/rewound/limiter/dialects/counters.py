"""The fixed windows of express-rate-limit, Rack::Attack and django-ratelimit, which differ in where one starts.

Each limit in turn counts the request, and denies it if the count is then too high. A denial stops the rest.
"""

from collections.abc import Callable, Iterable
from math import floor, inf
from typing import Any

from rewound.limiter.decision import MAX, MAX_FLOAT
from rewound.limiter.fields import Field, duration, whole, write_duration
from rewound.limiter.model import KEY, Params, Spec, State, Strategy, Transition, Verdict

# Params: these three, then the amount and the period of each limit.
START, COUNT, LIFE, LIMITS = range(4)
AT_FIRST_HIT, ON_THE_CLOCK, BY_KEY = range(3)
# State: the key's seed, its latest instant, then the count and the end of each window.
LATEST, WINDOWS = 2, 3

AMOUNT = Field(whole(0, 10**15), loosens=1, monotone=True)


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    now = float(floor(now))
    at = state[LATEST] = max(now, state[LATEST])
    remaining, reset_at = inf, at
    for index in range(int(params[COUNT])):
        limit, period, slot = params[LIMITS + 2 * index], params[LIMITS + 2 * index + 1], WINDOWS + 2 * index
        if at >= state[slot + 1]:
            state[slot] = 0.0
            state[slot + 1] = window_end(params[START], period, state[KEY], at)
        if cost > 0.0:
            state[slot] += 1.0
        left, end = limit - state[slot], state[slot + 1]
        if left < 0.0:
            return False, 0, int(min(end, MAX_FLOAT)), int(min(max(end - now, 1.0), MAX_FLOAT)), 0
        if left < remaining:
            remaining, reset_at = left, end
    return True, int(remaining), int(min(reset_at, MAX_FLOAT)), 0, 0


def window_end(start: float, period: float, seed: float, now: float) -> float:
    if start == AT_FIRST_HIT:
        return now + period
    # The seed picks the second of the period that is a window's last.
    edge = (int(seed) % int(period / 1000.0) + 1) * 1000.0 if start == BY_KEY else 0.0
    return edge + (floor((now - edge) / period) + 1.0) * period


COUNTERS = Transition(step, lambda params, state: state[LATEST] + params[LIFE])


def period_of(unit: int, longest: int = MAX // 4) -> Callable[[Any], int]:
    """Reads a period that is a whole number of `unit` milliseconds."""

    def read(value: Any) -> int:
        period = duration(value)
        if period % unit or period > longest:
            units = "seconds" if unit == 1000 else "milliseconds"
            raise ValueError(f"whole {units}, up to {write_duration(longest - longest % 86_400_000)}")
        return int(period)

    return read


def build(spec: Spec, start: int, notes: Iterable[str]) -> Strategy:
    pairs = [(limit["limit"], limit["period"]) for limit in spec.limits]
    periods = [period for _, period in pairs]
    if periods != sorted(periods):
        order = "The limits are hit as written, so requests that the shorter one denies still use up the longer one."
        notes = (*notes, order)
    limit, period = min(pairs)
    return Strategy(
        spec,
        COUNTERS,
        tuple(map(float, (start, len(pairs), max(periods), *(value for pair in pairs for value in pair)))),
        (0.0, -MAX_FLOAT, *(0.0, -MAX_FLOAT) * len(pairs)),
        limit=limit,
        window_ms=period,
        ttl_ms=max(periods),
        ignores_cost=True,
        notes=tuple(notes),
    )
