"""Writes a report's notes: the caveats, such as coarse timestamps, that qualify its figures."""

from collections.abc import Iterator, Sequence

from rewound.limiter import Strategy, build_strategy
from rewound.limiter.fields import write_duration
from rewound.whatif.measures.impact import needs_finer_times
from rewound.whatif.results.plan import PolicyPlan
from rewound.whatif.workloads.workload import Facts


def policy_notes(policies: Sequence[PolicyPlan], named: bool) -> Iterator[str]:
    replayed = [(policy, policy.facts) for policy in policies if policy.facts]
    coarse = []
    for policy, facts in replayed:
        strategies = [build_strategy(side.spec) for side in (policy.current, policy.candidate) if side.spec]
        for note in (note for strategy in strategies for note in _own_notes(strategy, facts)):
            yield f"{policy.name}: {note}" if named else note
        if policy.is_coarse:
            coarse.append(facts)
    if coarse:
        yield from _timestamp_notes(coarse[0])
    if any(_is_shallow(policy) for policy, _ in replayed):
        yield "A burst of under ten seconds' worth of the rate is very sensitive to such timestamps."


def strategy_notes(strategies: Sequence[Strategy], facts: Facts) -> tuple[str, ...]:
    notes = [*facts.reading.notes, *(note for strategy in strategies for note in _own_notes(strategy, facts))]
    if any(needs_finer_times(strategy, facts.resolution_ms) for strategy in strategies):
        notes += _timestamp_notes(facts)
    return tuple(dict.fromkeys(notes))


def _own_notes(strategy: Strategy, facts: Facts) -> Iterator[str]:
    yield from strategy.notes
    if strategy.spec.strategy == "set":
        yield from [
            "A set of limits does not split by key: every key's state was in memory."
        ] * facts.is_partitioned
    elif strategy.keys_interact and facts.is_partitioned:
        yield (
            f"Under this {strategy.spec.strategy} policy one key can affect another, so it does not split by key: "
            "it ran on one core, in time order, with every key's state in memory."
        )
    if strategy.ignores_cost and not facts.unit_cost:
        yield f"{strategy.spec.strategy} counts requests, so their costs play no part."


def _timestamp_notes(facts: Facts) -> Iterator[str]:
    yield (
        f"The timestamps have a resolution of {write_duration(facts.resolution_ms)}, which can change the answer: "
        "it is exact for the times as logged, but the real arrivals were spread within them."
    )
    if facts.reading.exact_format_hint:
        yield f"For exact arrival times, log with: {facts.reading.exact_format_hint}"


def _is_shallow(policy: PolicyPlan) -> bool:
    if (
        not policy.denied_range
        or policy.denied_range[0] == policy.denied_range[1]
        or not policy.candidate.spec
    ):
        return False
    strategy = build_strategy(policy.candidate.spec)
    return bool(strategy.bucket and strategy.limit < strategy.bucket.per_ms * 10_000)
