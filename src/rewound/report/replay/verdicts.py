"""A replay's result, as text and as JSON. Recordings that differ in the same way are shown once."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rewound.effects.codec.diff import Change, clip, show
from rewound.effects.record.sampling import route_of
from rewound.effects.replay.verdicts import BatchResult, Replayed, Startup, Verdict
from rewound.effects.serve.compare import Difference
from rewound.report.escape import printable

_GROUPS_SHOWN = 30
_DIFFERENCES_SHOWN = 12
_SIGNS = {Verdict.MATCHED: "=", Verdict.DIVERGED: "~", Verdict.UNSTABLE: "?"}


def replay_document(result: BatchResult) -> dict[str, Any]:
    return {
        "guard": result.guard,
        "summary": result.summary,
        "recordings": list(map(_recording_document, result.recordings)),
        "startup": {
            "attempts": result.startup.attempts,
            "refusals": [{"reason": r.reason, "message": r.message} for r in result.startup.refusals],
        },
        "allowed_writes": result.allowed_writes,
        "notes": result.notes,
    }


def _recording_document(replayed: Replayed) -> dict[str, Any]:
    return {
        "file": replayed.file.encode(errors="backslashreplace").decode(),
        "entry": replayed.entry,
        "verdict": replayed.verdict,
        "reason": replayed.reason,
        "message": replayed.message,
        "exception": replayed.exception,
        "causes": replayed.causes,
        "suppression_claim": replayed.suppression_claim,
        "differences": replayed.differences,
        "unserved": [
            {"port": call.port, "operation": call.operation, "request": call.request, "site": call.site}
            for call in replayed.unserved
        ],
        "attempts": replayed.attempts,
        "ignored": replayed.ignored,
        "uncompared": replayed.uncompared,
        "unseen": replayed.unseen,
        "accepted": replayed.accepted,
    }


def replay_text(result: BatchResult) -> str:
    lines = list(startup_lines(result.startup))
    groups = grouped(result.recordings)
    for group in groups[:_GROUPS_SHOWN]:
        lines += [*_group_lines(group), ""]
    if len(groups) > _GROUPS_SHOWN:
        lines += [f"... and {len(groups) - _GROUPS_SHOWN:,} more kinds of difference; --json lists all.", ""]
    lines += note_lines(result)
    counts = result.summary
    if result.exit_status == 0 and not groups:
        other = "other " * any(replayed.ignored for replayed in result.recordings)
        calls = sum(replayed.calls for replayed in result.recordings)
        lines.append(
            f"No {other}changes: checked {_count(counts['recordings'], 'outcome')} and {_count(calls, 'call')}."
        )
    tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict)
    lines.append(f"Replay: {tally} ({result.guard} guard).")
    return "\n".join(map(printable, lines))


def failure_text(replayed: Replayed, startup: Startup) -> str:
    """A test's failure message, which is empty for a match after a clean start."""
    own = () if replayed.verdict is Verdict.MATCHED else _group_lines([replayed])
    return "\n".join(map(printable, [*startup_lines(startup), *own]))


def grouped(recordings: Sequence[Replayed]) -> list[list[Replayed]]:
    """All but the plain matches, by the way in which they differ and their route. The largest group is first."""
    groups: dict[object, list[Replayed]] = {}
    for replayed in recordings:
        if replayed.verdict is not Verdict.MATCHED or replayed.accepted:
            places = frozenset(
                (d.kind, re.sub(r"\[\d+\]", "[]", d.path), d.site) for d in replayed.differences
            )
            cause = (
                None if places else re.sub(r"\d+", "", (replayed.message or "").replace(replayed.file, ""))
            )
            raised = (replayed.exception or "").partition(": ")[0]
            route = route_of(replayed.entry) if places else None
            groups.setdefault((replayed.verdict, replayed.reason, places, cause, raised, route), []).append(
                replayed
            )
    return sorted(groups.values(), key=len, reverse=True)


def startup_lines(startup: Startup) -> Iterator[str]:
    if startup.attempts or startup.refusals:
        yield "! While the app was imported and started:"
        yield from (f"    blocked: {attempt}" for attempt in startup.attempts)
        yield from (f"    {refusal.reason}: {refusal.message}" for refusal in startup.refusals)
        if startup.attempts:
            yield "    Put each behind a @port, or admit a log's folder with --allow-write."
        yield ""


def _group_lines(group: list[Replayed]) -> Iterator[str]:
    first = group[0]
    state = "accepted" if first.accepted else f"{first.verdict} ({first.reason})"
    yield f"{_SIGNS.get(first.verdict, '!')} {_count(len(group), 'recording')} {state}"
    yield f"  {'such as ' * (len(group) > 1)}{first.file}" + (f" ({first.entry})" if first.entry else "")
    if first.message and first.verdict is not Verdict.DIVERGED:
        yield f"    {first.message}"
    if len(first.attempts) > 1 or first.reason != "unported-effect":
        yield from (f"    blocked: {attempt}" for attempt in first.attempts)
    if first.exception:
        yield f"    the app raised {first.exception}"
    heading = None
    for difference in first.differences[:_DIFFERENCES_SHOWN]:
        if heading != (heading := difference_heading(difference)):
            yield f"    {heading}"
            if difference.code:
                yield f"      | {clip(difference.code)}"
        yield from (f"      {line}" for line in diff_lines(difference))
    if len(first.differences) > _DIFFERENCES_SHOWN:
        yield f"    ... and {len(first.differences) - _DIFFERENCES_SHOWN:,} more"
    yield from (f"    {cause}" for cause in first.causes)


def difference_heading(difference: Difference) -> str:
    if difference.kind == "outcome":
        return "the outcome differs"
    place = "recorded at" if difference.kind == "unserved" else "at"
    return difference.message + (f", {place} {difference.site}" if difference.site else "")


def diff_lines(difference: Difference) -> Iterator[str]:
    if difference.kind == "reordered":
        yield f"now first:  {clip(show(difference.replayed))}"
        yield f"now second: {clip(show(difference.recorded))}"
        return
    sides = Change(difference.path, difference.recorded, difference.replayed).shown()
    yield from (f"{sign} {difference.path}: {side}" for sign, side in zip("-+", sides, strict=True) if side)


def note_lines(result: BatchResult) -> Iterator[str]:
    if ignored := sum(replayed.ignored for replayed in result.recordings):
        yield f"Ignored: {_count(ignored, 'difference')}."
    if uncompared := sum(replayed.uncompared for replayed in result.recordings):
        yield f"Not compared: {_count(uncompared, 'secret')} from configuration."
    if unseen := sum((Counter(replayed.unseen) for replayed in result.recordings), Counter()):
        yield f"Not compared: {', '.join(f'{what} ({times:,}x)' for what, times in sorted(unseen.items()))}."
    if accepted := sum(replayed.accepted for replayed in result.recordings):
        yield f"Accepted: rewrote {_count(accepted, 'outcome')}."
    if result.allowed_writes:
        yield f"Writes were allowed to: {', '.join(result.allowed_writes)}"
    if result.guard == "process":
        yield "The process guard cannot see what C libraries do."
    yield from result.notes


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
