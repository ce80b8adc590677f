"""Picks the few limits that turn most of the outliers' requests away."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rewound.limiter import Spec, build_strategy
from rewound.whatif.engine import run
from rewound.whatif.engine.groups import Bools, Groups, Ints
from rewound.whatif.questions.suggest.needs import Shapes

MOST_LIMITS = 4
_NEARLY = 0.985  # A looser or a simpler limit is taken if it does this much of the best one's work.
_WORTH_A_LIMIT = 0.1
_APART = 3  # Two limits on one kind differ in rate by at least this factor.
# The least rate a minute and the least burst, in pages or logins, however little one log's clients needed.
_LEAST = {"logins": (3, 10)}
_LEAST_OTHERWISE = (10, 30)
_BARELY, _CHEAP = 0.2, 0.9


@dataclass(frozen=True)
class Option:
    kind: str
    spec: Spec
    per_minute: float
    denied: Bools  # of the outliers' requests of all kinds, in their order


def choose(
    views: Mapping[str, Groups], masks: Mapping[str, Bools], apart: Bools, shapes: Shapes
) -> tuple[dict[str, Option], Bools]:
    """The limits by name, and the outliers. Those that are barely denied count as ordinary, if that costs little."""
    chosen, denied = _best(views, masks, apart, shapes)
    clearly = apart.copy()
    clearly[apart] = denied >= _BARELY * views["all"].sizes[apart]
    if clearly.any() and denied[~clearly[apart]].any():
        looser, left = _best(views, masks, clearly, shapes)
        if left.sum() >= _CHEAP * denied[clearly[apart]].sum():
            return _named(looser), clearly
    return _named(chosen), apart


def _options(
    views: Mapping[str, Groups], masks: Mapping[str, Bools], apart: Bools, shapes: Shapes
) -> list[Option]:
    """`views` has each kind's requests, and `masks` which of all requests those are. `apart` marks the outliers."""
    every = views["all"]
    theirs = np.flatnonzero(apart.repeat(every.sizes))
    per_page = every.sizes[~apart].sum() / max(1, views.get("pages", every).sizes[~apart].sum())
    found = []
    for kind, groups in views.items():
        among = np.arange(len(theirs)) if kind == "all" else np.flatnonzero(masks[kind][theirs])
        if not len(among):
            continue
        scale = 1 if kind in ("pages", "logins") else per_page
        least = [round(scale * each) for each in _LEAST.get(kind, _LEAST_OTHERWISE)]
        own = every.only(theirs[among])
        for candidate in shapes.admitting(groups, np.flatnonzero(~apart), *least):
            denied = np.zeros(len(theirs), bool)
            denied[among] = ~run(build_strategy(candidate.quick), own).allowed
            if not denied.any():
                continue
            found.append(Option(kind, candidate.spec, candidate.per_minute, denied))
    return found


def _best(
    views: Mapping[str, Groups], masks: Mapping[str, Bools], apart: Bools, shapes: Shapes
) -> tuple[list[Option], Ints]:
    """The limits, and about how many of each outlier's requests they deny.

    A limit earns its place by the requests that it adds, or by the outliers that it alone stops.
    """
    offered, sizes = _options(views, masks, apart, shapes), views["all"].sizes[apart]
    chosen: list[Option] = []
    left, starts = np.ones(sizes.sum(), bool), sizes.cumsum() - sizes

    def worth(option: Option) -> float:
        more = np.add.reduceat(option.denied & left, starts, dtype=np.int64)
        return float(more.sum() / sizes.sum() + (more / sizes).mean())

    while offered and len(chosen) < MOST_LIMITS:
        worths = list(map(worth, offered))
        if max(worths) < (_WORTH_A_LIMIT if chosen else 0):
            break
        near = (each for each, its in zip(offered, worths, strict=True) if its >= _NEARLY * max(worths))
        chosen.append(taken := max(near, key=lambda each: (each.kind == "all", each.per_minute)))
        left &= ~taken.denied
        offered = [
            each
            for each in offered
            if each.kind != taken.kind or not 1 / _APART < each.per_minute / taken.per_minute < _APART
        ]
    return chosen, np.add.reduceat(~left, starts, dtype=np.int64)


def _named(chosen: list[Option]) -> dict[str, Option]:
    """By kind. Of several on one kind, the fastest is for bursts."""
    names = {}
    for option in chosen:
        rates = sorted((each.per_minute for each in chosen if each.kind == option.kind), reverse=True)
        ending = ("-bursts", "", "-sustained", "-slowest")[rates.index(option.per_minute) + (len(rates) == 1)]
        names[option.kind + ending] = option
    return names
