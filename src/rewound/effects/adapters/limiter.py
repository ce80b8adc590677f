"""Makes a named `Limiter` a port. Each answer also says what `--policy` needs to decide it again."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from functools import wraps
from hashlib import sha256
from itertools import count
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from rewound.clock import ManualClock
from rewound.effects.gateway import Process, Scope, current, unrecorded
from rewound.limiter import Decision, Limiter, MemoryStore
from rewound.limiter.decision import valid_cost, valid_key

PORT = "limiter"
_MAY_BE_A_CARD = re.compile(r"(?:\d[ -]?){13}")


class Stamp(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a use of a limiter stands among all of its uses."""

    policy: str
    stream: str  # one process's uses of one name, while one recorder ran
    sequence: int | None  # from 0 within the stream; None during start-up, which no replay repeats
    state: str | None  # which memory store within the stream; None for a store that processes share
    refs: list[str]  # stand for the keys, which redaction may rename differently in each recording
    at: list[float]
    sampled: bool = False


class Answer(msgspec.Struct, frozen=True):
    decisions: list[Decision]
    stamp: Stamp | None = None


class _Stream:
    def __init__(self) -> None:
        with unrecorded():
            self.id, self.salt = os.urandom(6).hex(), os.urandom(16)
        self.next = count().__next__
        self.lock = Lock()
        self._stores: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._new_store = count().__next__

    def stamp(self, limiter: Limiter, keys: list[str], at: list[float], starting_up: bool) -> Stamp:
        state = None
        if isinstance(limiter.store, MemoryStore):
            state = f"{self._stores.setdefault(limiter.store, self._new_store())}:{limiter.prefix}"
        sampled = any(recorder.sample < 1 for recorder in Process.recorders)
        refs = [key and self._ref(key, state is None) for key in keys]
        at = (at * len(keys))[: len(keys)] if len(at) == 1 else at[: len(keys)]
        return Stamp(
            str(limiter.spec), self.id, None if starting_up else self.next(), state, refs, at, sampled
        )

    def _ref(self, key: str, shared: bool) -> str:
        """Processes that share a store must agree, so they use no salt: except on what could then be guessed."""
        salt = b"" if shared and not _MAY_BE_A_CARD.search(key) else self.salt
        return "k" + sha256(salt + key.encode("utf-8", "surrogatepass")).hexdigest()[:20]


_streams: WeakKeyDictionary[object, dict[str | None, _Stream]] = WeakKeyDictionary()


def _stream(limiter: Limiter) -> _Stream | None:
    for recorder in Process.recorders[:1]:
        streams = _streams.setdefault(recorder, {})
        return streams.get(limiter.name) or streams.setdefault(limiter.name, _Stream())
    return None


def _scope(limiter: Limiter) -> Scope | None:
    if limiter.name is None:
        return None
    scope = current()
    if scope is None and (stream := _stream(limiter)):
        stream.next()  # A use that no recording holds leaves a gap.
    return scope


class _Use:
    """One call of a named limiter within a run."""

    def __init__(
        self, scope: Scope, limiter: Limiter, operation: str, keys: Iterable[str], cost: float
    ) -> None:
        self._scope, self._limiter, self._cost = scope, limiter, valid_cost(cost)
        self.keys = list(map(valid_key, keys))
        self._head = PORT, operation, {"name": limiter.name, "keys": self.keys, "cost": self._cost}
        self._reads = operation == "peek"
        self._at: list[float] = []
        if not scope.replaying:
            self._stream = _stream(limiter) or _Stream()

    def run(self, live: Callable[[Limiter], list[Decision]]) -> list[Decision]:
        if self._scope.replaying:
            return self._serve()
        # In memory, the sequence must be the order of the decisions. Redis orders them by its own clock.
        in_order = self._stream.lock if isinstance(self._limiter.store, MemoryStore) else nullcontext()
        with self._scope.record(*self._head, reads=self._reads) as call, in_order:
            decisions = live(self._limiter.stamping(self._at.append))
            call.answer(self._answer(decisions))
        return decisions

    async def arun(self, live: Callable[[Limiter], Awaitable[list[Decision]]]) -> list[Decision]:
        if self._scope.replaying or isinstance(self._limiter.store, MemoryStore):
            return self.run(lambda limiter: limiter.check_many(self.keys, self._cost))
        with self._scope.record(*self._head) as call:
            decisions = await live(self._limiter.stamping(self._at.append))
            call.answer(self._answer(decisions))
        return decisions

    def _answer(self, decisions: list[Decision]) -> Any:
        stamp = self._stream.stamp(self._limiter, self.keys, self._at, self._scope.run.starting_up)
        return msgspec.to_builtins(Answer(decisions, stamp))

    def _serve(self) -> list[Decision]:
        answer = self._scope.serve(*self._head, reads=self._reads, stub=self._stub)
        return [Decision(**fields) for fields in answer["decisions"]]

    def _stub(self, digest: str) -> Any:
        """What a cold limiter would say."""
        cold = Limiter(self._limiter.spec, clock=ManualClock())
        return msgspec.to_builtins(Answer(cold.check_many(self.keys, self._cost)))


def install() -> None:
    check, check_many, acheck, acheck_many = (
        Limiter.check,
        Limiter.check_many,
        Limiter.acheck,
        Limiter.acheck_many,
    )
    peek, reset = Limiter.peek, Limiter.reset

    def ported_check(self: Limiter, key: str, cost: float = 1) -> Decision:
        if not (scope := _scope(self)):
            return check(self, key, cost)
        return _Use(scope, self, "check", [key], cost).run(lambda live: [check(live, key, cost)])[0]

    def ported_check_many(self: Limiter, keys: Iterable[str], cost: float = 1) -> list[Decision]:
        if isinstance(keys, str) or not (scope := _scope(self)):
            return check_many(self, keys, cost)
        use = _Use(scope, self, "check", keys, cost)
        return use.run(lambda live: check_many(live, use.keys, cost))

    async def ported_acheck(self: Limiter, key: str, cost: float = 1) -> Decision:
        return (
            await acheck(self, key, cost) if self.name is None else (await self.acheck_many([key], cost))[0]
        )

    async def ported_acheck_many(self: Limiter, keys: Iterable[str], cost: float = 1) -> list[Decision]:
        if isinstance(keys, str) or not (scope := _scope(self)):
            return await acheck_many(self, keys, cost)
        use = _Use(scope, self, "check", keys, cost)
        return await use.arun(lambda live: acheck_many(live, use.keys, cost))

    def ported_peek(self: Limiter, key: str) -> Decision:
        if not (scope := _scope(self)):
            return peek(self, key)
        return _Use(scope, self, "peek", [key], 1).run(lambda live: [peek(live, key)])[0]

    def ported_reset(self: Limiter, key: str) -> None:
        def live_reset(live: Limiter) -> list[Decision]:
            reset(live, key)
            return []

        if scope := _scope(self):
            _Use(scope, self, "reset", [key], 1).run(live_reset)
        else:
            reset(self, key)

    ports: list[Callable[..., Any]] = [
        ported_check,
        ported_check_many,
        ported_acheck,
        ported_acheck_many,
        ported_peek,
        ported_reset,
    ]
    for ported in ports:
        name = ported.__name__.removeprefix("ported_")
        setattr(Limiter, name, wraps(getattr(Limiter, name))(ported))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_streams.clear)
