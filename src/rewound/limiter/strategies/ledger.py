"""The state of both sliding strategies: (mark, running total) pairs in order of their marks.

Any stretch of admissions is a difference of two totals, so no work grows with the cost, the limit or the
number of buckets. The slot before a pair holds the total before it.
"""

from rewound.limiter.decision import MAX_FLOAT
from rewound.limiter.model import State

LAST, HEAD, BANNED_UNTIL, END, FIRST = 1, 2, 3, 4, 6  # the third slot is left free for a ban
COLD = (-MAX_FLOAT, float(FIRST), 0.0, float(FIRST), 0.0, 0.0, 0.0, 0.0, 0.0)
_SLACK = 32
_HUGE = 2.0**50


def seek(state: State, low: int, end: int, bound: float) -> int:
    """The first of the slots `low`, `low + 2`, ... to hold `bound` or more, or the first from `end` on."""
    high, stride = low, 2
    while high < end and state[high] < bound:  # gallops, since the answer is nearly always close
        low = high + 2
        high += stride
        stride += stride
    while low < high:
        middle = low + (high - low) // 4 * 2
        if middle < end and state[middle] < bound:
            low = middle + 2
        else:
            high = middle
    return low


def charge(state: State, head: int, end: int, mark: float, amount: float) -> bool:
    """Drops the pairs before `head` and adds `amount` at `mark`. False, with no change, if there is no room."""
    if not state[0]:
        return False
    if head == end:
        head = end = FIRST
        state[FIRST - 1] = 0.0
    elif state[end - 2] == mark:
        state[end - 1] += amount
        state[HEAD] = head
        return True
    elif head - FIRST >= end - head + _SLACK or state[head - 1] > _HUGE:
        # When this happens decides how fractional totals round, so it must not depend on the room left.
        base = state[head - 1]
        for index in range(0, end - head, 2):
            state[FIRST + index] = state[head + index]
            state[FIRST + index + 1] = state[head + index + 1] - base
        head, end = FIRST, FIRST + end - head
    elif end + 2 > state[0]:
        return False
    state[end] = mark
    state[end + 1] = state[end - 1] + amount
    state[HEAD] = head
    state[END] = end + 2
    return True
