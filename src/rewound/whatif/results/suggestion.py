"""What `suggest` found."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from rewound.limiter import Spec
from rewound.traffic import Selection
from rewound.traffic.identities import Identity
from rewound.whatif.results.tabular import Tabular, who_columns
from rewound.whatif.workloads.workload import Facts


@dataclass(frozen=True)
class Proposal:
    """One limit, and what it denies while all of them act together."""

    name: str
    policy: Spec
    kind: str  # of the requests that it counts: all, pages, assets or logins
    where: str | None
    denied: int
    affected_keys: int


@dataclass(frozen=True)
class Client:
    key: str  # as reports show it
    requests: int
    denied_by: Mapping[str, int]
    is_outlier: bool
    why: str
    identity: Identity | None

    @property
    def denied(self) -> int:
        return sum(self.denied_by.values())


@dataclass(frozen=True)
class Suggestion(Tabular):
    traffic: Facts
    limits: tuple[Proposal, ...]
    clients: tuple[Client, ...]  # the busy ones, and any other that is denied
    margin: float
    notes: tuple[str, ...]
    settings: str | None  # the limits in the words of the software that they model
    view: Selection  # what the reading options chose
    is_redacted: bool

    @property
    def outliers(self) -> list[Client]:
        return [each for each in self.clients if each.is_outlier]

    @property
    def left_alone(self) -> list[Client]:
        return [each for each in self.clients if not each.is_outlier]

    @property
    def policies(self) -> dict[str, Any]:
        """As a policy file has them, and as `plan` takes them."""
        limiters = {}
        for limit in self.limits:
            wheres = [each for each in (self.view.where, limit.where) if each]
            where = " AND ".join(f"({each})" if len(wheres) > 1 else each for each in wheres)
            entry = {
                "policy": str(limit.policy),
                "key": self.view.key,
                "cost": self.view.cost,
                "where": where,
            }
            limiters[limit.name] = {name: text for name, text in entry.items() if text}
        return {"limiters": limiters or {"all": {"policy": "none"}}}

    def table(self) -> pl.DataFrame:
        """A row for each limit."""
        kinds = {
            "limit": pl.String,
            "policy": pl.String,
            "where": pl.String,
            "denied": int,
            "affected_keys": int,
        }
        rows = [
            (each.name, str(each.policy), each.where, each.denied, each.affected_keys) for each in self.limits
        ]
        return pl.DataFrame(rows, kinds, orient="row")

    def _tables(self) -> list[pl.DataFrame]:
        rows = [
            {name: getattr(each, name) for name in ("key", "is_outlier", "why", "requests", "denied")}
            | who_columns(each.identity)
            for each in self.clients
        ]
        return [self.table(), pl.DataFrame(rows, infer_schema_length=None)]
