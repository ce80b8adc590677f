"""What a plan found."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from rewound.refusal import ReplayRefusedError
from rewound.whatif.gate import Allowance, Gate, GateError, judge, read_budgets
from rewound.whatif.impact import Impact
from rewound.whatif.key_detail import KeyDetail
from rewound.whatif.policies import Side, content_hash
from rewound.whatif.workload import Facts

if TYPE_CHECKING:
    from rewound.whatif.studies import Study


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
    study: "Study | None" = None  # what `plan(..., study=...)` worked out while the traffic was loaded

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
