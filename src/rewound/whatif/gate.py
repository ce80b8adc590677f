"""Budgets for a plan. A gate never passes on what it did not see."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import polars as pl

from rewound.budget import Budget

if TYPE_CHECKING:
    from rewound.whatif.results import Plan, PolicyPlan

Allowance: TypeAlias = int | str | None

_NETWORK = re.compile(r"(\d+(\.\d+){3}|[0-9a-fA-F]*:[0-9a-fA-F:]+)/\d+")


@dataclass(frozen=True)
class Breach:
    rule: str
    message: str
    actual: int | None = None
    allowed: int | None = None
    policy: str | None = None
    key: str | None = None


@dataclass(frozen=True)
class Gate:
    breaches: tuple[Breach, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.breaches


class GateError(AssertionError):
    def __init__(self, breaches: tuple[Breach, ...]) -> None:
        super().__init__(breaches)
        self.breaches = breaches

    def __str__(self) -> str:
        return "the plan is not acceptable:" + "".join(f"\n  {breach.message}" for breach in self.breaches)


def read_budgets(**allowances: Allowance) -> dict[str, Budget]:
    rules = {name.replace("_", "-"): value for name, value in allowances.items()}
    return {rule: Budget.read(value, f"--{rule}") for rule, value in rules.items() if value is not None}


def key_list(keys: str | Iterable[object]) -> list[str]:
    """One key or several. Keys are text, even where a table holds them as numbers."""
    return [keys] if isinstance(keys, str) else list(dict.fromkeys(map(str, keys)))


def judge(plan: "Plan", budgets: Mapping[str, Budget], protected: str | Iterable[str]) -> Gate:
    keys = key_list(protected)
    return Gate(
        (*_unseen(plan), *_overspent(plan, budgets), *_unprotected(plan, keys), *_unchecked(plan, keys))
    )


def _unseen(plan: "Plan") -> Iterator[Breach]:
    for policy in plan.policies:
        if policy.state != "ok" and (policy.change != "unchanged" or not plan.summary.requests):
            why = policy.refusal.reason if policy.refusal else "no request matched it"
            message = f"policy {policy.name} ({policy.change}) was not replayed: {why}"
            yield Breach(f"policy-{policy.state}", message, policy=policy.name)


def _overspent(plan: "Plan", budgets: Mapping[str, Budget]) -> Iterator[Breach]:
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


def _unprotected(plan: "Plan", keys: list[str]) -> Iterator[Breach]:
    for policy in plan.policies:
        if keys and policy.impact:
            hit = policy.impact.keys.filter(pl.col("key").is_in(keys), pl.col("newly_denied") > 0).sort("key")
            for key, count in hit.select("key", "newly_denied").iter_rows():
                where = f" by {policy.name}" if plan.is_named else ""
                key = plan.show_key(key)
                message = f"protected key {key} is newly denied {count:,} times{where}"
                yield Breach("protect", message, actual=count, allowed=0, policy=policy.name, key=key)


def _unchecked(plan: "Plan", keys: list[str]) -> Iterator[Breach]:
    for policy in plan.policies:
        if keys and policy.newly_denied and (why := _why_unchecked(plan, policy, keys)):
            message = f"policy {policy.name} newly denies requests that may be a protected key's: {why}"
            yield Breach("protect", message, policy=policy.name)


def _why_unchecked(plan: "Plan", policy: "PolicyPlan", keys: list[str]) -> str | None:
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
