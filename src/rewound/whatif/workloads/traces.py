"""Groups a trace by key, runs a policy over it, and reports where that differs from what was recorded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewound.limiter import Decision, Spec, Strategy
from rewound.refusal import Reason, ReplayRefusedError
from rewound.trace import Step, Trace, assert_replayable_trace
from rewound.trace.model import DECISION_FIELDS, LazyRows, decision_at
from rewound.whatif.engine import Groups, group, run
from rewound.whatif.engine.groups import Bools, Ints, take


@dataclass(frozen=True)
class DivergentStep:
    index: int
    key: str
    cost: float
    at: float
    recorded: Decision
    replayed: Decision

    @property
    def flipped(self) -> bool:
        return self.recorded.allowed != self.replayed.allowed


@dataclass(frozen=True)
class Divergence:
    total: int
    divergent: int  # steps that differ in any field
    newly_denied: int
    newly_allowed: int
    first_index: int | None
    steps: Sequence[DivergentStep]

    @property
    def flipped(self) -> int:
        return self.newly_denied + self.newly_allowed


@dataclass(frozen=True)
class ReplayResult:
    spec: Spec
    divergence: Divergence
    replayed: Sequence[Decision]


class GroupedTrace:
    """A trace that has passed the guards, in key order."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.strategy = assert_replayable_trace(trace)
        columns = {name: np.asarray(column) for name, column in trace.steps.columns.items()}
        cost = None if (columns["cost"] == 1).all() else columns["cost"]
        empty = [trace.steps.keys.index("")] if "" in trace.steps.keys else []
        groups = group(columns["key"], columns["at"], cost, by_time=False, empty_keys=empty)
        self.groups = replace(groups, names=trace.steps.keys)
        columns["allowed"] = columns["allowed"].view(bool)
        self._recorded = {name: self._in_key_order(columns.get(name)) for name in DECISION_FIELDS}

    def _in_key_order(self, column: NDArray[Any] | None) -> Any:
        """A column that holds one value throughout, as the limit does, needs no reordering."""
        if column is None:
            return 0
        if column[0] == column[-1] == column[len(column) // 2] and (column == column[0]).all():
            return column[0]
        return take(column, self.groups.rows)

    def check_identity(self) -> ReplayResult:
        result = self.replay(self.strategy)
        if (index := result.divergence.first_index) is not None:
            step, replayed = self.trace.steps[index], result.replayed[index]
            differences = ", ".join(
                f"{name} was {getattr(step.decision, name)} and replays as {getattr(replayed, name)}"
                for name in DECISION_FIELDS
                if getattr(step.decision, name) != getattr(replayed, name)
            )
            raise ReplayRefusedError(
                Reason.IDENTITY_DIVERGENCE,
                f"{result.divergence.divergent:,} of {len(self.groups):,} steps do not reproduce under the "
                f"trace's own policy ({self.strategy.spec}). The first is step {index} (at {step.at}, cost "
                f"{step.cost}): {differences}. Record again from a cold limiter, and do not edit the trace",
            )
        return result

    def replay(self, strategy: Strategy) -> ReplayResult:
        decided = run(strategy, self.groups, columns=True)
        limit = np.broadcast_to(float(strategy.limit), len(self.groups))
        columns = {"allowed": decided.allowed, "limit": limit, **decided.columns}
        differs = np.zeros(len(self.groups), bool)
        for name, recorded in self._recorded.items():
            differs |= (strategy.limit if name == "limit" else columns[name]) != recorded
        rows = _Rows(self.trace.steps, self.groups, columns, differs)
        divergent = int(np.count_nonzero(differs))
        divergence = Divergence(
            total=len(differs),
            divergent=divergent,
            newly_denied=int(np.count_nonzero(self._recorded["allowed"] > decided.allowed)),
            newly_allowed=int(np.count_nonzero(self._recorded["allowed"] < decided.allowed)),
            first_index=rows.first_divergent() if divergent else None,
            steps=LazyRows(divergent, rows.divergent_step),
        )
        return ReplayResult(strategy.spec, divergence, LazyRows(len(differs), rows.decision))


@dataclass(frozen=True)
class _Rows:
    """Turns columns in key order into objects in the trace's order, on demand."""

    steps: Sequence[Step]
    groups: Groups
    columns: Mapping[str, NDArray[Any]]
    differs: Bools

    @cached_property
    def _divergent(self) -> Ints:
        return np.flatnonzero(self.groups.in_input_order(self.differs))

    def first_divergent(self) -> int:
        return int((self.groups.rows - self.differs * len(self.differs)).min()) + len(self.differs)

    def decision(self, index: int) -> Decision:
        return decision_at(self.columns, self.groups.input_order[index])

    def divergent_step(self, position: int) -> DivergentStep:
        index = int(self._divergent[position])
        step = self.steps[index]
        return DivergentStep(index, step.key, step.cost, step.at, step.decision, self.decision(index))
