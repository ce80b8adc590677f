"""`plan`: pairs the policies before and after a change with their traffic, and compares each pair."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from rewound.limiter import PolicyError, build_strategy, parse_spec
from rewound.refusal import Reason, ReplayRefusedError
from rewound.trace import Trace
from rewound.traffic import Selection
from rewound.whatif.candidates import Candidate, Change, Edit, Scale, SetField
from rewound.whatif.comparing import Comparison
from rewound.whatif.decisions import write_decisions
from rewound.whatif.loading import Loading, Traffic, find_traces, open_logs, open_trace, trace_reading
from rewound.whatif.notes import policy_notes
from rewound.whatif.policies import Side, named_policies
from rewound.whatif.results import Plan, PolicyPlan
from rewound.whatif.studies import Study
from rewound.whatif.workload import Facts, Logs, Workload

_NO_LIMIT = parse_spec("none")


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
    loading = loading or Loading()
    change = _Change(current, candidate, list(edits))
    with ExitStack() as stack:
        rows, facts, notes = _pair_up(change, traffic, loading, stack)
        policies, absent = [], {*expect_keys, *key_detail}
        for done, row in enumerate(rows):
            loading.report("Replaying", done, len(rows))
            policy, seen = row.run(key_detail, absent)
            absent -= seen
            policies.append(
                replace(policy, study=study(row.workload, policy))
                if study and row.workload and policy.impact
                else policy
            )
        is_named = change.is_named or len(rows) > 1
        if decisions is not None:
            loading.report("Writing the decisions")
            write_decisions(decisions, [row for row in rows if row.is_replayable], is_named, show_key)
    if absent:
        some = ", ".join(map(show_key, sorted(absent)[:5])) + (
            f" and {len(absent) - 5:,} more" * (len(absent) > 5)
        )
        notes.append(f"No request came from {some}; check the spelling and the key column.")
    notes = [*facts.reading.notes, *notes, *policy_notes(policies, is_named)]
    return Plan(facts, tuple(policies), tuple(dict.fromkeys(notes)), is_named, show_key)


def open_comparisons(
    traffic: Traffic, current: Any, candidate: Any, loading: Loading, stack: ExitStack
) -> tuple[list[Comparison], Facts, list[str]]:
    """What `plan` would compare, what was read, and notes. The traffic stays loaded until `stack` closes."""
    return _pair_up(_Change(current, candidate, []), traffic, loading, stack)


@dataclass
class _Change:
    """Works out each named policy's two sides."""

    current: Any
    candidate: Any
    edits: list[Edit]

    def __post_init__(self) -> None:
        if isinstance(self.candidate, Edit):
            self.candidate = Candidate("", self.candidate)
        if isinstance(self.candidate, Candidate):
            self.candidate, self.edits = self.candidate.policy, [*self.candidate.edits, *self.edits]
        if self.candidate is None and not self.edits:
            raise ReplayRefusedError(Reason.USAGE, "there is no change to plan; give --to, --set or --scale")
        self._before, self._after = named_policies(self.current), named_policies(self.candidate)
        self.is_named = self._before is not None or self._after is not None
        self.names = list({**(self._before or {}), **(self._after or {})})
        if self.is_named and not self.names:
            raise PolicyError("the policy files name no policy; add one under `limiters`")

    def sides(self, name: str, workload: Workload | None = None) -> tuple[Side, Side, Any]:
        recorded = workload.recorded if workload else None
        before = self._side(self.current, self._before, name) if self.current is not None else None
        after = self._side(self.candidate, self._after, name) if self.candidate is not None else None
        added = self._before is not None and before is None
        removed = self._after is not None and after is None
        view = next(
            (side.selection for side in (after, before) if side and side.selection != Selection()),
            Selection(),
        )
        if before is None or self._before is None:
            before = replace(before or Side(_NO_LIMIT if added else recorded or _NO_LIMIT), selection=view)
        if after is None or self._after is None:
            after = replace(after or (Side(_NO_LIMIT) if removed else before), selection=view)
        if after.spec and not removed and (edits := self._edits_of(name)):
            throttlekit = bool(workload and workload.throttlekit) and self.current is self.candidate is None
            try:
                after = replace(
                    after, spec=Candidate(name, *edits).resolve(after.spec, throttlekit=throttlekit)
                )
            except PolicyError as error:
                raise (PolicyError(f"{name}: {error.message}") if self.is_named else error) from None
        same = "unchanged" if before.digest == after.digest else "changed"
        return before, after, "added" if added else "removed" if removed else same

    @staticmethod
    def _side(policy: Any, named: Mapping[str, Side] | None, name: str) -> Side | None:
        return Side(parse_spec(policy)) if named is None else named.get(name)

    def _edits_of(self, name: str) -> Iterator[Edit]:
        """`api.limit` is the limit of the policy `api`; a bare `limit` is that of every policy."""
        for edit in self.edits:
            owner = next((n for n in self.names if getattr(edit, "field", "").startswith(f"{n}.")), None)
            if owner is None:
                yield edit
            elif owner == name and isinstance(edit, SetField | Scale):
                yield replace(edit, field=edit.field.removeprefix(f"{name}."))

    def row(self, name: str, workload: Workload | None) -> Comparison:
        before, after, change = self.sides(name, workload)
        policy = PolicyPlan(name, change, before, after, refusal=before.refusal or after.refusal)
        return Comparison(policy, workload, workload)

    def row_without_trace(self, name: str, refusal: ReplayRefusedError | None) -> Comparison:
        if self.current is not None:
            policy = self.row(name, None).policy
        else:  # only the trace could have said what the policy was
            unknown = Side(None, written="(as recorded)")
            after = self._side(self.candidate, self._after, name) if self.candidate is not None else None
            policy = PolicyPlan(name, "changed", unknown, after or unknown)
        return Comparison(replace(policy, refusal=refusal or policy.refusal), None, None)


