"""Traffic that is ready to replay.

Every question is a job over one piece, and a way to merge two answers. So it reads the same whether the
traffic is one piece in memory, many on disk, or many on a cluster.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rewound.limiter import Spec, Strategy
from rewound.traffic import Reading
from rewound.whatif.engine import Groups, run
from rewound.whatif.engine.groups import Bools, Ints

T = TypeVar("T")
Marks: TypeAlias = NDArray[np.uint8]
UNSEEN, ALLOWED, DENIED = range(3)


@dataclass(frozen=True)
class Facts:
    """What was read."""

    requests: int
    keys: int
    first_ms: float | None
    last_ms: float | None
    reading: Reading
    key_label: str
    cost_label: str | None = None
    unit_cost: bool = True
    whole_costs: bool = True
    whole_instants: bool = True

    @property
    def resolution_ms(self) -> int:
        return self.reading.resolution_ms

    @property
    def skipped_lines(self) -> int:
        return self.reading.skipped_lines


@dataclass(frozen=True)
class Piece:
    groups: Groups
    names: pl.Series | Sequence[str]  # by key id
    flagged: Bools | None = None  # in the groups' order: the rows that the log says were denied
    split: bool = False  # its keys go on in other pieces
    _found: dict[frozenset[str], Ints] = field(default_factory=dict, repr=False)

    @cached_property
    def _names(self) -> pl.Series:
        return pl.Series("key", self.names, pl.String)

    def keys(self, groups: NDArray[Any]) -> pl.Series:
        return self._names.gather(self.groups.key_ids[groups])

    def find(self, keys: Collection[str]) -> Ints:
        """The groups of those keys that are here."""
        wanted = frozenset(keys)
        if wanted not in self._found:
            ids = self._names.is_in(list(wanted)).arg_true().to_numpy() if wanted else np.arange(0)
            self._found[wanted] = np.flatnonzero(np.isin(self.groups.key_ids, ids))
        return self._found[wanted]


class Workload(ABC):
    facts: Facts
    recorded: Spec | None = None  # a trace's own policy
    throttlekit: bool = False

    @abstractmethod
    def fold(
        self, job: Callable[[Piece], T], merge: Callable[[T, T], T], strategies: Sequence[Strategy]
    ) -> T:
        """Runs `job` on every piece and merges the answers. `strategies` lists all that the job runs."""

    @abstractmethod
    def marks(self, strategy: Strategy) -> Marks:
        """ALLOWED or DENIED for each row of the input, and UNSEEN for those that this workload leaves out."""

    @abstractmethod
    def in_input_order(
        self, job: Callable[[Piece], pl.DataFrame], strategies: Sequence[Strategy]
    ) -> Iterator[pl.DataFrame]:
        """`job` gives a row for each arrival, in the groups' order."""

    @property
    def is_one_piece(self) -> bool:
        return False


class InMemory(Workload):
    def __init__(self, facts: Facts, piece: Piece, rows: int) -> None:
        self.facts = facts
        self.piece = piece
        self._rows = rows

    @property
    def is_one_piece(self) -> bool:
        return True

    def fold(
        self, job: Callable[[Piece], T], merge: Callable[[T, T], T], strategies: Sequence[Strategy]
    ) -> T:
        return job(self.piece)

    def marks(self, strategy: Strategy) -> Marks:
        marks = np.full(self._rows, UNSEEN, np.uint8)
        marks[self.piece.groups.rows] = DENIED - run(strategy, self.piece.groups).allowed.view(np.uint8)
        return marks

    def in_input_order(
        self, job: Callable[[Piece], pl.DataFrame], strategies: Sequence[Strategy]
    ) -> Iterator[pl.DataFrame]:
        frame, order = job(self.piece), self.piece.groups.input_order
        for start in range(0, len(order), 1 << 20):
            yield frame[order[start : start + (1 << 20)]]
