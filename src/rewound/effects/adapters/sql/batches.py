"""The rows of an `executemany`, which may come from an iterator that can be read only once."""

from collections.abc import Callable, Iterable
from itertools import islice
from operator import length_hint
from typing import Any

from rewound.effects.gateway import Scope
from rewound.effects.gateway.spies import passing

MAX_BATCH_ROWS = 1_000_000
_CELL_BYTES = 32


def size_of(cells: list[Any]) -> int:
    """Roughly the memory that the cells take, counting the length of each text."""
    return sum(map(length_hint, cells)) + _CELL_BYTES * len(cells)


def gather(scope: Scope, rows: Any, bind: Callable[[Any], Any]) -> tuple[list[Any], Any]:
    """The list of `bind(row)` for each row, and the rows to give the driver.

    Live, the list of an iterator's rows fills as the driver reads them. `bind` gives a list or a dict of its own.
    """
    run = scope.run
    bound = run.buffer()

    def keep(row: Any, ending: BaseException | None = None) -> None:
        if ending is not None or run.over:
            return
        if len(bound) == MAX_BATCH_ROWS:
            scope.incomplete(f"an executemany of more than {MAX_BATCH_ROWS:,} rows")
        elif run.grow(size_of([*binds.values()] if isinstance(binds := bind(row), dict) else binds)):
            bound.append(binds)

    if isinstance(rows, Iterable) and not isinstance(rows, list | tuple) and not scope.replaying:
        return bound, passing(rows, run, keep, scope)
    for row in islice(rows, MAX_BATCH_ROWS + 1):
        keep(row)
    return bound, rows
