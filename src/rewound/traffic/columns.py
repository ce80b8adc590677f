"""A layout's columns by name: finding the one that the user means, and working it out from fields."""

import re
from collections.abc import Callable, Iterable, Sequence

import polars as pl

from rewound.traffic.errors import ambiguous, choices, listed, misused
from rewound.traffic.formats.layout import Column, Layout, first_given
from rewound.traffic.names import client_columns, plain, time_columns


class Catalog:
    def __init__(self, layout: Layout, file: str, search: Callable[[str], bool]) -> None:
        """`search` says whether any line has a field that the first lines lack."""
        self._search: Callable[[str], bool] | None = search
        self.layout = layout
        self.file = file
        self.columns = layout.server.columns(layout.fields) if layout.server else {}
        for name in layout.fields:
            if not (layout.server and name.startswith("_")):
                self.columns.setdefault(name, Column((name,), first_given))

    def forget_search(self) -> None:
        self._search = None

    def find(self, typed: str, option: str) -> str:
        typed = typed.strip()
        if typed in self.columns:
            return typed
        alike = [name for name in self.columns if plain(name) == plain(typed) != ""]
        if len(alike) > 1:
            raise ambiguous(f"{option} {typed} could be {listed(alike)} in {self.file}; spell it exactly")
        if not alike:
            if self.layout.open_ended and self._search and self._search(typed):
                self.columns[typed] = Column((typed,), first_given)
                return typed
            raise misused(f"{option}: {self.file} has no column {typed!r}. {choices(typed, self.columns)}")
        return alike[0]

    def find_all(self, typed: str, option: str, separator: str) -> tuple[str, ...]:
        parts = [typed] if typed.strip() in self.columns else re.split(separator, typed)
        return tuple(self.find(part, option) for part in parts)

    def key(self, typed: str | None) -> tuple[str, ...]:
        """The columns of the key; none for one shared key."""
        if typed is not None:
            return () if typed.strip().lower() == "none" else self.find_all(typed, "--key", ",")
        if self.layout.server and "client" in self.columns:
            return ("client",)
        obvious = client_columns(
            [name for name in self.columns if not (self.layout.server and name == "host")]
        )
        return (
            self._only(obvious, "who sent the request", "--key", ", or pass --key none for one shared key"),
        )

    def cost(self, typed: str | None) -> tuple[str, ...]:
        """The columns whose sum is the cost; none if each request costs 1."""
        if typed is None:
            obvious = [name for name in self.columns if plain(name) == "cost" and not self.layout.server]
            return (self._only(obvious, "what a request costs", "--cost"),) if obvious else ()
        return () if typed.strip().lower() in ("none", "1") else self.find_all(typed, "--cost", r"\+")

    def time(self, typed: str | None) -> tuple[str, ...]:
        """The column of the time, or those of the date and of the time of day."""
        if typed is not None:
            return self.find_all(typed, "--time", "[+,]")
        if self.layout.server and "time" in self.columns:
            return ("time",)
        return (self._only(time_columns(self.columns), "when the request came", "--time"),)

    def fields(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(field for name in names for field in self.columns[name].fields))

    def _only(self, obvious: Sequence[str], meaning: str, option: str, more: str = "") -> str:
        # A header that is repeated gets its place as a suffix.
        obvious = [*obvious, *(name for name in self.columns if name.rpartition("#")[0] in obvious)]
        if len(obvious) == 1:
            return obvious[0]
        if obvious:
            raise ambiguous(
                f"{self.file} has several columns that could say {meaning}: {listed(obvious)}. "
                f"Choose one with {option}"
            )
        raise ambiguous(
            f"no column of {self.file} plainly says {meaning}. "
            f"Choose from {listed(self.columns)} with {option}{more}"
        )


class Values:
    """The columns of some parsed lines, each worked out once."""

    def __init__(self, catalog: Catalog, fields: pl.DataFrame) -> None:
        self._catalog = catalog
        self._fields = fields
        self._made: dict[str, pl.Series] = {}

    def __len__(self) -> int:
        return self._fields.height

    def __getitem__(self, name: str) -> pl.Series:
        if name not in self._made:
            self._made[name] = self.make(self._catalog.columns[name]).alias(name)
        return self._made[name]

    def make(self, column: Column) -> pl.Series:
        return column.make(*map(self._fields.get_column, column.fields))
