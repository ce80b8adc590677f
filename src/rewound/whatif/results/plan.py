"""What a plan found, for each policy and in total, and how that is judged against a gate."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import polars as pl

from rewound.budget import Budget
from rewound.limiter import build_strategy
from rewound.limiter.fields import write_duration
from rewound.refusal import ReplayRefusedError
from rewound.traffic.identities import Identity
from rewound.traffic.lookup import NOT_LOOKED_UP
from rewound.traffic.watching import Watchlist
from rewound.whatif.measures.curves import Curve
from rewound.whatif.measures.impact import Impact, merged_keys, needs_finer_times, top_keys
from rewound.whatif.measures.key_detail import KeyDetail
from rewound.whatif.measures.peaks import Peaks
from rewound.whatif.policies.files import Side, content_hash
from rewound.whatif.results.gate import Allowance, Breach, Gate, GateError, key_list, read_budgets
from rewound.whatif.results.protection import Watched, check_entries, protection_breaches
from rewound.whatif.results.tabular import Tabular, who_columns
from rewound.whatif.workloads.workload import Facts


@dataclass(frozen=True)
class Delays:
    """Of the requests that were admitted late."""

    count: int
    p50_ms: int
    p90_ms: int
    p99_ms: int
    max_ms: int


NO_DELAYS = Delays(0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Study:
    """What a page draws beyond a plan's figures."""

    peaks: tuple[Peaks, ...]
    curve: Curve | None = None


@dataclass(frozen=True)
class Share:
    """A limit's part among limits that act together: the requests that it selects, and those that it denies."""

    requests: int
    denied_before: int
    denied_after: int
    dry_run: int  # those that it would deny after the change, but for limit_req_dry_run


@dataclass(frozen=True)
class PolicyPlan:
    """Without an `impact` the policy was not replayed, and its figures are None rather than 0."""

    name: str
    change: Literal["changed", "unchanged", "added", "removed"]
    current: Side
    candidate: Side
    facts: Facts | None = None
    impact: Impact | None = None
    refusal: ReplayRefusedError | None = None
    denied_range: tuple[int, int | None] | None = None  # of `denied_after`, given coarse timestamps
    delays_before: Delays | None = None
    delays_after: Delays | None = None
    key_details: tuple[KeyDetail, ...] = ()
    study: Study | None = None  # what `plan(..., study=...)` worked out while the traffic was loaded
    identities: Mapping[str, Identity] = field(default_factory=dict)  # of its most affected keys
    share: Share | None = None  # with one, `impact` holds only the flips that this limit causes, by client

    @property
    def state(self) -> Literal["ok", "empty", "refused"]:
        return "refused" if self.refusal else "ok" if self.impact else "empty"

    @property
    def is_coarse(self) -> bool:
        """The timestamps are too coarse to be sure of its figures."""
        strategies = [build_strategy(side.spec) for side in (self.current, self.candidate) if side.spec]
        if self.denied_range and self.denied_range[0] == self.denied_range[1]:
            strategies.pop()
        return self.facts is not None and any(
            needs_finer_times(each, self.facts.resolution_ms) for each in strategies
        )

    @property
    def requests(self) -> int:
        return (self.share or self.impact).requests if self.impact else 0

    @property
    def denied_before(self) -> int | None:
        return (self.share or self.impact).denied_before if self.impact else None

    @property
    def denied_after(self) -> int | None:
        return (self.share or self.impact).denied_after if self.impact else None

    @property
    def newly_denied(self) -> int | None:
        return self.impact.newly_denied if self.impact else None

    @property
    def newly_allowed(self) -> int | None:
        return self.impact.newly_allowed if self.impact else None

    @property
    def affected_keys(self) -> int | None:
        return len(self.impact.keys) if self.impact else None


@dataclass(frozen=True)
class Summary:
    requests: int  # each counts once, whether no policy selects it or several
    newly_denied: int
    newly_allowed: int
    affected_keys: int

    @property
    def flips(self) -> int:
        return self.newly_denied + self.newly_allowed


