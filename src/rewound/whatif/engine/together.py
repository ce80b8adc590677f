"""Runs limits that act together: one pass in order of time, over the steps that each would run alone.

All states lie in one arena, and `slots[zone, key]` says where. The pass can be fed a stretch of time at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewound.limiter import Strategy
from rewound.limiter.decision import MAX
from rewound.limiter.model import ASK, KEY
from rewound.whatif.engine import compiler
from rewound.whatif.engine.compiler import pointer
from rewound.whatif.engine.driver import DELAY, REMAINING, RESET, RETRY
from rewound.whatif.engine.groups import Floats, Ints

MODES = ("all-or-nothing", "in-order", "independent")
_ALL_OR_NOTHING, _IN_ORDER, _INDEPENDENT = range(3)
# A row of the table of limits.
_STEP, _PARAMS, _COLD, _COLD_SIZE, _ZONE, _KEYS, _COSTS, _SEEDS, _SHARED, _ASKS = range(10)
_FREE, _LARGEST = range(2)  # the arena's first two cells
_UNLIMITED = -1  # the slot of a key that a zone lets pass
_HEADROOM = 32  # one step cannot take more than this many times the largest state
_SIGNATURE = (
    "int <- steps{} ints2d! floats ints ints int "
    "ints2d! floats! floats keys keys2d! floats2d! int ints! floats2d!"
)


@dataclass(frozen=True)
class Member:
    """A limit, with the numbers of its zone and of the columns that hold its keys and any costs."""

    strategy: Strategy
    zone: int
    keys: int
    costs: int | None
    seeds: int = -1  # the column of keys that holds their seeds, if the strategy has any


class Pass:
    def __init__(self, members: Sequence[Member], mode: str, compiled: bool) -> None:
        self._members, self._mode, self._compiled = members, MODES.index(mode), compiled
        steps = list(dict.fromkeys(member.strategy.transition.step for member in members))
        table, numbers = [], list[float]()
        for member in members:
            strategy, start = member.strategy, len(numbers)
            numbers += (*strategy.params, *strategy.cold)
            cold = start + len(strategy.params), len(strategy.cold)
            columns = member.zone, member.keys, -1 if member.costs is None else member.costs, member.seeds
            table.append(
                (steps.index(strategy.transition.step), start, *cold, *columns, 0, strategy.transition.asks)
            )
        if compiled:
            steps = [compiler.compile_function(step, compiler.STEP) for step in steps]
        self._steps = tuple(steps)
        self._table, self._numbers = np.array(table, np.int64), np.array([*numbers, 0], float)
        self._slots = np.zeros((max(member.zone for member in members) + 1, 0), np.int64)
        self._arena = np.array([2.0, 1.0 + max(len(member.strategy.cold) for member in members)])

    def expect_keys(self, zone: int, count: int, unlimited: Sequence[int]) -> None:
        """Makes room for the zone's keys, which are numbered from 0."""
        if count > (known := self._slots.shape[1]):
            slots = np.zeros((len(self._slots), max(count, 2 * known)), np.int64)
            slots[:, :known] = self._slots
            self._slots = slots
        self._slots[zone, list(unlimited)] = _UNLIMITED
        own = np.flatnonzero(self._table[:, _ZONE] == zone)
        if (strategy := self._members[own[0]].strategy).keys_interact:
            old, size = self._table[own[0], _SHARED], 2 + (count + 1) * len(strategy.cold)
            state = self._arena[old : old + int(self._arena[old])] if old else strategy.new_state()
            if size > len(state):
                size, start = max(size, 2 * len(state)), int(self._arena[_FREE])
                self._reserve(size)
                self._arena[start : start + size] = 0
                self._arena[start : start + len(state)] = state
                self._arena[start], self._arena[_FREE] = size, start + size
                self._table[own, _SHARED] = start

    def _reserve(self, room: int) -> None:
        if (used := int(self._arena[_FREE])) + room > len(self._arena):
            arena = np.empty(4 * used + 2 * room)  # untouched pages cost nothing
            arena[:used] = self._arena[:used]
            self._arena = arena

    def decide(
        self,
        routes: Sequence[Sequence[int]],
        route_of: NDArray[np.uint32],
        at: Floats,
        keys: Any,
        costs: Floats,
    ) -> tuple[Ints, Floats]:
        """For each request, 0 or one more than the member that denied it; and the columns of its decision.

        A route lists the members that a request meets. `keys` and `costs` have a row for each column.
        """
        firsts = np.cumsum([0, *map(len, routes)], dtype=np.int64)
        members = np.array([member for route in routes for member in route], np.int64)
        deniers, columns, row = np.empty(len(at), np.int64), np.empty((4, len(at))), 0
        while row < len(at):
            self._reserve(int(self._arena[_LARGEST]) * _HEADROOM * max(map(len, routes)))
            limits = self._steps, self._table, self._numbers, firsts, members, self._mode
            arguments = (*limits, self._slots, self._arena, at, route_of, keys, costs, row, deniers, columns)
            row = compiler.call(_drive, _SIGNATURE.format(len(self._steps)), arguments, self._compiled)
        return deniers, columns


