"""A trace, for a person to look at. Showing one proves nothing about it."""

from typing import Any

import msgspec

from rewound.refusal import ReplayRefusedError
from rewound.report import layout
from rewound.report.words import counted, instant, shortened
from rewound.trace import Trace, assert_replayable, assert_replayable_trace


def _obstacle(trace: Trace) -> ReplayRefusedError | None:
    try:
        assert_replayable_trace(trace)
    except ReplayRefusedError as refusal:
        return refusal
    return None


def _denied(trace: Trace) -> int:
    return trace.steps.columns["allowed"].tobytes().count(0)


def trace_text(trace: Trace, most: int) -> str:
    fingerprint, steps = trace.fingerprint, trace.steps
    try:
        policy = str(assert_replayable(fingerprint).spec)
    except ReplayRefusedError:
        policy = shortened(msgspec.json.encode(fingerprint.spec).decode(), 200)
    head = [
        f"Trace, version {trace.version}, recorded by {'throttlekit' if fingerprint.from_throttlekit else 'rewound'}",
        f"  policy: {policy}",
        f"  {counted(len(steps), 'step')} from {counted(len(steps.keys), 'key')}, {_denied(trace):,} denied"
        + "; keys are redacted" * trace.redacted,
    ]
    if refusal := _obstacle(trace):
        head += layout.wrapped(f"It cannot be replayed ({refusal.reason}): {refusal.message}", "  ! ")
    rows = [
        (
            index,
            instant(s.at, exact=True),
            s.key,
            s.cost,
            "allowed" if s.decision.allowed else "denied",
            s.decision.remaining,
            s.decision.retry_after_ms,
        )
        for index, s in enumerate(steps[:most])
    ]
    table = (
        layout.table(("step", "at", "key", "cost", "verdict", "remaining", "retry ms"), rows, "><<><>>")
        if rows
        else []
    )
    return layout.page(
        head, table + [f"  and {len(steps) - most:,} more; raise --rows to see them"] * (len(steps) > most)
    )


def trace_document(trace: Trace, most: int) -> dict[str, Any]:
    refusal = _obstacle(trace)
    return {
        "kind": "trace",
        **{
            name: getattr(trace, name)
            for name in ("version", "redacted", "truncated", "dropped", "fingerprint")
        },
        "count": len(trace.steps),
        "keys": len(trace.steps.keys),
        "denied": _denied(trace),
        "unreplayable": refusal and {"reason": refusal.reason.value, "message": refusal.message},
        "steps": trace.steps[:most],
    }
