"""Whether a plan newly denies a protected key, and whether it could have seen that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from rewound.traffic.errors import listed, misused, quoted
from rewound.traffic.watching import Watchlist
from rewound.whatif.results.gate import Breach


@dataclass(frozen=True)
class Watched:
    """What the traffic holds of the keys that a plan was told to expect."""

    entries: frozenset[str]
    keys: Sequence[str]  # those in the traffic that an entry stands for
    denials: (
        pl.DataFrame | None
    )  # key, limit, count; None where only the policies' own keys could be looked at
    is_composite: bool


def check_entries(watched: Watched, entries: Sequence[str], show_key: Callable[[str], str]) -> None:
    """Refuses a list on which a gate would pass without having looked."""
    watchlist = Watchlist(entries)
    unseen = watchlist.unseen(watched.keys)
    for entry in unseen:
        if watchlist.is_malformed(entry, composite=watched.is_composite):
            raise misused(
                f"--protect {quoted(show_key(entry), 80)} is no address, no network and no key of this traffic; "
                "give one key, address or CIDR to each --protect or line, with any comment after a #"
            )
    if len(unseen) == len(entries):
        raise misused(
            f"no request came from any protected key ({listed(map(show_key, unseen), 5)}), so the gate could not "
            "break; check the spelling, the key column and any skipped lines, or use traffic in which one occurs"
        )


def protection_breaches(
    denials: pl.DataFrame, entries: Sequence[str], show_key: Callable[[str], str], is_named: bool
) -> Iterator[Breach]:
    hit = denials.filter(Watchlist(entries).holds_part(denials["key"]), pl.col("count") > 0).sort(
        "limit", "key"
    )
    for key, limit, count in hit.select("key", "limit", "count").iter_rows():
        message = f"protected key {show_key(key)} is newly denied {count:,} times" + f" by {limit}" * is_named
        yield Breach("protect", message, actual=count, allowed=0, policy=limit, key=show_key(key))
