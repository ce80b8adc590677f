"""State in this process."""

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from math import inf
from threading import Lock
from time import time

from rewound.clock import Clock, SystemClock
from rewound.limiter.decision import MAX, Decision, valid_cost, valid_instant, valid_key
from rewound.limiter.model import State, Strategy, grow
from rewound.limiter.stores import GRACE_MS, Keys

_SWEEP_MS = 1000


class MemoryStore:
    """Thread-safe. Frees a key once it has been cold for a minute, unless `forget` is false."""

    def __init__(self, *, forget: bool = True) -> None:
        self._forget = forget
        self._tables: dict[str, Table] = {}

    def open(self, strategy: Strategy, namespace: str, clock: Clock | None) -> Keys:
        return MemoryKeys(self._tables.setdefault(namespace, Table(strategy, self._forget)), clock)

    def __len__(self) -> int:
        """How many keys are held."""
        return sum(len(table.states) for table in self._tables.values())


class Table:
    """One policy's states, and a calendar of when each key is next worth looking at."""

    def __init__(self, strategy: Strategy, forget: bool) -> None:
        self.strategy = strategy
        self.lock = Lock()
        self.states: dict[str, State] = {}
        self.next_sweep = -inf if forget else inf
        self._forget = forget
        self._cold = strategy.new_state()
        self._new_keys: list[str] = []
        self._calendar: dict[float, list[str]] = {}
        self._dates: list[float] = []

    def add(self, key: str) -> State:
        state = self.states[valid_key(key)] = self._cold.copy()
        if self._forget:
            self._new_keys.append(key)
        return state

    def copy(self, key: str) -> State:
        return self.states.get(key, self._cold).copy()

    def reset(self, key: str) -> None:
        if key in self.states:
            self.states[key] = self._cold.copy()

    def sweep(self, now: float) -> None:
        """Looks only at keys that are new or due, so the work follows the traffic and not the table's size."""
        self.next_sweep = now + _SWEEP_MS
        keys, self._new_keys = self._new_keys, []
        while self._dates and self._dates[0] <= now:
            keys += self._calendar.pop(heappop(self._dates))
        cold_at, params, states = self.strategy.transition.cold_at, self.strategy.params, self.states
        for key in keys:
            due = cold_at(params, states[key]) + GRACE_MS
            if due <= now:
                del states[key]
                continue
            date = due + -due % _SWEEP_MS
            if date not in self._calendar:
                self._calendar[date] = []
                heappush(self._dates, date)
            self._calendar[date].append(key)


class MemoryKeys:
    def __init__(self, table: Table, clock: Clock | None) -> None:
        self._table = table
        self._clock = clock or SystemClock()
        self.check = _checker(table, clock)

    def check_many(self, keys: Sequence[str], cost: float) -> list[Decision]:
        check = self.check
        return [check(key, cost) for key in keys]

    async def acheck_many(self, keys: Sequence[str], cost: float) -> list[Decision]:
        return self.check_many(keys, cost)

    def try_out(self, key: str, costs: Sequence[float]) -> list[Decision]:
        strategy, now = self._table.strategy, valid_instant(self._clock.now())
        decisions = []
        for cost in costs:
            with self._table.lock:
                state = self._table.copy(key)
            while (verdict := strategy.transition.step(strategy.params, state, now, cost))[1] < 0:
                grow(state)
            decisions.append(Decision(verdict[0], strategy.limit, *verdict[1:]))
        return decisions

    def reset(self, key: str) -> None:
        with self._table.lock:
            self._table.reset(key)


def _checker(table: Table, clock: Clock | None) -> Callable[[str, float], Decision]:
    """The whole check as one flat closure: each further call or attribute would cost a tenth of it."""
    step, params, limit = table.strategy.transition.step, table.strategy.params, table.strategy.limit
    find, acquire, release = table.states.get, table.lock.acquire, table.lock.release
    read_clock = None if clock is None else clock.now

    def check(key: str, cost: float) -> Decision:
        cost = 1.0 if cost == 1 else valid_cost(cost)
        if read_clock is None:
            now = time() * 1000.0
            now -= now % 1.0
        else:
            now = read_clock()
            now = float(now) if -MAX <= now <= MAX else valid_instant(now)
        acquire()
        try:
            if now >= table.next_sweep:
                table.sweep(now)
            state = find(key) or table.add(key)
            allowed, remaining, reset_at, retry, delay = step(params, state, now, cost)
            while remaining < 0:
                grow(state)
                allowed, remaining, reset_at, retry, delay = step(params, state, now, cost)
        finally:
            release()
        return Decision(allowed, limit, remaining, reset_at, retry, delay)

    return check
