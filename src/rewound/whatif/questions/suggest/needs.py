"""How large a limit each key needs in order never to be denied, at each of several rates or periods."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import Any

import numpy as np

from rewound.limiter import PolicyError, Spec, build_strategy, parse_spec
from rewound.limiter.catalog import find_model
from rewound.whatif.engine import compiler, run, threads
from rewound.whatif.engine.groups import Floats, Groups, Ints
from rewound.whatif.measures.peaks import key_peaks
from rewound.whatif.policies.candidates import edited, set_field

MINUTE = 60_000
_PER_MINUTE = [3, 5, 7, 10, 15, 20, 25, 30, 40, 50, 60, 75, 90]
_PER_MINUTE += [60 * rate for rate in (2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100, 200, 500, 1000)]
_PERIODS = {
    1000: "second",
    10_000: "10 second",
    MINUTE: "minute",
    10 * MINUTE: "10 minute",
    60 * MINUTE: "hour",
}
_BUCKETS = {
    "gcra": "gcra {count}/1{unit} burst={burst}",
    "nginx": "nginx rate={count}r/{unit} burst={burst} nodelay",
    "token-bucket": "token-bucket capacity={burst} refill_per_sec={per_second}",
}
_FEW = 4  # A key with no more requests than this is taken to need them all.
_KEYS_AT_ONCE = 1 << 14
_SIGNATURE = "void <- ints ints floats floats floats! floats2d!"


@dataclass(frozen=True)
class Candidate:
    spec: Spec
    quick: Spec  # It decides nearly as `spec` does, and its keys never interact.
    per_minute: float


@dataclass(frozen=True)
class Shapes:
    """The limits that one strategy or dialect can express, and that traffic of this length can vouch for."""

    dialect: str
    margin: float
    span_ms: float
    resolution_ms: int

    def admitting(self, groups: Groups, keys: Ints, least_rate: int, least_burst: int) -> list[Candidate]:
        """The tightest at each rate or period that would admit these keys, had each sent `margin` times as much."""
        # A limit that takes longer to recover admits them only because the log ends.
        longest = min(max(self.span_ms / 4, MINUTE), 60 * MINUTE)
        if self.dialect in _BUCKETS:
            return self._buckets(groups, keys, longest, least_rate, least_burst)
        found, theirs = (
            [],
            groups.only(np.flatnonzero(np.isin(np.arange(len(groups.sizes)), keys).repeat(groups.sizes))),
        )
        for period, shape in self._windows().items():
            if period <= longest:
                most = key_peaks(theirs.starts, theirs.at, None, period + self.resolution_ms - 1).max()
                limit = round_up(max(self.margin * most, least_burst, least_rate * period / MINUTE))
                # A window that is estimated from two counters may see more than there were.
                while run(build_strategy(spec := edited(shape, [set_field("limit", limit)])), theirs).denied:
                    limit = round_up(limit * 1.25)
                found.append(Candidate(spec, spec, limit * MINUTE / period))
        return found

    def _buckets(
        self, groups: Groups, keys: Ints, longest: float, least_rate: int, least_burst: int
    ) -> list[Candidate]:
        rates = np.array([rate for rate in _PER_MINUTE if rate >= least_rate])
        per_ms = rates / MINUTE / self.margin
        sizes = groups.sizes[keys]
        many = keys[sizes > _FEW]
        parts = [many[at : at + _KEYS_AT_ONCE] for at in range(0, len(many), _KEYS_AT_ONCE)]
        tops = threads.spread(lambda part: backlogs(groups, part, per_ms).max(axis=0), parts, len(groups))
        most = np.max([np.full(len(rates), sizes[sizes <= _FEW].max(initial=1)), *tops], axis=0)
        # Coarse timestamps may hide that much of a burst.
        bursts = map(round_up, (self.margin * (most + per_ms * (self.resolution_ms - 1))).clip(least_burst))
        found: list[Candidate] = []
        least = float("inf")
        for rate, burst in zip(rates.tolist(), bursts, strict=True):
            if burst < least and burst / rate * MINUTE <= longest:
                least = burst
                count, unit = (rate, "m") if rate % 60 else (rate // 60, "s")
                fields = {
                    "count": count,
                    "unit": unit,
                    "burst": burst,
                    "per_second": ceil(rate / 0.06) / 1000,
                }
                spec, quick = (parse_spec(_BUCKETS[name].format(**fields)) for name in (self.dialect, "gcra"))
                found.append(Candidate(spec, quick, rate))
        return found

    def _windows(self) -> dict[int, Spec]:
        specs = {}
        for period, words in _PERIODS.items():
            try:
                specs[period] = parse_spec(f"{self.dialect} 1/{words}")
            except PolicyError:
                continue
        return specs


def dialect_named(name: str) -> str:
    dialect = find_model(name).name
    if dialect not in _BUCKETS and not Shapes(dialect, 1, 0, 1)._windows():
        raise PolicyError(f"{dialect} is not a rate and a period; choose gcra, nginx or another that is")
    return dialect


def round_up(amount: float) -> int:
    """To a number that a person would choose, which is at most a quarter larger."""
    whole = max(1, ceil(round(amount, 6)))
    step = max(1, 10 ** floor(log10(whole / 2)) // 2)
    return int(-(-whole // step) * step)


def backlogs(groups: Groups, keys: Ints, per_ms: Sequence[float] | Floats) -> Floats:
    """[key, rate]: the depth of the shallowest bucket that admits all of the key's requests."""
    rates = np.array(per_ms, float)
    deepest = np.zeros((len(keys), len(rates)))
    compiled = compiler.worth_compiling(int(groups.sizes[keys].sum()) * len(rates) // 3)
    arguments = (groups.starts, keys, groups.at, rates, np.empty(len(rates)), deepest)
    compiler.call(_fill, _SIGNATURE, arguments, compiled)
    return deepest


def load() -> None:
    compiler.compile_function(_fill, _SIGNATURE)


def _fill(starts: Any, keys: Any, at: Any, rates: Any, levels: Any, deepest: Any) -> None:
    for place in range(len(keys)):
        first = starts[keys[place]]
        for lane in range(len(rates)):
            levels[lane] = 0.0
        for index in range(first, starts[keys[place] + 1]):
            elapsed = at[index] - at[max(index - 1, first)]
            for lane in range(len(rates)):
                level = levels[lane] = max(levels[lane] - elapsed * rates[lane], 0.0) + 1.0
                deepest[place, lane] = max(deepest[place, lane], level)
