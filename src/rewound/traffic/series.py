"""Small operations on columns that the readers share."""

from collections.abc import Callable

import polars as pl


def mended(
    values: pl.Series, odd: pl.Series, source: pl.Series, mend: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """`values`, with the `odd` rows worked out afresh from `source`: only they pay for the slow way."""
    if not odd.any():
        return values
    odd = odd.fill_null(False)
    replacements = mend(source.filter(odd))
    places = pl.select(pl.when(odd).then(odd.cum_sum().cast(pl.Int64) - 1)).to_series()
    return replacements.gather(places).zip_with(odd, values)


def text_of(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return values
    if values.dtype.is_float():
        values = values.fill_nan(None)
    if values.dtype == pl.Binary:
        return values.bin.encode("hex")
    if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Duration):
        return pl.Series([None if each is None else str(each) for each in values.to_list()], dtype=pl.String)
    return values.cast(pl.String)


def numbers_of(values: pl.Series) -> pl.Series:
    if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        values = text_of(values)
    return values.cast(pl.Float64, strict=False)


def present(values: pl.Series) -> pl.Series:
    """The texts that say something."""
    texts = text_of(values).drop_nulls()
    return texts.filter(~texts.is_in(["", "-"]))


def head_until(texts: pl.Series, pattern: str, *, literal: bool = True) -> pl.Series:
    """Each text up to the first match, or all of it."""
    text = pl.col("text")
    data = text.cast(pl.Binary)
    end = text.str.find(pattern, literal=literal).fill_null(data.bin.size())
    return evaluated(pl.DataFrame({"text": texts}), data.bin.head(end).cast(pl.String)).to_series()


def evaluated(frame: pl.DataFrame, *expressions: pl.Expr) -> pl.DataFrame:
    return frame.lazy().select(expressions).collect(engine="in-memory")
