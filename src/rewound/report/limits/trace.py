"""A trace, for a person to look at. Showing one proves nothing about it."""

from typing import Any

import msgspec

from rewound.refusal import ReplayRefusedError
from rewound.report import layout
from rewound.report.words import counted, instant, refusal_document, shortened
from rewound.trace import Step, Trace, assert_replayable, assert_replayable_trace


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
        + ("; keys are redacted" if trace.redacted else ""),
    ]
    if refusal := _obstacle(trace):
        head += layout.wrapped(f"It cannot be replayed ({refusal.reason}): {refusal.message}", "  ! ")
    rows = [_step_cells(index, step) for index, step in enumerate(steps[:most])]
    header = ("step", "at", "key", "cost", "verdict", "remaining", "retry ms")
    table = layout.table(header, rows, "><<><>>") if rows else []
    if len(steps) > most:
        table.append(f"  and {len(steps) - most:,} more; raise --rows to see them")
    return layout.page(head, table)


def _step_cells(index: int, step: Step) -> list[object]:
    decision, at = step.decision, instant(step.at, exact=True)
    verdict = "allowed" if decision.allowed else "denied"
    return [index, at, step.key, step.cost, verdict, decision.remaining, decision.retry_after_ms]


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
        "unreplayable": refusal and refusal_document(refusal),
        "steps": trace.steps[:most],
    }
