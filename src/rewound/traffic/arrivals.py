"""Requests in columns: a batch at a time, or all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rewound.traffic.options import ReadOptions
from rewound.traffic.tally import Reading, Tally


@dataclass(frozen=True)
class View:
    """The columns of a batch that belong to one selection."""

    key: str
    cost: str | None
    selected: str | None
    key_label: str
    cost_label: str | None


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame
    tally: Tally


@dataclass(frozen=True, kw_only=True, eq=False)
class Arrivals:
    """Requests in input order. Row `i` came from `keys[key_ids[i]]` at `at[i]` epoch milliseconds."""

    keys: pl.Series
    key_ids: NDArray[np.uint32]
    at: NDArray[np.float64]
    cost: NDArray[np.float64] | None = None
    selected: NDArray[np.bool_] | None = None
    flags: tuple[NDArray[np.bool_], ...] = ()
    key_label: str
    cost_label: str | None = None
    reading: Reading
    origin: tuple[Any, ReadOptions] | None = None

    def __len__(self) -> int:
        return len(self.at) if self.selected is None else int(np.count_nonzero(self.selected))


class Collector:
    """Joins batches into one array a column. Keys are numbered in the order in which they first appear."""

    def __init__(self, views: Sequence[View], flags: Sequence[str], expected_rows: int) -> None:
        self._keys = {view.key: pl.Categories.random() for view in views}
        self._types = {name: pl.Categorical(categories) for name, categories in self._keys.items()}
        kinds: dict[str, type] = {"at": np.float64}
        kinds |= dict.fromkeys(self._keys, np.uint32)
        kinds |= {view.cost: np.float64 for view in views if view.cost}
        kinds |= {view.selected: np.bool_ for view in views if view.selected}
        kinds |= dict.fromkeys(flags, np.bool_)
        # Pages that are never written cost nothing, so a generous guess is cheaper than growing.
        self._arrays: dict[str, NDArray[Any]] = {
            name: np.empty(expected_rows * 3 // 2, kind) for name, kind in kinds.items()
        }
        # Polars forgets a numbering as soon as no column uses it.
        self._in_use = [pl.Series(dtype=kind) for kind in self._types.values()]
        self._rows = 0

    def add(self, frame: pl.DataFrame) -> None:
        start, end = self._rows, self._rows + frame.height
        for name, array in self._arrays.items():
            if end > len(array):
                self._arrays[name] = np.empty(end * 2, array.dtype)
                self._arrays[name][:start] = array[:start]
            column = frame.get_column(name)
            if name in self._types:
                column = column.cast(self._types[name]).to_physical()
            self._arrays[name][start:end] = column.to_numpy()
        self._rows = end

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array[: self._rows] for name, array in self._arrays.items()}

    def keys(self) -> dict[str, pl.Series]:
        return {name: categories.to_series().alias("key") for name, categories in self._keys.items()}