def _pair_up(
    change: _Change, traffic: Traffic, loading: Loading, stack: ExitStack
) -> tuple[list[Comparison], Facts, list[str]]:
    if isinstance(traffic, Workload):
        return [change.row("default", traffic)], traffic.facts, []
    if traces := find_traces(traffic, loading):
        return _over_traces(change, traces, loading)
    return _over_logs(change, traffic, loading, stack)


def _over_logs(
    change: _Change, traffic: Traffic, loading: Loading, stack: ExitStack
) -> tuple[list[Comparison], Facts, list[str]]:
    policies = [change.row(name, None).policy for name in change.names or ["default"]]
    sides = [side for policy in policies for side in (policy.candidate, policy.current)]
    strategies = [build_strategy(side.spec) for side in sides if side.spec]
    logs = stack.enter_context(open_logs(traffic, [side.selection for side in sides], loading, strategies))
    rows = [
        Comparison(
            policy, logs.workloads[policy.candidate.selection], logs.workloads[policy.current.selection]
        )
        for policy in policies
    ]
    return rows, logs.facts, _overlap_notes([p for p in policies if p.change != "removed"], logs)


def _overlap_notes(policies: Sequence[PolicyPlan], logs: Logs) -> list[str]:
    pairs = []
    for one, other in combinations(policies, 2):
        a, b = one.candidate.selection, other.candidate.selection
        shared = (
            logs.workloads[a].facts.requests
            if a == b
            else logs.overlaps.get((a, b)) or logs.overlaps.get((b, a))
        )
        if shared:
            pairs.append(f"{one.name} and {other.name} ({shared:,})")
    if not pairs:
        return []
    listed = "; ".join(pairs[:10]) + (f"; and {len(pairs) - 10:,} more pairs" if len(pairs) > 10 else "")
    return [
        f"Policies overlap, selecting the same requests: {listed}. "
        "Each is replayed alone, so their interplay is not modelled."
    ]


def _over_traces(
    change: _Change, traces: Mapping[str, Trace | Path], loading: Loading
) -> tuple[list[Comparison], Facts, list[str]]:
    if not change.is_named and len(traces) == 1:
        workload = open_trace(next(iter(traces.values())), loading)
        return [change.row("default", workload)], workload.facts, []
    rows = []
    change.names = change.names or list(traces)
    for name in change.names:
        try:
            trace = open_trace(traces[name], loading) if name in traces else None
        except ReplayRefusedError as refusal:
            rows.append(change.row_without_trace(name, refusal))
        else:
            rows.append(change.row(name, trace) if trace else change.row_without_trace(name, None))
    notes = [
        f"No policy is named {name}, so its trace was not replayed."
        for name in traces
        if name not in change.names
    ]
    if any(
        side.selection != Selection() for row in rows for side in (row.policy.current, row.policy.candidate)
    ):
        notes.append("A trace is replayed whole, as recorded: `where`, `key` and `cost` apply to logs only.")
    return rows, _together([row.workload.facts for row in rows if row.workload]), notes


def _together(traces: Sequence[Facts]) -> Facts:
    requests = sum(facts.requests for facts in traces)
    files = tuple(name for facts in traces for name in facts.reading.files)
    notes = tuple(note for facts in traces for note in facts.reading.notes)
    first = min((facts.first_ms or 0 for facts in traces), default=None)
    last = max((facts.last_ms or 0 for facts in traces), default=None)
    return Facts(
        requests,
        sum(facts.keys for facts in traces),
        first,
        last,
        trace_reading(files, requests, notes),
        "key",
    )