def load(strategies: Sequence[Strategy]) -> None:
    steps = {strategy.transition.step for strategy in strategies}
    for step in steps:
        compiler.compile_function(step, compiler.STEP)
    if steps:
        compiler.compile_function(_drive, _SIGNATURE.format(len(steps)))


def _drive(
    steps: Any,
    limits: Any,
    numbers: Any,
    firsts: Any,
    members: Any,
    mode: int,
    slots: Any,
    arena: Any,
    at: Any,
    route_of: Any,
    keys: Any,
    costs: Any,
    row: int,
    deniers: Any,
    columns: Any,
) -> int:
    """Decides from `row` on, and returns where it stopped: early, if the arena is nearly full."""
    for index in range(row, len(at)):
        first, now = firsts[route_of[index]], at[index]
        count = firsts[route_of[index] + 1] - first
        if arena[_FREE] + arena[_LARGEST] * _HEADROOM * count > len(arena):
            return index
        # All or nothing: ask each, then charge each. A last limit that a denial leaves unchanged needs no asking.
        asks = 0
        if mode == _ALL_OR_NOTHING and count > 0:
            asks = count - limits[members[first + count - 1], _ASKS]
        denier, least, latest, wait, longest = 0, MAX, ceil(now), 0, 0
        for turn in range(asks + count):
            limit = members[first + (turn if turn < count else turn - count)]
            zone, key = limits[limit, _ZONE], keys[limits[limit, _KEYS], index]
            cost = 1.0 if limits[limit, _COSTS] < 0 else costs[limits[limit, _COSTS], index]
            place = slots[zone, key]
            if place == _UNLIMITED or cost == 0.0:
                continue
            if limits[limit, _SHARED] > 0:
                place = limits[limit, _SHARED]
                arena[place + KEY] = key
            elif place == 0:
                place = slots[zone, key] = _new_state(
                    arena, numbers, limits[limit, _COLD], limits[limit, _COLD_SIZE]
                )
            if limits[limit, _SEEDS] >= 0:
                arena[place + KEY] = keys[limits[limit, _SEEDS], index]
            while True:
                state = place
                if turn < asks and limits[limit, _ASKS] > 0:
                    cost = ASK
                elif turn < asks:
                    state = _copied(arena, place)
                passed, remaining, reset_at, retry, delay = steps[limits[limit, _STEP]](
                    pointer(numbers[limits[limit, _PARAMS] :]), pointer(arena[state:]), now, cost
                )
                if remaining >= 0:
                    break
                place = slots[zone, key] = _doubled(arena, place)
            if not passed:
                denier = denier if denier > 0 else limit + 1
                least, latest, wait = min(least, remaining), max(latest, reset_at), max(wait, retry)
                if mode != _INDEPENDENT:
                    break
            elif turn >= asks:
                least, latest, longest = min(least, remaining), max(latest, reset_at), max(longest, delay)
        deniers[index] = denier
        columns[REMAINING, index] = least
        columns[RETRY, index] = wait
        columns[DELAY, index] = 0 if denier > 0 else longest
        columns[RESET, index] = latest
    return len(at)


def _new_state(arena: Any, numbers: Any, cold: int, size: int) -> int:
    place = int(arena[_FREE])
    arena[place] = size + 1
    for slot in range(size):
        arena[place + 1 + slot] = numbers[cold + slot]
    arena[_FREE] = place + size + 1
    return place


def _copied(arena: Any, place: int) -> int:
    """A copy in the arena's free part, which stays free."""
    copy = int(arena[_FREE])
    for slot in range(int(arena[place])):
        arena[copy + slot] = arena[place + slot]
    return copy


def _doubled(arena: Any, place: int) -> int:
    size, copy = int(arena[place]), _copied(arena, place)
    for slot in range(size, 2 * size):
        arena[copy + slot] = 0.0
    arena[copy] = 2 * size
    arena[_FREE] = copy + 2 * size
    arena[_LARGEST] = max(arena[_LARGEST], 2.0 * size)
    return copy
