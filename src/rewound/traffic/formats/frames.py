"""Tables that already have columns: Parquet, and Polars and pandas DataFrames."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from rewound.traffic.formats.layout import Layout


@dataclass(frozen=True, kw_only=True)
class Frame(Layout):
    types: tuple[pl.DataType, ...]

    def parse(self, data: pl.LazyFrame, fields: Sequence[str]) -> pl.DataFrame:
        return data.select(pl.nth(self.fields.index(name)) for name in fields).collect()


def frame_layout(frame: pl.LazyFrame, name: str) -> Frame:
    schema = frame.collect_schema()
    return Frame(name=name, fields=tuple(schema), types=tuple(schema.values()))


def flattened(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Structs become columns with dotted names."""
    while structs := [name for name, kind in frame.collect_schema().items() if isinstance(kind, pl.Struct)]:
        frame = frame.unnest(structs, separator=".")
    return frame


def is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return isinstance(value, pl.DataFrame | pl.LazyFrame) or bool(
        pandas and isinstance(value, pandas.DataFrame)
    )


def polars_frame(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    # `pl.from_pandas` needs pyarrow, which pandas itself does not.
    columns = {str(name): _from_pandas(column) for name, column in frame.items()}
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is not None or values.dtype.kind == "M":
            columns.setdefault("time" if name is None else str(name), _from_pandas(values.to_series()))
    return pl.DataFrame(columns)


def _from_pandas(column: Any) -> pl.Series:
    if getattr(column.dtype, "tz", None):
        return _from_pandas(column.dt.tz_convert(None)).dt.replace_time_zone("UTC")
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufMm":
        array = column.to_numpy()
        if array.dtype.kind in "Mm":
            array = array.astype(f"{array.dtype.kind}8[us]")
        return pl.Series(array, nan_to_null=True)
    values = column.astype(object).where(column.notna(), None).tolist()
    try:
        return pl.Series(values)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
