"""Finds out who some keys of a workload are."""

from collections.abc import Collection
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from rewound.traffic.identities import Identity, identify
from rewound.whatif.engine.groups import Groups, Ints
from rewound.whatif.workloads.workload import Piece, Workload

_MOST_ROWS = 20_000
_known: WeakKeyDictionary[Workload, dict[str, Identity | None]] = WeakKeyDictionary()


def identities(workload: Workload, keys: Collection[str]) -> dict[str, Identity]:
    """Of those keys that the traffic says something about."""
    places, known = workload.facts.reading.places, _known.setdefault(workload, {})
    if places is not None and (new := frozenset(keys).difference(known)):
        known |= dict.fromkeys(new) | identify(places, workload.fold(partial(_rows, new), _joined, []))
    return {key: who for key in keys if (who := known.get(key))}


def some_rows(groups: Groups, group: int) -> Ints:
    """Spread evenly over the key's requests."""
    rows = groups.rows[groups.starts[group] : groups.starts[group + 1]]
    return rows[:: len(rows) // _MOST_ROWS + 1].copy()


def _rows(keys: frozenset[str], piece: Piece) -> dict[str, Ints]:
    found = piece.find(keys)
    return {key: some_rows(piece.groups, group) for key, group in zip(piece.keys(found), found, strict=True)}


def _joined(some: dict[str, Ints], others: dict[str, Ints]) -> dict[str, Ints]:
    return some | {key: np.append(some[key], rows) if key in some else rows for key, rows in others.items()}
