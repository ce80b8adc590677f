"""`plan`: gives the policies before and after a change their traffic, and compares each pair."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from rewound.limiter import PolicyError, build_strategy
from rewound.refusal import ReplayRefusedError
from rewound.trace import Trace
from rewound.traffic import Selection
from rewound.traffic.errors import listed
from rewound.whatif.measures.impact import load_comparison
from rewound.whatif.policies.candidates import Change, Edit
from rewound.whatif.questions.plan.compare import PolicyChange
from rewound.whatif.questions.plan.decisions import write_decisions
from rewound.whatif.questions.plan.pairing import Pairing
from rewound.whatif.results.gate import key_list
from rewound.whatif.results.notes import policy_notes
from rewound.whatif.results.plan import Plan, PolicyPlan, Study
from rewound.whatif.workloads.loading import (
    WHOLE_TRACE,
    Loading,
    Traffic,
    find_traces,
    open_logs,
    open_trace,
    trace_reading,
)
from rewound.whatif.workloads.workload import Facts, Logs, Workload


class PolicyChanges(NamedTuple):
    rows: list[PolicyChange]
    facts: Facts  # of all the traffic together
    notes: list[str]


def plan(
    traffic: Traffic,
    current: Any = None,
    candidate: Change | os.PathLike[str] | None = None,
    *,
    edits: Iterable[Edit] = (),
    loading: Loading | None = None,
    decisions: str | os.PathLike[str] | None = None,
    key_detail: Collection[str] = (),
    expect_keys: Collection[str] = (),
    show_key: Callable[[str], str] = str,
    study: Callable[[Workload, PolicyPlan], Study] | None = None,
) -> Plan:
    """What changes if `candidate` replaces `current`. Each is a policy or a policy file.

    `current` defaults to a trace's own policy, and to no limit for a log. `edits` apply to `candidate` if there
    is one, and else to `current`. `decisions` names a file for the candidate's decisions. A note names those of
    `expect_keys` that sent nothing. `study` runs on each replayed policy while its traffic is still loaded.
    """
    loading, pairing = loading or Loading(), Pairing(current, candidate, edits)
    key_detail = key_list(key_detail)
    policies, absent = [], {*key_list(expect_keys), *key_detail}
    with ExitStack() as stack:
        rows, facts, notes = open_changes(traffic, pairing, loading, stack)
        for done, row in enumerate(rows):
            loading.report("Replaying", done, len(rows))
            policy, seen = row.run(key_detail, absent)
            absent -= seen
            if study and row.workload and policy.impact:
                policy = replace(policy, study=study(row.workload, policy))
            policies.append(policy)
        is_named = pairing.is_named or len(rows) > 1
        if decisions is not None:
            loading.report("Writing the decisions")
            write_decisions(decisions, [row for row in rows if row.is_replayable], is_named, show_key)
    if absent:
        some = listed(map(show_key, sorted(absent)), 5)
        notes.append(f"No request came from {some}; check the spelling and the key column.")
    notes = [*facts.reading.notes, *notes, *policy_notes(policies, is_named)]
    return Plan(facts, tuple(policies), tuple(dict.fromkeys(notes)), is_named, show_key, frozenset(absent))


def open_changes(traffic: Traffic, pairing: Pairing, loading: Loading, stack: ExitStack) -> PolicyChanges:
    """The traffic stays loaded until `stack` closes."""
    if isinstance(traffic, Workload):
        return _over_one(pairing, traffic)
    traces = find_traces(traffic, loading)
    if not traces:
        return _over_logs(pairing, traffic, loading, stack)
    if len(traces) == 1 and not pairing.is_named:
        (trace,) = traces.values()
        return _over_one(pairing, open_trace(trace, loading))
    return _over_traces(pairing, traces, loading)


def _over_one(pairing: Pairing, workload: Workload) -> PolicyChanges:
    return PolicyChanges(
        [PolicyChange(pairing.pair("default", workload), workload, workload)], workload.facts, []
    )


def _over_logs(pairing: Pairing, traffic: Traffic, loading: Loading, stack: ExitStack) -> PolicyChanges:
    policies = [pairing.pair(name) for name in pairing.names or ["default"]]
    sides = [side for policy in policies for side in (policy.candidate, policy.current)]
    strategies = [build_strategy(side.spec) for side in sides if side.spec]
    selections = [side.selection for side in sides]
    logs = stack.enter_context(open_logs(traffic, selections, loading, strategies, preload=[load_comparison]))
    rows = [
        PolicyChange(
            policy, logs.workloads[policy.candidate.selection], logs.workloads[policy.current.selection]
        )
        for policy in policies
    ]
    notes = _overlap_notes([policy for policy in policies if policy.change != "removed"], logs)
    if pairing.borrows_key_or_cost:
        notes.append(
            "The policy given as text counts by the `key` and `cost` of each policy in the file. "
            "To plan a change of those, give a file on both sides."
        )
    return PolicyChanges(rows, logs.facts, notes)


def _overlap_notes(policies: Sequence[PolicyPlan], logs: Logs) -> list[str]:
    pairs = [
        f"{one.name} and {other.name} ({shared:,})"
        for one, other in combinations(policies, 2)
        if (shared := logs.in_common(one.candidate.selection, other.candidate.selection))
    ]
    if not pairs:
        return []
    some = "; ".join(pairs[:10]) + (f"; and {len(pairs) - 10:,} more pairs" if len(pairs) > 10 else "")
    return [
        f"Policies overlap, selecting the same requests: {some}. "
        "Each is replayed alone, so their interplay is not modelled."
    ]


def _over_traces(pairing: Pairing, traces: Mapping[str, Trace | Path], loading: Loading) -> PolicyChanges:
    pairing.names = pairing.names or list(traces)
    rows = [_over_named_trace(pairing, name, traces.get(name), loading) for name in pairing.names]
    notes = [
        f"No policy is named {name}, so its trace was not replayed."
        for name in traces
        if name not in pairing.names
    ]
    if any(row.policy.candidate.selection != Selection() for row in rows):
        notes.append(WHOLE_TRACE)
    return PolicyChanges(rows, _together([row.workload.facts for row in rows if row.workload]), notes)


def _over_named_trace(
    pairing: Pairing, name: str, trace: Trace | Path | None, loading: Loading
) -> PolicyChange:
    if trace is None:
        return PolicyChange(pairing.pair_without_trace(name), None, None)
    try:
        workload = open_trace(trace, loading)
    except ReplayRefusedError as refusal:
        return PolicyChange(replace(pairing.pair_without_trace(name), refusal=refusal), None, None)
    policy = pairing.pair(name, workload)
    if policy.current.view != policy.candidate.view and not policy.refusal:
        message = (
            "a trace cannot show what another `where`, `key` or `cost` would do; plan this change on logs"
        )
        policy = replace(policy, refusal=PolicyError(message))
    return PolicyChange(policy, workload, workload)


def _together(traces: Sequence[Facts]) -> Facts:
    requests = sum(facts.requests for facts in traces)
    files = tuple(name for facts in traces for name in facts.reading.files)
    notes = tuple(note for facts in traces for note in facts.reading.notes)
    return Facts(
        requests=requests,
        keys=sum(facts.keys for facts in traces),
        first_ms=min((facts.first_ms or 0 for facts in traces), default=None),
        last_ms=max((facts.last_ms or 0 for facts in traces), default=None),
        reading=trace_reading(files, requests, notes),
        key_label="key",
    )
