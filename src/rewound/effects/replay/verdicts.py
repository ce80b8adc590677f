"""The frozen result of replaying many recordings."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from rewound.effects.reasons import EffectReason
from rewound.effects.recording import Call, Outcome
from rewound.effects.replay.examine import Examined
from rewound.effects.serve.compare import Difference
from rewound.effects.serve.result import Refusal

_BEHAVIOUR = (EffectReason.ANSWER_MISSING, EffectReason.ANSWERS_EXHAUSTED)


class Verdict(StrEnum):
    MATCHED = "matched"
    DIVERGED = "diverged"
    REFUSED = "refused"
    ABORTED = "aborted"
    FAILED = "failed"
    UNSTABLE = "unstable"


class Replayed(Struct, frozen=True):
    """One recording's verdict. `outcome` is the replay's, where it ran to its end and did not match."""

    file: str
    entry: str
    verdict: Verdict
    reason: str | None = None
    message: str | None = None
    suppression_claim: bool = False
    differences: tuple[Difference, ...] = ()
    unserved: tuple[Call, ...] = ()
    attempts: tuple[str, ...] = ()
    outcome: Outcome | None = None
    calls: int = 0
    ignored: int = 0
    uncompared: int = 0
    accepted: bool = False
    exception: str | None = None  # What the app raised, with its line.
    causes: tuple[str, ...] = ()  # Likely reasons for a difference, each with its remedy.
    unseen: dict[str, int] = {}  # What could not be compared, besides secrets, to how often.


class Startup(Struct, frozen=True):
    """What went wrong while the app was imported and started. Each thing is listed once."""

    attempts: tuple[str, ...] = ()
    refusals: tuple[Refusal, ...] = ()


class BatchResult(Struct, frozen=True):
    guard: str
    recordings: tuple[Replayed, ...]
    startup: Startup = Startup()
    allowed_writes: tuple[str, ...] = ()
    max_unstable: float = 0
    notes: tuple[str, ...] = ()

    @property
    def summary(self) -> dict[str, int]:
        counts = Counter(replayed.verdict for replayed in self.recordings)
        return {"recordings": len(self.recordings)} | {verdict.value: counts[verdict] for verdict in Verdict}

    @property
    def exit_status(self) -> int:
        counts = self.summary
        unjudged = counts["refused"] or counts["aborted"] or counts["failed"]
        unstable = counts["unstable"] > self.max_unstable
        if unjudged or unstable or self.startup.attempts or self.startup.refusals:
            return 2
        return 1 if counts["diverged"] else 0


def judge(file: str, entry: str, examined: Examined) -> Replayed:
    result, comparison = examined.result, examined.comparison
    grave = [refusal for refusal in result.refusals if refusal.reason not in _BEHAVIOUR]
    reason: str | None
    message, ignored, uncompared = None, 0, 0
    if grave:
        decisive = min(grave, key=lambda refusal: refusal is not result.refusal)
        verdict, reason, message = Verdict(decisive.status.value), decisive.reason.value, decisive.message
        differences = tuple(_behaviour(result.refusals))
    elif comparison is None:
        verdict, reason = Verdict.DIVERGED, result.refusals[0].reason.value
        message, differences = result.refusals[0].message, tuple(_behaviour(result.refusals))
    else:
        differences, ignored, uncompared = comparison.differences, comparison.ignored, comparison.uncompared
        verdict = Verdict.DIVERGED if differences else Verdict.MATCHED
        reason = differences[0].kind if differences else None
    return Replayed(
        file,
        entry,
        verdict,
        reason,
        message,
        result.suppression_claim,
        differences,
        result.unserved,
        result.attempts,
        result.ending,
        examined.calls,
        ignored,
        uncompared,
        exception=examined.exception,
        causes=examined.causes,
        unseen=comparison.unseen if comparison else {},
    )


def _behaviour(refusals: tuple[Refusal, ...]) -> Iterator[Difference]:
    """Only the first refused call counts: later ones are the app's way of cleaning up after it."""
    for refusal in refusals[:1]:
        call = refusal.call
        if refusal.reason not in _BEHAVIOUR or call is None:
            return
        kind = "answer-missing" if refusal.reason is EffectReason.ANSWER_MISSING else "answers-exhausted"
        where = {"site": call.site, "code": refusal.code}
        for change in refusal.changes:
            message = f"{call.name} is called with another request"
            yield Difference(kind, change.path, message, change.recorded, change.replayed, **where)  # type: ignore[arg-type]
        if not refusal.changes:
            what = "is a new call" if kind == "answer-missing" else "is called more often than recorded"
            yield Difference(kind, call.name, f"{call.name} {what}", replayed=call.request, **where)  # type: ignore[arg-type]
