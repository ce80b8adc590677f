"""Gives each request a node, and replays logs with separate counters on each node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rewound.limiter import Strategy, build_strategy
from rewound.limiter.fields import whole
from rewound.traffic import Selection
from rewound.traffic.errors import clipped, misused
from rewound.traffic.nodes import LABEL, Nodes
from rewound.whatif.engine import Decisions, Groups, run
from rewound.whatif.engine.groups import Ints, take
from rewound.whatif.engine.nodes import run_on_nodes
from rewound.whatif.policies.sets import Limit, Limits, LimitSet
from rewound.whatif.workloads.joint import JointWorkload
from rewound.whatif.workloads.workload import DENIED, Logs, Marks, Piece, Workload

T = TypeVar("T")
_Marked = list[tuple[Ints, NDArray[np.uint8]]]
MOST = 1000
_ASSUMED = {
    "round-robin": "dealt round-robin, in order of arrival",
    "random": "dealt at random, with a fixed seed",
}


@dataclass(frozen=True)
class Balancing:
    count: int | None
    way: str | None  # a key of `_ASSUMED`, or a column; None for the obvious column, or else round-robin

    @staticmethod
    def read(replicas: int | str | None, balance: str | None) -> "Balancing | None":
        """None for one node."""
        try:
            count = None if replicas is None else whole(1, MOST)(replicas)
        except ValueError:
            raise misused(
                f"--replicas takes a whole number from 1 to {MOST:,}, not {clipped(str(replicas), 40)!r}; "
                "to take the node from a column, name it with --balance"
            ) from None
        if balance is not None and not balance.strip():
            raise misused("--balance is empty; give it round-robin, random or the column that names the node")
        if count is None and balance in _ASSUMED:
            raise misused(f"--balance {balance} needs the number of nodes; add --replicas N")
        return None if count == 1 or (count, balance) == (None, None) else Balancing(count, balance)

    @property
    def selection(self) -> Nodes:
        return Nodes(column=None if self.way in _ASSUMED else self.way, guesses=self.way is None)

    def applied(self, logs: Logs) -> Logs:
        """`logs` must have been read with `selection`, and in order of time."""
        nodes, note = self._deal(logs)
        dealt = replace(logs, nodes=nodes)
        return replace(dealt, workload=cache(lambda selection: _Replicated(dealt, selection, note)))

    def _deal(self, logs: Logs) -> tuple[NDArray[np.uint16], str]:
        """Each row's node, and the note that says where it is from."""
        nodes, names, column, unnamed = logs.by_row(np.uint16), list[str](), "", 0
        for stretch in logs.stretches():
            view = stretch.views[self.selection]
            if not (column := view.key_label.removeprefix(LABEL)):
                break
            if len(view.keys) > MOST:
                raise misused(
                    f"the column {column} names over {MOST:,} nodes; choose another with --balance, "
                    "or pass --balance round-robin"
                )
            names, ids = view.keys.to_list(), view.key_ids.take(stretch.picks)
            nodes[stretch.rows] = ids
            unnamed += int(np.count_nonzero(ids == names.index(""))) if "" in names else 0
        if any(names):
            return nodes, self._from_column(column, len(list(filter(None, names))), unnamed)
        if self.selection.column or not self.count:
            raise misused(f"--balance: no request has a value in {self.way}; name another column")
        done, chance = 0, np.random.default_rng(0)
        for stretch in logs.stretches():
            turns = np.arange(done, done := done + len(stretch.rows))
            nodes[stretch.rows] = (
                chance.random(len(turns)) * self.count if self.way == "random" else turns % self.count
            )
        return nodes, (
            f"Each of {self.count:,} replicas has its own counters. Requests are assumed to be "
            f"{_ASSUMED[self.way or 'round-robin']}; a client that sticks to one replica is denied as if there "
            "were no others. If the log names the node, give its column with --balance."
        )

    def _from_column(self, column: str, count: int, unnamed: int) -> str:
        note = (
            f"Each replica has its own counters, and the column {column} names a request's: it has {count:,}."
        )
        if unnamed:
            note += f" The requests that name none ({unnamed:,}) count on one more."
        if self.count not in (None, count):
            note += f" To replay {self.count:,} instead, pass --balance round-robin."
        return note


class _Replicated(Workload):
    def __init__(self, logs: Logs, selection: Selection, note: str) -> None:
        self._logs, self._selection = logs, selection
        self._view = JointWorkload(logs.workload(selection), logs)
        facts = self._view.facts
        self.facts = replace(
            facts, reading=replace(facts.reading, notes=(*facts.reading.notes, note)), is_replicated=True
        )

    @property
    def is_one_piece(self) -> bool:
        return self._view.is_one_piece

    def _bound(
        self, job: Callable[[Piece], T], strategies: Sequence[Strategy]
    ) -> tuple[Callable[[Piece], T], list[Strategy]]:
        """Where keys interact across pieces, the policy runs as a set of one limit, in order of time."""
        sets = {
            each.spec.digest: build_strategy(
                LimitSet(Limits((Limit("", each.spec, self._selection, ""),), ""))
            )
            for each in strategies
            if each.keys_interact and not self.is_one_piece
        }
        assert self._logs.nodes is not None
        bound = partial(_on_nodes, self._logs.nodes, sets, job)
        return bound, [sets.get(each.spec.digest, each) for each in strategies]

    def fold(
        self, job: Callable[[Piece], T], merge: Callable[[T, T], T], strategies: Sequence[Strategy]
    ) -> T:
        bound, strategies = self._bound(job, strategies)
        return self._view.fold(bound, merge, strategies)

    def marks(self, strategy: Strategy) -> Marks:
        marks = self._logs.by_row(np.uint8)

        def keep(*answers: _Marked) -> _Marked:
            for rows, found in chain(*answers):
                marks[rows] = found
            return []

        keep(self.fold(partial(_marks, strategy), keep, [strategy]))
        return marks

    def in_input_order(
        self, job: Callable[[Piece], pl.DataFrame], strategies: Sequence[Strategy]
    ) -> Iterator[pl.DataFrame]:
        return self._view.in_input_order(*self._bound(job, strategies))


def _marks(strategy: Strategy, piece: Piece) -> _Marked:
    return [(piece.groups.rows, DENIED - run(strategy, piece.groups).allowed.view(np.uint8))]


def _on_nodes(
    nodes: NDArray[np.uint16], sets: Mapping[str, Strategy], job: Callable[[Piece], T], piece: Piece
) -> T:
    def answer(strategy: Strategy, groups: Groups, columns: bool, distributions: bool) -> Decisions | None:
        if strategy.is_shared or not len(groups):
            return None
        if limits := sets.get(strategy.spec.digest):
            together = replace(groups, together=piece.groups.together)
            return run(limits, together, columns=columns, distributions=distributions)
        return run_on_nodes(strategy, groups, take(nodes, groups.rows), columns, distributions)

    return job(replace(piece, groups=replace(piece.groups, together=answer)))
