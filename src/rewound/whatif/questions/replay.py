"""`replay`: runs a trace under its own policy, which must reproduce every field, and then under a candidate."""

from rewound.limiter import build_strategy
from rewound.trace import Trace, assert_well_formed_trace
from rewound.whatif.policies.candidates import Change, as_candidate
from rewound.whatif.workloads.traces import GroupedTrace, ReplayResult


def replay(
    trace: Trace, candidate: Change | None = None, *, skip_identity_check: bool = False
) -> ReplayResult:
    """Without a candidate, the identity check: raises on any divergence. With one, what it would have decided."""
    grouped = GroupedTrace(assert_well_formed_trace(trace))
    if candidate is None:
        return grouped.check_identity()
    if not skip_identity_check:
        grouped.check_identity()
    spec = as_candidate(candidate).resolve(grouped.strategy.spec)
    return grouped.replay(build_strategy(spec))
