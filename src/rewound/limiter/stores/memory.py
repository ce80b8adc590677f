"""State in this process."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from math import ceil, inf
from threading import Lock
from time import time
from typing import cast

from rewound.clock import Clock, ManualClock, SystemClock
from rewound.limiter.decision import MAX, Decision, valid_cost, valid_instant, valid_key
from rewound.limiter.model import KEY, NEVER, Params, State, Step, Strategy, Verdict, grow
from rewound.limiter.stores import GRACE_MS, Keys, Stamp
from rewound.limiter.stores.journal import Journal, pack_row

_SWEEP_MS = 1000
_LOOKS_PER_NEW_KEY = 3


class MemoryStore:
    """Thread-safe. Frees a key once it has been cold for a minute, unless `forget` is false."""

    def __init__(
        self, *, forget: bool = True, journal: Journal | None = None, seed_name: Callable[[str], str] = str
    ) -> None:
        self._seed_name = seed_name  # a recorder seeds a key by its stored name, as a replay will
        self._journal = journal
        self._forget = forget
        self._tables: dict[str, Table | SharedTable] = {}

    def open(self, strategy: Strategy, namespace: str, clock: Clock | None) -> Keys:
        if seed := strategy.seed:
            strategy = replace(strategy, seed=lambda key: seed(self._seed_name(key)))
        table = SharedTable(strategy) if strategy.keys_interact else Table(strategy, self._forget)
        return MemoryKeys(self._tables.setdefault(namespace, table), clock, self._journal)

    def __len__(self) -> int:
        """How many keys are held."""
        return sum(map(len, self._tables.values()))


class Table:
    """One policy's states, and a calendar of when each key is next worth looking at."""

    def __init__(self, strategy: Strategy, forget: bool) -> None:
        self.strategy = strategy
        self.lock = Lock()
        self.states: dict[str, State] = {}
        self.find: Callable[[str], State | None] = self.states.get
        self.next_sweep = -inf if forget else inf
        self._forget = forget
        self._cold = strategy.new_state()
        self._new_keys: list[str] = []
        self._calendar: dict[float, list[str]] = {}
        self._dates: list[float] = []

    def __len__(self) -> int:
        return len(self.states)

    def add(self, key: str) -> State:
        state = self.states[key] = self._fresh(valid_key(key))
        if self._forget:
            self._new_keys.append(key)
        return state

    def draft(self, key: str) -> "Draft":
        return Draft(self.states.get(key) or self._fresh(key))

    def reset(self, key: str) -> None:
        if key in self.states:
            self.states[key] = self._fresh(key)

    def _fresh(self, key: str) -> State:
        state = self._cold.copy()
        if self.strategy.seed:
            state[KEY] = float(self.strategy.seed(key))
        return state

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


class SharedTable:
    """The one state of a policy whose keys interact. The policy itself decides when a key is forgotten."""

    next_sweep = inf

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy
        self.lock = Lock()
        self._state = strategy.new_state()
        self._numbers: dict[str, float] = {}
        self._taken: deque[tuple[str, float]] = deque()
        self._free: list[float] = []

    def __len__(self) -> int:
        return len(self._numbers)

    def find(self, key: str) -> State | None:
        if (number := self._numbers.get(key)) is None:
            return None
        self._state[KEY] = number
        return self._state

    def add(self, key: str) -> State:
        valid_key(key)
        self.sweep(NEVER)
        number = self._free.pop() if self._free else float(len(self._taken))
        self._taken.append((key, number))
        self._numbers[key] = self._state[KEY] = number
        return self._state

    def draft(self, key: str) -> "Draft":
        draft = Draft(self._state)
        draft[KEY] = self._numbers.get(key, len(self._taken) + len(self._free))
        return draft

    def reset(self, key: str) -> None:
        """The key's number stays taken until the policy forgets it, as it would any idle key."""
        self._numbers.pop(key, None)

    def sweep(self, now: float) -> None:
        """Looks at a few numbers in rotation: more than are added, so that forgotten ones cannot pile up."""
        cold_at, params = self.strategy.transition.cold_at, self.strategy.params
        for _ in range(min(_LOOKS_PER_NEW_KEY, len(self._taken))):
            key, number = self._taken[0]
            self._state[KEY] = number
            if cold_at(params, self._state) > now:
                self._taken.rotate(-1)
                continue
            self._free.append(self._taken.popleft()[1])
            if self._numbers.get(key) == number:
                del self._numbers[key]


class Draft(dict[int, float]):
    """A state that a step may change to no effect. It has endless room, and costs no more for a large state."""

    def __init__(self, state: State) -> None:
        self._state = state
        self[0] = inf

    def __missing__(self, slot: int) -> float:
        return self._state[slot] if slot < len(self._state) else 0.0


class MemoryKeys:
    def __init__(self, table: Table | SharedTable, clock: Clock | None, journal: Journal | None) -> None:
        self._table = table
        self._clock = clock or SystemClock()
        self.check = _checker(table, table.strategy.transition.step, table.find, clock, journal)
        if table.strategy.skips_empty_key:
            check, skip = self.check, _checker(table, _skip, lambda key: [0.0], clock, journal)

            def check_unless_empty(key: str, cost: float = 1) -> Decision:
                return check(key, cost) if key != "" else skip(key, cost)

            self.check = check_unless_empty

    def check_many(self, keys: Sequence[str], cost: float) -> list[Decision]:
        check = self.check
        return [check(key, cost) for key in keys]

    async def acheck_many(self, keys: Sequence[str], cost: float) -> list[Decision]:
        return self.check_many(keys, cost)

    def try_out(self, key: str, costs: Sequence[float]) -> list[Decision]:
        strategy, now = self._table.strategy, valid_instant(self._clock.now())
        step = _skip if key == "" and strategy.skips_empty_key else strategy.transition.step
        params, draft = strategy.params, self._table.draft
        with self._table.lock:
            verdicts = [step(params, cast(State, draft(key)), now, cost) for cost in costs]
        return [Decision(verdict[0], strategy.limit, *verdict[1:]) for verdict in verdicts]

    def reset(self, key: str) -> None:
        with self._table.lock:
            self._table.reset(key)

    def stamping(self, stamp: Stamp) -> Keys:
        stamp(now := self._clock.now())
        return MemoryKeys(self._table, ManualClock(now), None)


def _skip(params: Params, state: State, now: float, cost: float) -> Verdict:
    return True, 0, ceil(now), 0, 0


def _checker(
    table: Table | SharedTable,
    step: Step,
    find: Callable[[str], State | None],
    clock: Clock | None,
    journal: Journal | None,
) -> Callable[[str, float], Decision]:
    """The whole check as one flat closure: each further call or attribute would cost a tenth of it."""
    params, limit = table.strategy.params, table.strategy.limit
    acquire, release = table.lock.acquire, table.lock.release
    read_clock = None if clock is None else clock.now

    def check(key: str, cost: float = 1) -> Decision:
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
            if journal is not None:
                if journal.room > 0:
                    journal.rows += pack_row(
                        journal.ids[key], allowed, cost, now, remaining, reset_at, retry, delay
                    )
                journal.room -= 1
        finally:
            release()
        return Decision(allowed, limit, remaining, reset_at, retry, delay)

    return check
