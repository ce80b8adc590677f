"""What a run came to. The status is read from the ledger and the guard, never from an exception."""

from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rewound.effects.codec import decode
from rewound.effects.codec.diff import Change, clip, show
from rewound.effects.queries.findings import Queries
from rewound.effects.reasons import EffectReason
from rewound.effects.recording import Call, Digest, Outcome, Tasks
from rewound.effects.secrets.masking import Masker
from rewound.refusal import ReplayRefusedError


class ShadowStatus(StrEnum):
    COMPLETED = "completed"
    REFUSED = "refused"
    ABORTED = "aborted"
    FAILED = "failed"


_STATUS = {
    EffectReason.WORKER_CRASHED: ShadowStatus.FAILED,
    EffectReason.WORKER_TIMEOUT: ShadowStatus.FAILED,
    EffectReason.OPAQUE_EXTENSION: ShadowStatus.ABORTED,
    EffectReason.RECORDING_INCOMPLETE: ShadowStatus.ABORTED,
    EffectReason.GUARD_UNAVAILABLE: ShadowStatus.ABORTED,
    EffectReason.ENTRY_POINT_MISSING: ShadowStatus.ABORTED,
    EffectReason.APP_UNLOADABLE: ShadowStatus.ABORTED,
}
_GRAVITY = (ShadowStatus.FAILED, ShadowStatus.ABORTED, ShadowStatus.REFUSED)


class Refusal(Struct, frozen=True, omit_defaults=True):
    """`call` and `site` say which call was refused and where; `changes`, how the nearest recorded one differs."""

    reason: EffectReason
    message: str
    call: Call | None = None
    code: str = ""
    changes: tuple[Change, ...] = ()

    @property
    def status(self) -> ShadowStatus:
        return _STATUS.get(self.reason, ShadowStatus.REFUSED)


class ShadowRunResult(Struct, frozen=True, omit_defaults=True):
    guard: str
    ran: bool = False  # The body ran to its end, and the guard was in place throughout.
    refusals: tuple[Refusal, ...] = ()
    attempts: tuple[str, ...] = ()
    calls: tuple[Call, ...] = ()
    unserved: tuple[Call, ...] = ()
    excused: int = 0  # Recorded changes to files that are admitted or scratch here, and so not compared.
    unused_digests: tuple[Digest, ...] = ()  # Hashes, signatures and comparisons that it did not make.
    unseen: dict[str, int] = {}  # What could not be compared of how calls were made, to their number.
    served: tuple[int, ...] = ()  # For each of `calls`, the index of the recorded call that answered it.
    tasks: Tasks = {}
    ending: Outcome | None = None
    redacted_ending: Outcome | None = None  # Set where it differs from `ending`.
    allowed_writes: tuple[str, ...] = ()
    queries: Queries = Queries()  # Only `rewound replay` goes on past a changed one.

    @property
    def status(self) -> ShadowStatus:
        refusal = self.refusal
        return ShadowStatus.COMPLETED if refusal is None else refusal.status

    @property
    def refusal(self) -> Refusal | None:
        """The one that decides the status."""
        return min(
            self.refusals,
            key=lambda r: (_GRAVITY.index(r.status), r.reason is not EffectReason.UNPORTED_EFFECT),
            default=None,
        )

    @property
    def suppression_claim(self) -> bool:
        """True only if the guard held for the whole run and saw no attempt."""
        return self.ran and not self.attempts and self.status is not ShadowStatus.ABORTED

    @property
    def replayable(self) -> bool:
        return self.status is ShadowStatus.COMPLETED and self.suppression_claim

    @property
    def outcome(self) -> Any:
        """What the body returned, or the exception that it raised."""
        if self.ending is None:
            return None
        if self.ending.raised is None:
            return decode(self.ending.returned)
        try:
            return decode(self.ending.raised)
        except ReplayRefusedError:  # Its class was loaded only in the harness's process.
            return RuntimeError(clip(show(self.ending.raised)))

    def with_attempts(self, attempts: list[str]) -> "ShadowRunResult":
        if not attempts:
            return self
        attempts = Masker().mask(attempts)
        refusals = [
            Refusal(
                EffectReason.UNPORTED_EFFECT,
                f"blocked an effect outside every port: {attempt}; put it behind a @port",
            )
            for attempt in attempts
        ]
        return replace(self, attempts=(*self.attempts, *attempts), refusals=(*self.refusals, *refusals))


def stopped(guard: str, reason: EffectReason, message: str) -> ShadowRunResult:
    """The result of a run whose body never ran, or never reached its end."""
    return ShadowRunResult(guard, refusals=(Refusal(reason, message),))
