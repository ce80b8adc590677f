"""The rows of each table, built once. Text, Markdown and HTML each pick columns from them, and escape those."""

from typing import NamedTuple

from rewound.limiter.fields import DURATIONS, write_duration
from rewound.report.words import amount, instant, length, share
from rewound.traffic.identities import Identity
from rewound.whatif.measures.key_detail import DenialRun, KeyDetail
from rewound.whatif.questions.score import Row, Scorecard
from rewound.whatif.questions.tune import Tuning
from rewound.whatif.results.plan import Plan, PolicyPlan


class Cell(NamedTuple):
    """A figure as it is written, the `value` by which a page sorts it, and whether it is good or bad news."""

    text: str
    value: float | None
    tone: str = ""

    def __str__(self) -> str:
        return self.text


def _count(value: float | None, tone: str = "") -> Cell:
    return Cell(amount(value), value, tone)


def _when(ms: float | None, *, exact: bool = False) -> Cell:
    return Cell(instant(ms, exact=exact), ms)


class PolicyRow(NamedTuple):
    policy: PolicyPlan
    figures: tuple[Cell, ...]  # as POLICY_FIGURES names them


POLICY_FIGURES = ("requests", "newly denied", "newly allowed", "keys affected")


def policy_rows(plan: Plan) -> list[PolicyRow]:
    def figures(policy: PolicyPlan) -> tuple[Cell, ...]:
        flips = _count(policy.newly_denied, "bad"), _count(policy.newly_allowed, "good")
        return _count(policy.requests), *flips, _count(policy.affected_keys)

    return [PolicyRow(policy, figures(policy)) for policy in plan.policies]


def by_client(plan: Plan) -> PolicyPlan | None:
    """The verdicts of all policies together, unless the policies' own tables say all of that already."""
    labels = {policy.facts.key_label for policy in plan.policies if policy.facts}
    return plan.overall if plan.is_joint or labels != {plan.traffic.key_label} else None


class KeyRow(NamedTuple):
    key: str  # as it is in the traffic; a report prints `shown`
    shown: str
    requests: Cell
    newly_denied: Cell
    newly_allowed: Cell
    denied_share: Cell
    first_denied: Cell
    denied_by: str  # the limits that newly deny it, among named policies
    identity: Identity | None


def key_rows(plan: Plan, policy: PolicyPlan, most: int) -> list[KeyRow]:
    rows = []
    for found in plan.key_figures(policy, most):
        requests, denied = found["requests"], found["newly_denied"] + found["still_denied"]
        rows.append(
            KeyRow(
                found["key"],
                plan.show_key(found["key"]),
                _count(requests),
                _count(found["newly_denied"], "bad"),
                _count(found["newly_allowed"], "good"),
                Cell(share(denied, requests), denied / requests),
                _when(found["first_denied_ms"]),
                ", ".join(found.get("denied_by", ())),
                plan.identity(found["key"], policy),
            )
        )
    return rows


class BurstRow(NamedTuple):
    began: Cell
    lasted: Cell
    requests: Cell
    denied: Cell


def burst_rows(detail: KeyDetail) -> list[BurstRow]:
    return [
        BurstRow(
            _when(burst.start_ms, exact=True),
            Cell(length(burst.end_ms - burst.start_ms), burst.end_ms - burst.start_ms),
            _count(burst.requests),
            _count(burst.denied, "bad"),
        )
        for burst in detail.bursts
    ]


class RunRow(NamedTuple):
    began: Cell
    denied: Cell
    why: str


def run_rows(detail: KeyDetail) -> list[RunRow]:
    return [
        RunRow(_when(run.start_ms, exact=True), _count(run.denied, "bad"), why(run, detail))
        for run in detail.runs
    ]


def why(run: DenialRun, detail: KeyDetail) -> str:
    """What used up the allowance before a run of denials."""
    strategy = detail.strategy.unpenalised or detail.strategy
    if run.cost > strategy.limit and not strategy.ignores_cost:
        return f"it cost {amount(run.cost)}, and the policy never admits more than {amount(strategy.limit)} at once"
    elapsed = run.start_ms - run.since_ms
    stretch = f"in the {length(elapsed)} before" if elapsed > 0 else "at that same instant"
    if len(strategy.spec.limits) > 1 or strategy.spec.strategy == "set":
        allowance = "which used up one of the limits"
    elif strategy.bucket:
        refilled = round(float(strategy.bucket.per_ms) * max(elapsed, 0), 2)
        allowance = f"against a burst of {amount(strategy.limit)} plus {amount(refilled)} refilled"
    else:
        allowance = f"against a limit of {amount(strategy.limit)}"
    allowance += (
        " on each replica" * detail.is_replicated
        + ", counting denied requests too" * detail.strategy.counts_denied
    )
    need = f", and this cost {amount(run.cost)}" if run.cost != 1 else ""
    retry = f"; room again after {length(run.retry_after_ms)}" if run.retry_after_ms else ""
    return f"{amount(run.admitted)} admitted {stretch}, {allowance}{need}{retry}"


class ScoreRow(NamedTuple):
    name: str
    figures: tuple[Cell, ...]  # newly denied, newly allowed and each reducer's; none if it was refused


def score_rows(card: Scorecard) -> list[ScoreRow]:
    """The baseline is the first."""
    baseline = ScoreRow(f"baseline: {card.baseline.spec}", _scores(card.baseline))
    return [baseline, *(ScoreRow(row.name, _scores(row)) for row in card.rows)]


def _scores(row: Row) -> tuple[Cell, ...]:
    if row.flips is None:
        return ()
    cells = [_count(row.flips.newly_denied, "bad"), _count(row.flips.newly_allowed, "good")]
    for name, value in row.columns.items():
        mark = "*" if name in row.not_comparable and value is not None else ""
        cells.append(Cell((share(value, 1) if name == "allow-rate" else amount(value)) + mark, value))
    return tuple(cells)


class CurveRow(NamedTuple):
    is_chosen: bool
    value: Cell
    denied: Cell
    affected_keys: Cell
    budget: Cell


def curve_rows(tuning: Tuning) -> list[CurveRow]:
    return [
        CurveRow(
            point.value == tuning.value,
            Cell(value_text(tuning, point.value), point.value),
            _count(point.denied),
            _count(point.affected_keys),
            Cell("within", None, "good") if point.within_budget else Cell("over", None, "bad"),
        )
        for point in tuning.curve
    ]


def value_text(tuning: Tuning, value: float) -> str:
    return write_duration(value) if tuning.field in DURATIONS else amount(value)
