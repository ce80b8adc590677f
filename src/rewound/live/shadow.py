"""A cold copy of a policy that watches production's arrivals."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Lock
from time import time
from typing import TYPE_CHECKING, Literal

from rewound.clock import Clock
from rewound.limiter import Policy, parse_spec
from rewound.redaction import key_hasher
from rewound.refusal import ReplayRefusedError
from rewound.trace import Trace, record_limiter

if TYPE_CHECKING:
    from rewound.whatif.candidates import Change
    from rewound.whatif.scoring import Flips

State = Literal["ok", "truncated", "empty", "refused", "poisoned"]

_LONGEST_KEY = 256
_log = logging.getLogger("rewound.live")


@dataclass(frozen=True)
class WhatIf:
    """`flips` is None unless the state is `ok`, or `truncated`, when it covers the `steps` that were kept."""

    state: State
    steps: int
    dropped: int
    flips: "Flips | None" = None
    refusal: ReplayRefusedError | None = None


class LiveShadow:
    """It never changes a live decision, never raises into a request and never grows past `max_steps`.

    Keys leave it hashed with a fresh salt, or mapped by `redact_key`; pass `redact_key=str` to keep them.
    """

    def __init__(
        self,
        policy: Policy,
        max_steps: int = 50_000,
        *,
        redact_key: Callable[[str], str] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.spec = parse_spec(policy)
        self.max_steps = max_steps
        self._redact_key = redact_key
        self._clock = clock
        self._lock = Lock()
        self.restart()

    def restart(self) -> None:
        """Forgets everything, and begins again from cold."""
        self._shorten = hashed = key_hasher()
        redact_key = (
            None if self._redact_key is str else self._redact_key or (lambda key: key and hashed(key))
        )
        recorder = record_limiter(self.spec, max_steps=self.max_steps, redact_key=redact_key)
        with self._lock:
            self._recorder, self._set_clock, self._check = (
                recorder,
                recorder.clock.set,
                recorder.limiter.check,
            )
            self._room, self._dropped, self._poisoned = self.max_steps, 0, False

    def observe(self, key: str, cost: float = 1, at: float | None = None) -> None:
        """One arrival, at `at` or else now."""
        with self._lock:
            if not self._room:
                self._dropped += 1
                return
            try:
                if at is None:
                    at = time() * 1000.0 // 1.0 if self._clock is None else self._clock.now()
                if type(key) is not str or len(key) > _LONGEST_KEY:
                    key = str(key) if isinstance(key, int) else self._bounded(key)
                self._set_clock(at)
                self._check(key, cost)
                self._room -= 1
            except Exception as error:
                # With an arrival missing, every later answer could be wrong.
                self._room, self._dropped, self._poisoned = 0, 1, True
                _log.error(
                    "the shadow of %s stopped after a %s; restart() it", self.spec, type(error).__name__
                )

    def _bounded(self, key: str) -> str:
        return key if len(key) <= _LONGEST_KEY else key[:_LONGEST_KEY] + self._shorten(key)

    @property
    def state(self) -> State:
        if self._poisoned:
            return "poisoned"
        return "truncated" if self._dropped else "empty" if self._room == self.max_steps else "ok"

    def trace(self) -> Trace:
        """What it has seen. If it missed anything, the trace is marked as truncated."""
        return self._snapshot()[0]

    def _snapshot(self) -> tuple[Trace, bool]:
        with self._lock:
            recorder, dropped, poisoned = self._recorder, self._dropped, self._poisoned
        # Outside the lock, so that no request waits for the copy.
        return replace(recorder.trace(), truncated=dropped > 0, dropped=dropped), poisoned

    def what_if(self, candidate: "Change") -> WhatIf:
        """`candidate` is a policy, an edit or a Candidate. The first call loads the engine."""
        from rewound.whatif import replay
        from rewound.whatif.scoring import Flips

        trace, poisoned = self._snapshot()
        size = len(trace.steps), trace.dropped
        if poisoned or not trace.steps:
            return WhatIf("poisoned" if poisoned else "empty", *size)
        try:
            found = replay(trace.kept_prefix(), candidate).divergence
        except ReplayRefusedError as refusal:
            return WhatIf("refused", *size, refusal=refusal)
        return WhatIf(
            "truncated" if trace.dropped else "ok", *size, Flips(found.newly_denied, found.newly_allowed)
        )
