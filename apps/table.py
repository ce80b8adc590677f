"""The results as text: each application's details, then one table."""

from collections.abc import Iterator, Sequence
from textwrap import indent

from apps.measure import Result

HEADER = ("app", "requests", "recorded", "matched", "with the recorder", "serving", "recording", "replaying")
SHOWN = 10


def text(results: Sequence[Result]) -> str:
    lines = [line for result in results for line in (*_details(result), "")]
    lines += aligned([HEADER, *map(_row, results)])
    matched, recordings, broken, changed, errors = (
        sum(result.matched for result in results),
        sum(result.recordings for result in results),
        sum(len(result.broken) for result in results),
        sum(len(result.changed) for result in results),
        sum(bool(result.error or result.replay_error) for result in results),
    )
    summary = f"{matched:,} of {recordings:,} matched, {broken:,} broken, {changed:,} changed"
    return "\n".join([*lines, "", f"Apps: {summary}, {errors} not replayed."])


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A line for each row, with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]


def _details(result: Result) -> Iterator[str]:
    yield result.name
    for cause in result.causes:
        why = f" ({cause['reason']}), such as {cause['example'][:60]}" if cause["reason"] else ""
        yield f"  {cause['count']:5,} {cause['verdict']}{why}"
    for sign, label, items in (("!", "broken", result.broken), ("~", "changed", result.changed)):
        yield from (indent(f"{sign} {label} by the recorder: {item}", "  ") for item in items[:SHOWN])
        if len(items) > SHOWN:
            yield f"  ... and {len(items) - SHOWN:,} more; --json lists all."
    if result.secrets:
        yield f"  {result.secrets:5,} secrets searched for, {len(result.leaks):,} found"
    yield from (f"  ! leaked: {leak}" for leak in result.leaks[:SHOWN])
    if error := result.error or result.replay_error:
        yield indent(f"! {error.strip()}", "  ")
    if result.replay_command:
        yield f"  $ {result.replay_command}"


def _row(result: Result) -> tuple[str, ...]:
    if result.error:
        return (result.name, "-", "-", "-", "not run", "-", "-", "-")
    faults = {"broken": result.broken, "changed": result.changed}
    effect = ", ".join(f"{len(items):,} {label}" for label, items in faults.items() if items) or "same"
    counts = ("-", "no replay")
    if result.recordings:
        counts = (f"{result.recordings:,}", f"{result.matched:,} ({result.matched / result.recordings:.0%})")
    times = (result.serve_seconds, result.record_seconds, result.replay_seconds)
    seconds = ("-" if time is None else f"{time:.1f} s" for time in times)
    return (result.name, f"{result.requests:,}", *counts, effect, *seconds)
