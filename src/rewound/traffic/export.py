"""Writes tables, a frame at a time."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from rewound.files import replacing
from rewound.traffic.errors import misused

_FORMS = (".csv", ".tsv", ".jsonl", ".parquet")


def table_form(path: str | os.PathLike[str]) -> str:
    form = os.path.splitext(path)[1].lower()
    if form not in _FORMS:
        message = f"{os.fspath(path)}: a table is written as {', '.join(_FORMS)}; use one of those endings"
        raise misused(message)
    return form


def write_table(path: str | os.PathLike[str], frames: Iterator[pl.DataFrame]) -> None:
    form = table_form(path)
    with replacing(path) as scratch, scratch.open("wb") as stream:
        if form == ".parquet":
            _stream_parquet(frames, stream)
            return
        for index, frame in enumerate(frames):
            if form == ".jsonl":
                frame.write_ndjson(stream)
            else:
                separator = "," if form == ".csv" else "\t"
                _without_formulas(frame).write_csv(stream, include_header=index == 0, separator=separator)


def _stream_parquet(frames: Iterator[pl.DataFrame], stream: BinaryIO) -> None:
    first = next(frames)
    failures: list[BaseException] = []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from chain([first], frames)
        except Exception as error:  # Polars would turn a refusal into an error of its own
            failures.append(error)

    register_io_source(source, schema=first.schema).sink_parquet(stream)
    if failures:
        raise failures[0]


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet takes a cell that starts with an apostrophe as text."""
    text = pl.col(pl.String)
    is_formula = text.str.contains(r"^(\s*[=+\-@＝＋－＠]|[\t\r])") & (text != "-")  # noqa: RUF001
    return frame.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