@dataclass(frozen=True)
class Plan(Tabular):
    traffic: Facts
    policies: tuple[PolicyPlan, ...]
    notes: tuple[str, ...]
    is_named: bool  # the policies came from a file, or from several traces
    show_key: Callable[[str], str] = field(default=str, repr=False)  # how reports write a key
    overall: PolicyPlan | None = None  # of named policies over logs: one verdict a request, by client
    is_joint: bool = False  # its policies share requests, and so act together
    blame: pl.DataFrame | None = field(
        default=None, repr=False
    )  # of `overall`: key, limit, newly denied `count`
    watched: Watched | None = field(default=None, repr=False)
    decide_again: "Callable[[Plan], pl.DataFrame] | None" = field(default=None, repr=False, compare=False)

    @cached_property
    def _impacts(self) -> list[Impact]:
        return [each.impact for each in ([self.overall] if self.overall else self.policies) if each.impact]

    @cached_property
    def keys(self) -> pl.DataFrame | None:
        """As `Impact.keys`, over all policies."""
        return merged_keys([impact.keys for impact in self._impacts]) if self._impacts else None

    @cached_property
    def summary(self) -> Summary:
        return Summary(
            sum(impact.requests for impact in self._impacts),
            sum(impact.newly_denied for impact in self._impacts),
            sum(impact.newly_allowed for impact in self._impacts),
            0 if self.keys is None else len(self.keys),
        )

    @property
    def replayed(self) -> tuple[PolicyPlan, ...]:
        """What was replayed as a whole, and so has delays and the details of keys."""
        return (self.overall,) if self.overall and self.is_joint else self.policies

    @property
    def newly_denied(self) -> int:
        return self.summary.newly_denied

    @property
    def newly_allowed(self) -> int:
        return self.summary.newly_allowed

    @property
    def affected_keys(self) -> int:
        return self.summary.affected_keys

    @property
    def is_refused(self) -> bool:
        """A policy that the change touches could not be replayed."""
        return any(policy.refusal and policy.change != "unchanged" for policy in self.policies)

    @property
    def not_replayed(self) -> int:
        """How many policies are empty or refused."""
        return sum(policy.state != "ok" for policy in self.policies)

    @property
    def delays_change(self) -> bool:
        return any((p.delays_before or NO_DELAYS) != (p.delays_after or NO_DELAYS) for p in self.replayed)

    @property
    def changes_nothing(self) -> bool:
        """Every policy was replayed, and no verdict or delay differs."""
        return not (self.summary.flips or self.not_replayed or self.delays_change)

    @property
    def is_redacted(self) -> bool:
        return self.show_key is not str

    @property
    def from_hash(self) -> str:
        if self.overall and self.is_joint:
            return self.overall.current.digest
        return content_hash(sorted((p.name, p.current.digest) for p in self.policies if p.change != "added"))

    @property
    def to_hash(self) -> str:
        if self.overall and self.is_joint:
            return self.overall.candidate.digest
        return content_hash(
            sorted((p.name, p.candidate.digest) for p in self.policies if p.change != "removed")
        )

    def top_keys(self, policy: PolicyPlan | None = None, count: int = 10) -> list[dict[str, Any]]:
        """`key_figures`, with each key as reports show it."""
        return [{**row, "key": self.show_key(row["key"])} for row in self.key_figures(policy, count)]

    def key_figures(self, policy: PolicyPlan | None, count: int) -> list[dict[str, Any]]:
        """Of one policy, or of all. Among named policies, `denied_by` says which newly deny each key, most first."""
        keys = self.keys if policy is None else policy.impact.keys if policy.impact else None
        rows = [] if keys is None else top_keys(keys, count)
        shown = [row["key"] for row in rows]
        if policy and policy.share and self.keys is not None:
            totals = dict(self.keys.filter(pl.col("key").is_in(shown)).select("key", "requests").iter_rows())
            rows = [{**row, "requests": totals[row["key"]]} for row in rows]
        elif self.blame is not None and (policy is None or policy is self.overall):
            limits: dict[str, list[str]] = {key: [] for key in shown}
            blamed = self.blame.filter(pl.col("key").is_in(shown)).sort(-pl.col("count"), "limit")
            for key, limit in blamed.select("key", "limit").iter_rows():
                limits[key].append(limit)
            rows = [{**row, "denied_by": limits[row["key"]]} for row in rows]
        return rows

    def identity(self, key: str, policy: PolicyPlan | None = None) -> Identity | None:
        """Who a key is, if it is among the most affected, the traffic says, and keys are not redacted."""
        owners = (
            [policy] if policy and not policy.share else [self.overall] if self.overall else self.policies
        )
        return (
            None
            if self.is_redacted
            else next((each.identities[key] for each in owners if key in each.identities), None)
        )

    def table(self) -> pl.DataFrame:
        """A row for each policy."""
        figures = (
            "requests",
            "denied_before",
            "denied_after",
            "newly_denied",
            "newly_allowed",
            "affected_keys",
        )
        rows = [
            {"policy": each.name, "state": each.state, "from": str(each.current), "to": str(each.candidate)}
            | {name: getattr(each, name) for name in figures}
            for each in (*self.policies, *filter(None, [self.overall]))
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def _tables(self) -> list[pl.DataFrame]:
        rows = [
            {"key": self.show_key(row["key"])}
            | {name: row[name] for name in ("requests", "newly_denied", "newly_allowed")}
            | who_columns(self.identity(row["key"]))
            for row in self.key_figures(None, 10)
        ]
        return [self.table(), pl.DataFrame(rows)]

    def decisions(self) -> pl.DataFrame:
        """The candidate's, a row for each request. The traffic is replayed again for them."""
        assert self.decide_again
        return self.decide_again(self)

    def gate(
        self,
        *,
        max_newly_denied: Allowance = None,
        max_newly_allowed: Allowance = None,
        max_flips: Allowance = None,
        max_affected_keys: Allowance = None,
        protect: str | Iterable[str] = (),
    ) -> Gate:
        """Each budget is a count, or a share such as "0.5%"."""
        budgets = read_budgets(
            max_newly_denied=max_newly_denied,
            max_newly_allowed=max_newly_allowed,
            max_flips=max_flips,
            max_affected_keys=max_affected_keys,
        )
        return judge(self, budgets, protect)

    def assert_acceptable(self, **budgets: Any) -> None:
        """Takes what `gate` takes, and raises `GateError` with every breach."""
        if breaches := self.gate(**budgets).breaches:
            raise GateError(breaches)


def judge(plan: Plan, budgets: Mapping[str, Budget], protected: str | Iterable[str]) -> Gate:
    """Lists every way in which the plan breaks its gate. A policy that was not replayed is one."""
    keys = key_list(protected)
    spent = list(_spent(plan, budgets))
    breaches = [*_unseen(plan), *(each for each in spent if (each.actual or 0) > (each.allowed or 0))]
    kept = [each.message for each in spent]
    if keys:
        breaches += _unprotected(plan, keys)
        unseen = len(Watchlist(keys).unseen(plan.watched.keys)) if plan.watched else 0
        kept.append(f"no protected key newly denied; {len(keys) - unseen:,} of {len(keys):,} sent requests")
    return Gate(tuple(breaches), tuple(kept), tuple(_left_open(plan, budgets, keys)))


def _unseen(plan: Plan) -> Iterator[Breach]:
    for policy in plan.policies:
        if policy.state != "ok" and (policy.change != "unchanged" or plan.not_replayed == len(plan.policies)):
            why = policy.refusal.reason if policy.refusal else "no request matched it"
            message = f"policy {policy.name} ({policy.change}) was not replayed: {why}"
            yield Breach(f"policy-{policy.state}", message, policy=policy.name)


def _spent(plan: Plan, budgets: Mapping[str, Budget]) -> Iterator[Breach]:
    summary = plan.summary
    spent = {
        "max-newly-denied": (summary.newly_denied, summary.requests, "newly denied"),
        "max-newly-allowed": (summary.newly_allowed, summary.requests, "newly allowed"),
        "max-flips": (summary.flips, summary.requests, "flipped"),
        "max-affected-keys": (summary.affected_keys, plan.traffic.keys, "keys affected"),
    }
    for rule, budget in budgets.items():
        actual, total, what = spent[rule]
        most = budget.most(total)
        allowed = f"{budget.text} of {total:,}, which is {most:,}" if budget.is_share else f"{most:,}"
        yield Breach(rule, f"{actual:,} {what}; --{rule} allows {allowed}", actual, most)


def _unprotected(plan: Plan, keys: list[str]) -> Iterator[Breach]:
    watched = plan.watched if plan.watched and plan.watched.entries.issuperset(keys) else None
    if watched and plan.summary.requests:
        check_entries(watched, keys, plan.show_key)
    if skipped := plan.traffic.reading.skipped_watched:
        message = f"{skipped:,} unreadable lines are a protected key's, and were not replayed; mend them"
        yield Breach("protect", message, actual=skipped, allowed=0)
    if watched and watched.denials is not None:
        yield from protection_breaches(watched.denials, keys, plan.show_key, plan.is_named)
        return
    own = [
        each.impact.keys.select("key", limit=pl.lit(each.name), count="newly_denied")
        for each in plan.policies
        if each.impact
    ]
    tables = [*own, *([] if plan.blame is None or plan.is_joint else [plan.blame])]
    hits = [hit for table in tables for hit in protection_breaches(table, keys, plan.show_key, plan.is_named)]
    yield from dict.fromkeys(hits)
    for policy in plan.policies if not hits else ():
        if policy.newly_denied and (
            why := _why_unchecked(plan, policy, keys, is_watched=watched is not None)
        ):
            message = f"policy {policy.name} newly denies requests that may be a protected key's: {why}"
            yield Breach("protect", message, policy=policy.name)


def _why_unchecked(plan: Plan, policy: PolicyPlan, keys: list[str], *, is_watched: bool) -> str | None:
    """Where only the policies' own keys can be looked at: the signs that a protected key goes by another name."""
    facts = policy.facts or plan.traffic
    if facts.redacted_keys and set(keys).difference(facts.redacted_keys):
        return "its trace is redacted; protect keys by the names that the trace stores"
    if not is_watched and (plan.traffic.key_label == "none" or "(" in plan.traffic.key_label):
        return f"it counts by {plan.traffic.key_label}; pass the keys to plan(..., expect_keys=...) too"
    if not is_watched and any(
        Watchlist([key]).is_malformed(key, composite=True) for key in keys if "." in key
    ):
        return "one of them is no address or network; pass the keys to plan(..., expect_keys=...) too"
    return None


def _left_open(plan: Plan, budgets: Mapping[str, Budget], keys: list[str]) -> Iterator[str]:
    """What a gate that passes cannot vouch for."""
    for policy in plan.policies:
        if policy.refusal and policy.change == "unchanged":
            yield f"{policy.name} was not replayed, and may bear on the same requests."
    yield from (note for note in plan.traffic.reading.notes if note.startswith(NOT_LOOKED_UP))
    coarse = [each for each in plan.replayed if each.change != "unchanged" and each.is_coarse]
    if not coarse:
        return
    # Against no limit the denials are all new, so their upper bound settles a budget on them.
    policy, ranged = coarse[0], ""
    if len(coarse) == 1 and str(policy.current) == "none" and policy.denied_range:
        low, high = policy.denied_range
        allowed = (
            each.most(plan.summary.requests) for rule, each in budgets.items() if rule != "max-newly-allowed"
        )
        if high is not None and (high == 0 or not (keys or "max-affected-keys" in budgets)):
            most = high + plan.newly_denied - (policy.newly_denied or 0)
            if most <= min(allowed, default=most):
                return
        ranged = (
            f" {low:,} to {high:,} would be denied,"
            if high is not None
            else f" {low:,} or more would be denied,"
        )
    yield (
        f"The timestamps are to {write_duration(plan.traffic.resolution_ms)}, which leaves this open: "
        f"with exact arrival times{ranged and ranged + ' and'} the gate might break. Log the time to the millisecond."
    )
