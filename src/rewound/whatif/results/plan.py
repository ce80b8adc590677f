"""What a plan found, for each policy and in total, and how that is judged against a gate."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import polars as pl

from rewound.budget import Budget
from rewound.refusal import ReplayRefusedError
from rewound.whatif.measures.curves import Curve
from rewound.whatif.measures.impact import Impact
from rewound.whatif.measures.key_detail import KeyDetail
from rewound.whatif.measures.peaks import Peaks
from rewound.whatif.policies.files import Side, content_hash
from rewound.whatif.results.gate import Allowance, Breach, Gate, GateError, key_list, read_budgets
from rewound.whatif.workloads.workload import Facts

_NETWORK = re.compile(r"(\d+(\.\d+){3}|[0-9a-fA-F]*:[0-9a-fA-F:]+)/\d+")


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

    @property
    def state(self) -> Literal["ok", "empty", "refused"]:
        return "refused" if self.refusal else "ok" if self.impact else "empty"

    @property
    def requests(self) -> int:
        return self.impact.requests if self.impact else 0

    @property
    def denied_before(self) -> int | None:
        return self.impact.denied_before if self.impact else None

    @property
    def denied_after(self) -> int | None:
        return self.impact.denied_after if self.impact else None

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
    requests: int  # decisions compared: a request counts once for each policy that selects it
    newly_denied: int
    newly_allowed: int
    affected_keys: int

    @property
    def flips(self) -> int:
        return self.newly_denied + self.newly_allowed


@dataclass(frozen=True)
class Plan:
    traffic: Facts
    policies: tuple[PolicyPlan, ...]
    notes: tuple[str, ...]
    is_named: bool  # the policies came from a file, or from several traces
    show_key: Callable[[str], str] = field(default=str, repr=False)  # how reports write a key
    absent_keys: frozenset[str] = field(default=frozenset(), repr=False)  # were expected, and sent nothing

    @cached_property
    def summary(self) -> Summary:
        impacts = [policy.impact for policy in self.policies if policy.impact]
        keys = [impact.keys["key"] for impact in impacts]
        return Summary(
            sum(impact.requests for impact in impacts),
            sum(impact.newly_denied for impact in impacts),
            sum(impact.newly_allowed for impact in impacts),
            pl.concat(keys).n_unique() if len(keys) > 1 else sum(map(len, keys)),
        )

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
        return any((p.delays_before or NO_DELAYS) != (p.delays_after or NO_DELAYS) for p in self.policies)

    @property
    def changes_nothing(self) -> bool:
        """Every policy was replayed, and no verdict or delay differs."""
        return not (self.summary.flips or self.not_replayed or self.delays_change)

    @property
    def is_redacted(self) -> bool:
        return self.show_key is not str

    @property
    def from_hash(self) -> str:
        return content_hash(sorted((p.name, p.current.digest) for p in self.policies if p.change != "added"))

    @property
    def to_hash(self) -> str:
        return content_hash(
            sorted((p.name, p.candidate.digest) for p in self.policies if p.change != "removed")
        )

    def top_keys(self, policy: PolicyPlan, count: int = 10) -> list[dict[str, Any]]:
        rows = policy.impact.top_keys(count) if policy.impact else []
        return [{**row, "key": self.show_key(row["key"])} for row in rows]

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
    return Gate(
        (*_unseen(plan), *_overspent(plan, budgets), *_unprotected(plan, keys), *_unchecked(plan, keys))
    )


def _unseen(plan: Plan) -> Iterator[Breach]:
    for policy in plan.policies:
        if policy.state != "ok" and (policy.change != "unchanged" or not plan.summary.requests):
            why = policy.refusal.reason if policy.refusal else "no request matched it"
            message = f"policy {policy.name} ({policy.change}) was not replayed: {why}"
            yield Breach(f"policy-{policy.state}", message, policy=policy.name)


def _overspent(plan: Plan, budgets: Mapping[str, Budget]) -> Iterator[Breach]:
    summary = plan.summary
    spent = {
        "max-newly-denied": (summary.newly_denied, summary.requests, "newly denied"),
        "max-newly-allowed": (summary.newly_allowed, summary.requests, "newly allowed"),
        "max-flips": (summary.flips, summary.requests, "flipped"),
        "max-affected-keys": (summary.affected_keys, plan.traffic.keys, "keys affected"),
    }
    for rule, budget in budgets.items():
        actual, total, what = spent[rule]
        if actual > (most := budget.most(total)):
            allowed = f"{budget.text} of {total:,}, which is {most:,}" if budget.is_share else f"{most:,}"
            yield Breach(rule, f"{actual:,} {what}; --{rule} allows {allowed}", actual, most)


def _unprotected(plan: Plan, keys: list[str]) -> Iterator[Breach]:
    for policy in plan.policies:
        if keys and policy.impact:
            hit = policy.impact.keys.filter(pl.col("key").is_in(keys), pl.col("newly_denied") > 0).sort("key")
            for key, count in hit.select("key", "newly_denied").iter_rows():
                where = f" by {policy.name}" if plan.is_named else ""
                key = plan.show_key(key)
                message = f"protected key {key} is newly denied {count:,} times{where}"
                yield Breach("protect", message, actual=count, allowed=0, policy=policy.name, key=key)


def _unchecked(plan: Plan, keys: list[str]) -> Iterator[Breach]:
    for policy in plan.policies:
        if keys and policy.newly_denied and (why := _why_unchecked(plan, policy, keys)):
            message = f"policy {policy.name} newly denies requests that may be a protected key's: {why}"
            yield Breach("protect", message, policy=policy.name)


def _why_unchecked(plan: Plan, policy: PolicyPlan, keys: list[str]) -> str | None:
    """A protected key may simply have sent nothing. These are the signs that it goes by another name."""
    facts = policy.facts
    assert facts
    if facts.redacted_keys and set(keys).difference(facts.redacted_keys):
        return "its trace is redacted; protect keys by the names that the trace stores"
    absent = [key for key in keys if key in plan.absent_keys]
    if absent == keys and policy.current.selection.key != policy.candidate.selection.key:
        return f"it now counts by {facts.key_label}; protect values of that"
    has_composite_keys = any("," in each.facts.key_label for each in plan.policies if each.facts)
    for key in absent:
        if _NETWORK.fullmatch(key) or ("," in key and not has_composite_keys):
            return f"{plan.show_key(key)} names several keys; protect each one by itself"
    return None
