"""Runs a strategy on several nodes, each with its own state for every key."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewound.limiter import Strategy
from rewound.whatif.engine.groups import Carry, Groups, Ints, stable_order, take
from rewound.whatif.engine.runner import Decisions, run


def by_node(nodes: NDArray[Any]) -> Iterator[tuple[int, Ints]]:
    """Each node that occurs, and its positions in ascending order."""
    order, sizes = stable_order(nodes), np.bincount(nodes)
    ends = sizes.cumsum()
    for node in np.flatnonzero(sizes).tolist():
        yield node, order[ends[node] - sizes[node] : ends[node]]


def run_on_nodes(
    strategy: Strategy, groups: Groups, nodes: NDArray[Any], columns: bool, distributions: bool
) -> Decisions:
    """`nodes` has the node of each of the groups' arrivals, of which there is at least one."""
    key_ids, digest = groups.key_ids.repeat(groups.sizes), strategy.spec.digest
    allowed, kept, counted = np.empty(len(groups), bool), dict[str, Any](), []
    for node, positions in by_node(nodes):
        keys, name, carry = take(key_ids, positions), f"{digest} on {node}", groups.carry
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        own = replace(
            groups,
            key_ids=keys[firsts],
            starts=np.append(firsts, len(keys)),
            rows=take(groups.rows, positions),
            at=take(groups.at, positions),
            cost=None if groups.cost is None else take(groups.cost, positions),
            carry=carry and Carry({digest: carry.before[name]} if name in carry.before else {}),
            together=None,
        )
        decided = run(strategy, own, columns=columns, distributions=distributions)
        if carry and own.carry and own.carry.after:
            carry.after[name] = own.carry.after[digest]
        allowed[positions] = decided.allowed
        for column, values in decided.columns.items():
            kept.setdefault(column, np.empty(len(groups)))[positions] = values
        counted.append({measure: each.compacted() for measure, each in decided.distributions.items()})
    return Decisions(
        allowed, kept, {name: reduce(add, (each[name] for each in counted)) for name in counted[0]}
    )
