"""How nginx's `limit_req` decides: whole milliseconds, and amounts in thousandths of a request.

Each limit keeps a node for a key: its backlog, and when it was last charged. Where the idle sweep can matter,
all keys' nodes lie in one state, and those of a limit are linked in a ring, in the order of their last lookup.
"""

from math import ceil, floor, inf

from rewound.limiter.decision import MAX_FLOAT
from rewound.limiter.model import ASK, FULL, KEY, NEVER, Params, State, Transition, Verdict

REQUEST = 1000.0
MINUTE = 60_000.0

# Params: these two, then three for each limit.
COUNT, SWEEPS, LIMITS = range(3)
RATE, BURST, UNDELAYED = range(3)
# A node. Only zones hold the links, which are places in the state; a node that is not in its zone has none.
BACKLOG, CHARGED_AT, OLDER, NEWER = range(4)
_RINGS = 2  # where the nodes that close the rings lie, before those of key 0
_LONG_AGO = -4 * MAX_FLOAT


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    count, sweeps = int(params[COUNT]), params[SWEEPS] > 0.0
    first, size = 1, 2
    if sweeps:
        first, size = _RINGS + (int(state[KEY]) + 1) * count * 4, 4
        if first + count * size > state[0]:
            return FULL
    now = float(floor(now))
    request = REQUEST if cost > 0.0 else 0.0
    passes_at = drained_at = now
    rejected = False
    for index in range(count):
        node, limit = first + index * size, LIMITS + 3 * index
        rate, burst = params[limit + RATE], params[limit + BURST]
        if sweeps and not rejected:
            look_up(state, _RINGS + index * 4, node, rate, now)
        elif sweeps and state[node + OLDER] == 0.0:
            continue
        owed, since = state[node + BACKLOG] + REQUEST, state[node + CHARGED_AT]
        if rate * elapsed(since, now) < (owed - burst) * 1000.0:
            rejected = True
            passes_at = max(passes_at, since + time_to_drain(owed - burst, rate))
        if rejected or index + 1 < count:
            drained_at = max(drained_at, since + time_to_drain(owed, rate))
    if rejected:
        return False, 0, int(min(drained_at, MAX_FLOAT)), int(min(passes_at - now, MAX_FLOAT)), 0
    if cost == ASK:
        return True, 0, 0, 0, 0
    room, delay, drained_at = inf, 0.0, now
    for index in range(count):
        node, limit = first + index * size, LIMITS + 3 * index
        rate, undelayed = params[limit + RATE], params[limit + UNDELAYED]
        since = state[node + CHARGED_AT]
        passed = elapsed(since, now)
        # An idle key has one request to its credit, hence burst + 1 at once.
        excess = max(state[node + BACKLOG] - int(min(rate * passed / 1000.0, MAX_FLOAT)), -REQUEST) + request
        since = now if passed > 0.0 else since
        state[node + BACKLOG] = excess
        state[node + CHARGED_AT] = since
        delay = max(delay, (excess - undelayed) * 1000.0 / rate)
        room = min(room, params[limit + BURST] - excess)
        drained_at = max(drained_at, since + time_to_drain(excess + REQUEST, rate))
    return True, int(room / REQUEST), int(min(drained_at, MAX_FLOAT)), 0, int(delay)


def elapsed(since: float, now: float) -> float:
    """A clock that went back stood still, unless it went back by over a minute."""
    return 1.0 if now - since < -MINUTE else max(now - since, 0.0)


def time_to_drain(amount: float, rate: float) -> int:
    return ceil(amount * 1000.0 / rate)


def look_up(state: State, ring: int, node: int, rate: float, now: float) -> None:
    """Makes the node the newest of its zone. A key that is not there yet sweeps up to two idle ones out."""
    if state[node + OLDER] > 0.0:
        unlink(state, node)
    else:
        for _ in range(2):
            stalest = int(state[ring + NEWER])
            idle = abs(now - state[stalest + CHARGED_AT])
            # The credit is left out here, so a swept key can be forgiven up to one request.
            if stalest == ring or idle < MINUTE or state[stalest + BACKLOG] * 1000.0 > rate * idle:
                break
            unlink(state, stalest)
            state[stalest + OLDER] = 0.0
        state[node + BACKLOG] = 0.0
        state[node + CHARGED_AT] = _LONG_AGO
    newest = state[ring + OLDER]
    state[node + OLDER] = newest
    state[node + NEWER] = ring
    state[int(newest) + NEWER] = node
    state[ring + OLDER] = node


def unlink(state: State, node: int) -> None:
    older, newer = state[node + OLDER], state[node + NEWER]
    state[int(older) + NEWER] = newer
    state[int(newer) + OLDER] = older


def cold_at(params: Params, state: State) -> float:
    count = int(params[COUNT])
    if params[SWEEPS]:
        first = _RINGS + (int(state[KEY]) + 1) * count * 4
        return inf if any(state[first + OLDER : first + count * 4 : 4]) else NEVER
    limits = zip(state[1::2], state[2::2], params[LIMITS::3], strict=True)
    return max(since + time_to_drain(excess + REQUEST, rate) for excess, since, rate in limits)


def cold(count: int, sweeps: bool) -> Params:
    if not sweeps:
        return (0.0, _LONG_AGO) * count
    rings = (float(_RINGS + index * 4) for index in range(count))
    return (0.0, *(value for ring in rings for value in (0.0, 0.0, ring, ring)))


LIMIT_REQ = Transition(step, cold_at, asks=True)
