"""Finds the column that says which worker or node served a request."""

from dataclasses import dataclass
from itertools import chain

import polars as pl

from rewound.traffic.columns import Catalog
from rewound.traffic.errors import ambiguous, listed
from rewound.traffic.formats.layout import Column
from rewound.traffic.names import plain
from rewound.traffic.options import Computed
from rewound.traffic.series import text_of

# Not `pid`: nginx's workers share their zones. Not `upstream_addr`: a denied request has none.
_OBVIOUS = {
    scope + kind + ending
    for scope in ("", "kubernetes", "k8s")
    for kind in ("node", "replica", "worker", "pod", "instance")
    for ending in ("", "id", "name")
}
LABEL = "node:"


@dataclass(frozen=True)
class Nodes(Computed):
    """Its key is the node's name, or empty. Its label is `LABEL` and the column's name, if there is one."""

    column: str | None = None
    guesses: bool = False

    def bind(self, catalog: Catalog, keys: list[tuple[str, ...]]) -> str:
        column = catalog.find(self.column, "--balance") if self.column else None
        if self.guesses:
            # In a table, a hostname may as well be the client's or the site's.
            obvious = _OBVIOUS | ({"hostname"} if catalog.layout.server else set())
            found = [name for name in catalog.columns if plain(name) in obvious and (name,) not in keys]
            if len(found) > 1:
                raise ambiguous(
                    f"{catalog.file} has several columns that could name the node: {listed(found)}. "
                    "Choose one with --balance, or pass --balance round-robin"
                )
            column = next(iter(found), None)
        # With no column, one that is read anyway gives the number of rows.
        source = (column or next(chain(*keys, catalog.columns)),)
        name = f"\0{LABEL}{column or ''}"
        catalog.made[name] = Column(source, _names if column else _blanks, of_columns=True)
        return name


def _names(values: pl.Series) -> pl.Series:
    return text_of(values).fill_null("").replace("-", "")


def _blanks(values: pl.Series) -> pl.Series:
    return pl.Series([""]).new_from_index(0, len(values))
