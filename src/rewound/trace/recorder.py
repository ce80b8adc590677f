"""Records what a limiter decides."""

from array import array
from collections.abc import Callable, Iterable
from typing import NoReturn

from rewound.clock import ManualClock
from rewound.limiter import Decision, Limiter, MemoryStore, Policy
from rewound.limiter.decision import valid_key
from rewound.limiter.stores.journal import Journal, unpack_rows
from rewound.refusal import Reason, ReplayRefusedError
from rewound.trace.guards import identity_of
from rewound.trace.model import MAX_STEPS, Fingerprint, Steps, Trace


class RecordingLimiter(Limiter):
    def __init__(
        self,
        policy: Policy,
        clock: ManualClock,
        prefix: str | None,
        max_steps: int,
        redact_key: Callable[[str], str] | None,
    ) -> None:
        self.journal = Journal(max_steps, self._store_key)
        self._stored_keys: dict[str, None] = {}
        self._redact_key = redact_key
        store = MemoryStore(forget=False, journal=self.journal, seed_name=self._stored_name)
        super().__init__(policy, store, clock, prefix=prefix)
        self.check = self._check  # type: ignore[method-assign, assignment]

    def on_wall_clock(self) -> Callable[[str, float], Decision]:
        """A check that records the time now, with no clock to set first."""
        return self.store.open(self.strategy, self._namespace, None).check

    def acheck(self, key: str, cost: float = 1) -> NoReturn:
        _unrecordable("an async check has no fixed place in the order of decisions; call check()")

    def acheck_many(self, keys: Iterable[str], cost: float = 1) -> NoReturn:
        _unrecordable("an async check has no fixed place in the order of decisions; call check_many()")

    def reset(self, key: str) -> NoReturn:
        _unrecordable("a reset is no decision, so a replay would not repeat it; start a new recorder")

    def _stored_name(self, key: str) -> str:
        if self._redact_key and (key or not self.strategy.skips_empty_key):
            try:
                key = valid_key(self._redact_key(key))
            except Exception as error:
                # Its message could quote the key.
                raise ValueError(f"redact_key must map every key to text: {type(error).__name__}") from None
        return key.encode("utf-8", "backslashreplace").decode()

    def _store_key(self, key: str) -> None:
        key = self._stored_name(key)
        if key in self._stored_keys:
            raise ReplayRefusedError(
                Reason.KEYREF_COLLISION,
                "two keys would be stored under one name, which would merge their state in a replay; "
                "give redact_key a longer hash",
            )
        self._stored_keys[key] = None

    def snapshot(self) -> tuple[Steps, int]:
        """The steps kept, and how many were dropped."""
        # In this order no lock is needed: rows stop before drops start, and a key is stored before its row.
        dropped = max(0, -self.journal.room)
        columns = unpack_rows(bytes(self.journal.rows))
        if not self.strategy.delays:
            del columns["delay_ms"]
        columns["limit"] = array("d", [self.strategy.limit]) * len(columns["at"])
        return Steps(tuple(self._stored_keys), columns), dropped


def _unrecordable(why: str) -> NoReturn:
    raise RuntimeError(f"a recording limiter cannot do this: {why}")


class TraceRecorder:
    """Made by `record_limiter`."""

    def __init__(
        self, limiter: RecordingLimiter, clock: ManualClock, prefix: str | None, redacted: bool
    ) -> None:
        self.limiter = limiter
        self.clock = clock
        self._prefix = prefix
        self._redacted = redacted

    def trace(self) -> Trace:
        """Everything recorded so far. Recording goes on."""
        strategy = self.limiter.strategy
        fingerprint = Fingerprint(
            engine="rewound",
            spec=strategy.spec.to_mapping(),
            strategy=identity_of(strategy),
            clock="manual",
            axis="rate",
            policy=None,
            lua_sha1=strategy.transition.sha1,
            prefix=self._prefix,
        )
        steps, dropped = self.limiter.snapshot()
        return Trace(fingerprint, steps, self._redacted, dropped > 0, dropped)


def record_limiter(
    policy: Policy,
    clock: ManualClock | None = None,
    prefix: str | None = None,
    max_steps: int = 1_000_000,
    redact_key: Callable[[str], str] | None = None,
) -> TraceRecorder:
    """A cold limiter whose checks are recorded. Past `max_steps` it goes on deciding, and counts what it drops."""
    clock = ManualClock() if clock is None else clock
    if not isinstance(clock, ManualClock):
        message = f"a recorder needs a ManualClock, not a {type(clock).__name__}; set one before each check"
        raise ReplayRefusedError(Reason.NON_MANUAL_CLOCK, message)
    if not isinstance(max_steps, int) or not 1 <= max_steps <= MAX_STEPS:
        raise ValueError(f"max_steps must be a whole number from 1 to {MAX_STEPS:,}, not {max_steps!r}")
    limiter = RecordingLimiter(policy, clock, prefix, max_steps, redact_key)
    return TraceRecorder(limiter, clock, prefix, redact_key is not None)
