"""The state of a stack of windows, and the history of admitted hits that a moving window keeps in it.

After two slots for the whole key come three for each limit, then rows. A row has one (instant, amount) pair for
each limit, so that all of the histories can grow at the state's end. They advance separately.
"""

from rewound.limiter.decision import MAX_FLOAT
from rewound.limiter.model import Params, State

LATEST = 1  # the key's latest instant; an earlier one is taken as this
NEEDED = 2  # the length of state that the next step may write to
FIRST, SLOTS = 3, 3
USED, HEAD, END = range(SLOTS)
_SLACK_ROWS = 32


def cold(count: int) -> Params:
    rows = FIRST + SLOTS * count
    empty = (value for index in range(count) for value in (0, rows + 2 * index, rows + 2 * index))
    return (-MAX_FLOAT, float(rows + 2 * count), *map(float, empty))


def expire(state: State, index: int, count: int, before: float) -> float:
    """Forgets the hits of limit `index` that came earlier than `before`, and returns how much is left."""
    slot = FIRST + SLOTS * index
    used, head = state[slot + USED], int(state[slot + HEAD])
    while used > 0.0 and state[head] < before:
        used -= state[head + 1]
        head += 2 * count
    state[slot + USED] = used
    state[slot + HEAD] = head
    return used


def remember(state: State, index: int, count: int, now: float, amount: float) -> None:
    slot, row = FIRST + SLOTS * index, 2 * count
    head, end = int(state[slot + HEAD]), int(state[slot + END])
    state[slot + USED] += amount
    if head < end and state[end - row] == now:
        state[end - row + 1] += amount
        return
    forgotten = head - (FIRST + SLOTS * count + 2 * index)
    if forgotten >= end - head + _SLACK_ROWS * row:
        place = head
        while place < end:
            state[place - forgotten] = state[place]
            state[place - forgotten + 1] = state[place + 1]
            place += row
        state[slot + HEAD] = head - forgotten
        end -= forgotten
    state[end] = now
    state[end + 1] = amount
    state[slot + END] = end + row
    if end + row + 2 > state[NEEDED]:
        state[NEEDED] = end + row + 2
