"""`verify`: checks that the model of today's limiter reproduces the denials in a log."""

from dataclasses import dataclass
from functools import partial
from operator import add

import polars as pl

from rewound.budget import Budget
from rewound.limiter import Policy, Spec, Strategy, build_strategy
from rewound.traffic import Selection
from rewound.traffic.errors import misused
from rewound.whatif.engine import run
from rewound.whatif.measures.impact import Bins, Impact, compare, load_comparison
from rewound.whatif.policies.files import one_view
from rewound.whatif.results.notes import strategy_notes
from rewound.whatif.results.tabular import Tabular
from rewound.whatif.workloads.loading import Loading, Traffic, open_workload
from rewound.whatif.workloads.workload import Facts, Piece

TOLERANCE = "2%"
# A log's clock is not the limiter's, so a denial can land on a neighbouring request, or just across a key's budget.
_KEY_LEEWAY = 5


@dataclass(frozen=True)
class Verification(Tabular):
    traffic: Facts
    policy: Spec
    impact: Impact  # from the logged verdicts to the modelled ones
    misplaced: int  # the sum over keys of how far the model's count is from the log's
    allowed_gap: int
    notes: tuple[str, ...]

    def table(self) -> pl.DataFrame:
        figures = {name: getattr(self, name) for name in ("reproduces", "logged", "modelled", "misplaced")}
        return pl.DataFrame([{"policy": str(self.policy), **figures}])

    @property
    def logged(self) -> int:
        return self.impact.denied_before

    @property
    def modelled(self) -> int:
        return self.impact.denied_after

    @property
    def allowed_misplaced(self) -> int:
        return _KEY_LEEWAY * self.allowed_gap

    @property
    def reproduces(self) -> bool:
        return (
            abs(self.modelled - self.logged) <= self.allowed_gap and self.misplaced <= self.allowed_misplaced
        )


def verify_log(
    traffic: Traffic,
    policy: Policy,
    denied_where: str,
    *,
    tolerance: int | str = TOLERANCE,
    loading: Loading | None = None,
    selection: Selection | None = None,
) -> Verification:
    """The totals must agree within `tolerance` of the logged denials, and the counts by key within five times that."""
    loading = loading or Loading()
    strategy = build_strategy(one_view([policy], None, loading.assume, whole=True)[0][0])
    budget = Budget.read(tolerance, "--tolerance")
    with open_workload(
        traffic, loading, [strategy], selection=selection, flag=denied_where, preload=[load_comparison]
    ) as workload:
        facts = workload.facts
        impact = workload.fold(partial(_against_log, strategy, Bins.over(facts)), add, [strategy])
    misplaced = impact.keys.select((pl.col("newly_denied") - pl.col("newly_allowed")).abs().sum()).item()
    notes = strategy_notes([strategy], facts)
    if not impact.denied_before:
        raise misused(
            f"--denied-where selects none of the {facts.requests:,} requests, so the log cannot tell this policy from "
            "a looser one; check the condition, or use a log with denials"
        )
    return Verification(facts, strategy.spec, impact, misplaced, budget.most(impact.denied_before), notes)


def _against_log(strategy: Strategy, bins: Bins, piece: Piece) -> Impact:
    assert piece.flagged is not None
    return compare(piece, ~piece.flagged, run(strategy, piece.groups).allowed, bins)
