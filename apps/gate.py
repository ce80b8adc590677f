"""The figures that CI holds, and the text that says whether they were met."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from textwrap import indent

from apps.measure import Result
from apps.table import aligned


@dataclass(frozen=True)
class Target:
    sample: float
    rounds: int
    percent: int  # Of the recordings, the least that must match.


# A route's first two requests are always recorded, so it takes a third round for sampling to drop much.
TARGETS = (Target(sample=1.0, rounds=1, percent=97), Target(sample=0.1, rounds=5, percent=95))
HEADER = ("app", "sample", "requests", "recorded", "matched", "needed", "check")


def trial(target: Target, run: Callable[[], Result]) -> Result:
    """Runs once. A sample can be unlucky, so one that only falls short is drawn again, and both are counted."""
    first = run()
    if target.sample == 1 or not faults(target, first) or faults(replace(target, percent=0), first):
        return first
    second = run()
    counts = ("requests", "recordings", "matched", "mismatches", "secrets")
    return replace(second, **{name: getattr(first, name) + getattr(second, name) for name in counts})


def faults(target: Target, result: Result) -> list[str]:
    """Why a run fails the check. It passes if there is nothing."""
    if error := result.error or result.replay_error:
        return [*result.broken, error.strip()]
    found = [f"broken: {step}" for step in result.broken] + [f"leaked: {leak}" for leak in result.leaks]
    if not result.recordings:
        found.append("nothing was recorded")
    elif target.sample == 1 and result.recordings < result.requests:
        found.append(f"only {result.recordings:,} of {result.requests:,} requests were recorded")
    if result.matched * 100 < result.recordings * target.percent:
        found.append(f"{result.matched:,} of {result.recordings:,} matched, which is under {target.percent}%")
    return found


def text(runs: Sequence[tuple[Target, Result]]) -> str:
    lines = [line for run in runs for line in _details(*run)]
    lines += aligned([HEADER, *(_row(*run) for run in runs)])
    failed = sum(bool(faults(*run)) for run in runs)
    return "\n".join([*lines, "", f"Check: {len(runs) - failed} passed, {failed} failed."])


def _details(target: Target, result: Result) -> Iterator[str]:
    lines = [f"~ {count} x {mismatch}" for mismatch, count in Counter(result.mismatches).items()]
    lines += [f"! {fault}" for fault in faults(target, result)]
    if lines:
        yield f"{result.name} at sample={target.sample}"
        yield from (indent(line, "  ") for line in lines)
        if result.replay_command:
            yield f"  $ {result.replay_command}"
        yield ""


def _row(target: Target, result: Result) -> tuple[str, ...]:
    matched = f"{result.matched:,} ({result.matched / result.recordings:.1%})" if result.recordings else "-"
    counts = (f"{result.requests:,}", f"{result.recordings:,}", matched, f"{target.percent}%")
    return (result.name, str(target.sample), *counts, "FAILED" if faults(target, result) else "passed")
