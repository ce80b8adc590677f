"""Lets a result show as a table in a notebook."""

from abc import ABC, abstractmethod

import polars as pl

from rewound.traffic.identities import Identity


class Tabular(ABC):
    @abstractmethod
    def table(self) -> pl.DataFrame:
        """The result's figures."""

    def _tables(self) -> list[pl.DataFrame]:
        return [self.table()]

    def _repr_html_(self) -> str:
        with pl.Config(
            tbl_rows=50, fmt_str_lengths=120, tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True
        ):
            return "".join(each._repr_html_() for each in self._tables() if each.height)


def who_columns(who: Identity | None) -> dict[str, str | None]:
    paths = who and ", ".join(path for path, _ in who.paths)
    return {"user_agent": (who and who.user_agent) or None, "paths": paths or None}
