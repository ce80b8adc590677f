"""Budgets for a plan. A gate never passes on what it did not see."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, TypeAlias

import polars as pl

from rewound.refusal import Reason, ReplayRefusedError

if TYPE_CHECKING:
    from rewound.whatif.results import Plan

Allowance: TypeAlias = int | str | None


@dataclass(frozen=True)
class Budget:
    """A count, or a share of some total."""

    text: str
    amount: Fraction
    is_share: bool

    @staticmethod
    def read(value: int | str, name: str) -> "Budget":
        text = str(value).replace(" ", "")
        if re.fullmatch(r"\d{1,18}|\d{1,3}([,_]\d{3}){1,5}", text):
            return Budget(text, Fraction(re.sub("[,_]", "", text)), False)
        if re.fullmatch(r"(\d{1,3}(\.\d{0,18})?|\.\d{1,18})%", text) and Fraction(text[:-1]) <= 100:
            return Budget(text, Fraction(text[:-1]) / 100, True)
        message = f"{name} takes a count such as 100 or a share such as 0.5%, not {text[:40]!r}"
        raise ReplayRefusedError(Reason.USAGE, message)

    def most(self, total: int) -> int:
        return int(self.amount * total if self.is_share else self.amount)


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


def judge(plan: "Plan", budgets: Mapping[str, Budget], protected: Iterable[str]) -> Gate:
    return Gate((*_unseen(plan), *_overspent(plan, budgets), *_unprotected(plan, list(protected))))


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
                yield Breach(
                    "protect",
                    f"protected key {key} is newly denied {count:,} times{where}",
                    count,
                    0,
                    policy.name,
                    key,
                )
