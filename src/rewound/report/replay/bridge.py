"""What a change of rate limit does to an application, as text and as JSON."""

from collections.abc import Iterator
from typing import Any

from rewound.bridge.consequences import BridgeResult, ResponseChange
from rewound.report import layout
from rewound.report.words import counted


def bridge_text(result: BridgeResult) -> str:
    responses = [f"  {response_text(change)}" for change in result.responses]
    effects = [f"  - {count:,} x {effect}" for effect, count in result.effects_not_made.items()]
    if result.reads_not_made:
        effects.append(f"    and {counted(result.reads_not_made, 'read')}")
    return layout.page(
        _policies(result),
        ["Responses that change", *responses] if responses else [],
        ["Effects that would not have happened", *effects] if effects else [],
        [bridge_summary(result)],
    )


def _policies(result: BridgeResult) -> Iterator[str]:
    for policy in result.policies:
        yield f"Limiter {policy.name}"
        yield from (f"  - {recorded}" for recorded in policy.recorded)
        yield f"  + {policy.candidate}"
        yield (
            f"  {counted(policy.checks, 'recorded decision')} reproduced; "
            f"{policy.newly_denied:,} newly denied, {policy.newly_allowed:,} newly allowed"
        )
        if policy.unstable_keys:
            yield f"  ! {counted(policy.unstable_keys, 'key')} left out, whose decisions do not reproduce from cold"


def response_text(change: ResponseChange) -> str:
    head = f"{change.count:,} x {change.entry}"
    if change.after is None:
        return f"{head}: was {change.before}, now goes on to a call never recorded ({change.unrecorded_call})"
    if change.after == change.before:
        return f"{head}: still {change.before}, with other details"
    return f"{head}: {change.before} becomes {change.after}"


def bridge_summary(result: BridgeResult) -> str:
    known = sum(change.count for change in result.responses if change.after is not None)
    unknown = sum(change.count for change in result.responses) - known
    counts = result.replay.summary
    unjudged = counts["recordings"] - counts["matched"] - known - unknown
    return (
        f"Policy: {counted(known, 'response')} would change, "
        f"{counted(sum(result.effects_not_made.values()), 'effect')} would not have happened, "
        f"{unknown:,} would go on to calls never recorded, {unjudged:,} could not be judged."
    )


def bridge_document(result: BridgeResult) -> dict[str, Any]:
    return {
        name: getattr(result, name)
        for name in ("policies", "responses", "effects_not_made", "reads_not_made")
    }
