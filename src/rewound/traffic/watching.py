"""Finds the requests of some keys, such as the protected ones, whatever a limit counts by."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import polars as pl

from rewound.refusal import ReplayRefusedError
from rewound.traffic.columns import HOPS, Catalog, joined_key
from rewound.traffic.formats.layout import Column
from rewound.traffic.functions import CALL
from rewound.traffic.networks import Networks, Span, number_of, span_of
from rewound.traffic.options import Computed
from rewound.traffic.series import text_of

_LIKE_AN_ADDRESS = re.compile(r"\d+\.\d+\.\d+[./]|\d+\.\d+\.[\d*]|^[0-9a-fA-F]{1,4}:[0-9a-fA-F]{0,4}:")
_LIKE_A_LIST = re.compile(r"""[\s*;]|^["'\[]""")


class Watchlist:
    """Each entry is a key as it is, an address in any spelling, or a network."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.entries = list(entries)
        self._spans: dict[str, Span] = {}
        for entry in self.entries:
            with suppress(ValueError):
                self._spans[entry] = span_of(entry)
        # IPv4 addresses have one spelling, so they need no arithmetic.
        wide = [span for entry, span in self._spans.items() if "/" in entry or ":" in entry]
        self._networks = Networks(wide) if wide else None

    def holds(self, keys: pl.Series) -> pl.Series:
        exact = keys.is_in(self.entries).fill_null(False)
        return exact | pl.Series(self._networks.holders(keys) >= 0) if self._networks else exact

    def holds_part(self, keys: pl.Series) -> pl.Series:
        """Of a composite key, one part is enough."""
        found = self.holds(keys)
        if keys.str.contains(",", literal=True).any():
            parts = keys.str.split(",")
            for place in range(int(parts.list.len().clip(0, 8).to_numpy().max())):
                found |= self.holds(parts.list.get(place, null_on_oob=True))
        return found

    def unseen(self, keys: Iterable[str]) -> list[str]:
        """The entries that stand for none of these keys, nor for a part of one."""
        texts = {part for key in keys for part in (key, *key.split(","))}
        numbers = sorted(number for text in texts if (number := number_of(text)) is not None)

        def is_seen(first: int, last: int) -> bool:
            return bisect_left(numbers, first) < bisect_left(numbers, last + 1)

        return [
            each
            for each in self.entries
            if not (each in texts or (each in self._spans and is_seen(*self._spans[each])))
        ]

    def is_malformed(self, entry: str, *, composite: bool) -> bool:
        """Of an entry that matched nothing: whether it looks like a slip, and not like a key that was idle."""
        parts = entry.split(",") if composite else [entry]
        addresses = [part for part in parts if _LIKE_AN_ADDRESS.search(part) and not part.startswith("/")]
        if entry in self._spans:
            return False
        is_list = len(addresses) > 1 or ("," in entry and not composite) or bool(_LIKE_A_LIST.search(entry))
        return is_list or any(
            number_of(part.partition("/")[0] if composite else part) is None for part in addresses
        )


@dataclass(frozen=True, kw_only=True)
class Watching(Computed):
    """Selects the requests whose client, or any part of any key, is on the list. Its key is the value that is."""

    entries: tuple[str, ...]

    def bind(self, catalog: Catalog, keys: list[tuple[str, ...]]) -> str:
        parts = [
            name for key in keys for part in key for name in _with_arguments(catalog, catalog.as_key(part))
        ]
        # Behind a proxy, the address that connected is nobody's in particular.
        if not any(HOPS in catalog.sources(name) for name in parts if not name.startswith("\0")):
            with suppress(ReplayRefusedError):
                parts += map(catalog.as_key, catalog.key(None))
            parts += [catalog.as_key(catalog.address)] if catalog.address else []
        parts += ["user"] if "user" in catalog.columns and not all(map(_is_address, self.entries)) else []
        wanted = [
            *((name,) for name in dict.fromkeys(parts)),
            *(tuple(map(catalog.as_key, k)) for k in keys if k[1:]),
        ]
        sizes = [len(each) for each in wanted]
        inputs = tuple(name for each in wanted for name in each) or tuple(catalog.columns)[:1]
        catalog.made[name := "\0watched"] = Column(
            inputs, partial(_first_held, Watchlist(self.entries), sizes), True
        )
        return name


def _is_address(entry: str) -> bool:
    return number_of(entry.partition("/")[0]) is not None


def _with_arguments(catalog: Catalog, name: str) -> Iterator[str]:
    yield name
    for argument in catalog[name].fields if CALL.fullmatch(name) else ():
        yield from _with_arguments(catalog, argument)


def _first_held(watchlist: Watchlist, sizes: list[int], *columns: pl.Series) -> pl.Series:
    found = pl.Series(dtype=pl.String).clear(len(columns[0]))
    for start, end in reversed(list(pairwise(accumulate(sizes, initial=0)))):
        keys = joined_key([text_of(each).fill_null("-") for each in columns[start:end]])
        found = keys.zip_with(watchlist.holds(keys), found)
    return found
