"""How the `limits` library decides: a hit on each limit in turn, then the window's statistics.

Each window gives `(allowed, used, reset_at)`. The library counts in seconds, as doubles. Where that rounds
differently from whole milliseconds, its order of operations is kept.
"""

from math import ceil, floor, inf

from rewound.limiter.decision import MAX_FLOAT
from rewound.limiter.dialects.history import FIRST, HEAD, LATEST, NEEDED, SLOTS, expire, remember
from rewound.limiter.model import FULL, Params, State, Transition, Verdict

# Params: these five, then the amount and the period of each limit, in the order in which they are hit.
WINDOW, ON_REDIS, COUNT, REPORTED, LIFE, LIMITS = range(6)
FIXED, MOVING, SLIDING = range(3)
# A counter's slots. Its mark is the window's end, or its number for a sliding window in memory.
CURRENT, MARK, PREVIOUS = range(SLOTS)

Hit = tuple[bool, float, float]


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    if state[NEEDED] > state[0]:
        return FULL
    window, on_redis, count = params[WINDOW], params[ON_REDIS] > 0.0, int(params[COUNT])
    at = state[LATEST] = max(now, state[LATEST])
    amount = cost if cost == 1.0 else float(ceil(cost))
    remaining, reset_at, reported = inf, at, int(params[REPORTED])
    for index in range(count):
        limit, period = params[LIMITS + 2 * index], params[LIMITS + 2 * index + 1]
        slot = FIRST + SLOTS * index
        if window == FIXED:
            allowed, used, reset = fixed(state, slot, limit, period, at, amount, on_redis)
        elif window == MOVING:
            allowed, used, reset = moving(state, index, count, limit, period, at, amount, on_redis)
        elif on_redis:
            allowed, used, reset = sliding_on_redis(state, slot, limit, period, at, amount)
        else:
            allowed, used, reset = sliding_in_memory(state, slot, limit, period, at, amount)
        if not allowed:
            retry = min(max(reset - now, 1.0), MAX_FLOAT)
            return False, int(max(limit - used, 0.0)), ceil(min(reset, MAX_FLOAT)), ceil(retry), 0
        # A hit reports the limit that the headers describe; a mere look, the tightest.
        if index == reported if amount > 0.0 else limit - used < remaining:
            remaining, reset_at = limit - used, reset
    return True, int(max(remaining, 0.0)), ceil(min(reset_at, MAX_FLOAT)), 0, 0


def fixed(
    state: State, slot: int, limit: float, period: float, now: float, amount: float, on_redis: bool
) -> Hit:
    """Opens at the key's first hit and counts denied hits too. On Redis it includes its last instant."""
    used, end = state[slot + CURRENT] + amount, state[slot + MARK]
    if now > end or (now == end and not on_redis):
        used, end = amount, now + period
    state[slot + CURRENT] = used
    state[slot + MARK] = end
    if on_redis:  # whose TTL command rounds to the nearest second
        end = now + (int(end - now) + 500) // 1000 * 1000
    return used <= limit, used, end


def moving(
    state: State, index: int, count: int, limit: float, period: float, now: float, amount: float, redis: bool
) -> Hit:
    """A hit exactly one period old still counts, though the statistics of memory storage leave it out."""
    edge = now - period
    used = expire(state, index, count, edge)
    allowed = used + amount <= limit
    if allowed and amount > 0.0:
        remember(state, index, count, now, amount)
        used += amount
    if used == 0.0:
        return allowed, used, now + period
    oldest = int(state[FIRST + SLOTS * index + HEAD])
    if not redis and state[oldest] == edge:
        used -= state[oldest + 1]
        if used > 0.0:
            oldest += 2 * count
    return allowed, used, state[oldest] + period


def sliding_in_memory(state: State, slot: int, limit: float, period: float, now: float, amount: float) -> Hit:
    """Windows are aligned to the epoch."""
    instant, seconds = now / 1000.0, period / 1000.0
    windows = instant / seconds
    number = floor(windows)
    current, previous = state[slot + CURRENT], state[slot + PREVIOUS]
    if number != state[slot + MARK]:
        current, previous = 0.0, current if number == state[slot + MARK] + 1.0 else 0.0
        state[slot + MARK] = number
        state[slot + PREVIOUS] = previous
    previous_left = weight = 0.0
    if previous > 0.0:
        earlier = (instant - seconds) / seconds
        previous_left = (1.0 - (earlier - floor(earlier))) * seconds
        weight = previous * previous_left / seconds
    # The library checks again after counting the hit, and that sum can round the other way.
    allowed = weight + current < limit + 1.0 - amount and weight + (current + amount) < limit + 1.0
    if allowed:
        current += amount
    state[slot + CURRENT] = current
    current_left = (1.0 - (windows - number)) * seconds + seconds
    wait = sliding_reset(seconds, previous, previous_left, current, current_left)
    return allowed, float(floor(weight + current)), now + wait


def sliding_on_redis(state: State, slot: int, limit: float, period: float, now: float, amount: float) -> Hit:
    """Windows start at the key's first admitted hit. The mark is when the current counter expires."""
    current, previous, left = state[slot + CURRENT], state[slot + PREVIOUS], state[slot + MARK] - now
    if left < 0.0:
        current, previous, left = 0.0, 0.0, 2.0 * period
        if amount > limit:
            return False, 0.0, now
    elif left == 0.0:
        previous = 0.0
    elif left < period:
        current, previous, left = 0.0, current, left + period
    previous_left = left - period
    allowed = floor(previous * previous_left / period) + current + amount <= limit
    if allowed:
        current += amount
    state[slot + CURRENT] = current
    state[slot + MARK] = now + left
    state[slot + PREVIOUS] = previous
    seconds, previous_left = period / 1000.0, previous_left / 1000.0
    wait = sliding_reset(seconds, previous, previous_left, current, left / 1000.0)
    return allowed, float(floor(previous * previous_left / seconds + current)), now + wait


def sliding_reset(
    seconds: float, previous: float, previous_left: float, current: float, current_left: float
) -> float:
    """Milliseconds until the count next falls, as the library estimates it."""
    wait = 0.0
    if current > 0.0 and seconds < current_left < 2.0 * seconds:
        wait = current_left - seconds
    if previous > 0.0:
        fades = remainder(previous_left, seconds / previous)
        wait = min(wait, fades) if current > 0.0 else fades
    return wait * 1000.0 - 0.001  # a double of epoch seconds is only this precise


def remainder(value: float, divisor: float) -> float:
    """`value % divisor`, which compiles to a slow library call. Each half of the divisor multiplies exactly."""
    times = floor(value / divisor)
    spread = divisor * 134_217_729.0
    high = spread - (spread - divisor)
    rest = (value - times * high) - times * (divisor - high)
    return rest + divisor if rest < 0.0 else rest


WINDOWS = Transition(step, lambda params, state: state[LATEST] + params[LIFE])
