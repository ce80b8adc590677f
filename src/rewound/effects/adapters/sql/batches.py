"""The rows of an `executemany`, which may come from an iterator that can be read only once."""

from collections.abc import Callable, Iterable
from itertools import islice
from operator import length_hint
from typing import Any

from rewound.effects.adapters.connecting import step_name
from rewound.effects.gateway import Scope
from rewound.effects.gateway.spies import passing

MAX_BATCH_ROWS = 1_000_000
_CELL_BYTES = 32
# A note of how many rows had been read from each iterator when the driver gave up. A replay reads as many.
_STOPS = "unfinished_batches"


def size_of(cells: list[Any]) -> int:
    """Roughly the memory that the cells take, counting the length of each text."""
    return sum(map(length_hint, cells)) + _CELL_BYTES * len(cells)


def gather(scope: Scope, rows: Any, bind: Callable[[Any], Any]) -> tuple[list[Any], Any]:
    """The list of `bind(row)` for each row, and the rows to give the driver.

    Live, the list of an iterator's rows fills as the driver reads them. `bind` gives a list or a dict of its own.
    A replay has no driver. There the second value is what the iterator raised, if anything, to raise after the call.
    """
    run = scope.run
    bound = run.buffer()

    def keep(row: Any) -> None:
        if len(bound) == MAX_BATCH_ROWS:
            scope.incomplete(f"an executemany of more than {MAX_BATCH_ROWS:,} rows")
        elif not run.over and run.grow(
            size_of([*binds.values()] if isinstance(binds := bind(row), dict) else binds)
        ):
            bound.append(binds)

    def note(row: Any, ending: BaseException | None) -> None:
        if ending is None:
            keep(row)
            stops[name] = len(bound)
        else:
            del stops[name]

    if isinstance(rows, list | tuple) or not isinstance(rows, Iterable):
        for row in islice(rows, MAX_BATCH_ROWS + 1):
            keep(row)
        return bound, rows
    name, stops = step_name(scope, "sql", "executemany"), scope.notes.setdefault(_STOPS, {})
    if not scope.replaying:
        stops[name] = 0
        return bound, passing(rows, run, note, scope)
    source = islice(rows, stops.get(name, MAX_BATCH_ROWS + 1))
    while True:
        try:
            row = next(source)
        except Exception as ending:
            return bound, None if isinstance(ending, StopIteration) else ending
        keep(row)
