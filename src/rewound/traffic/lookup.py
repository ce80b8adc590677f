"""Reads the table of `--lookup`, which adds columns to the traffic, such as each customer's plan."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from rewound.traffic.errors import misused
from rewound.traffic.series import text_of

MOST_BYTES = 64 << 20
NOT_LOOKED_UP = "Requests for which --lookup gives no"
_SHAPE = "its header names a column of the traffic and then the columns to add, as in api_key,plan"


@dataclass(frozen=True, eq=False)
class Lookup:
    file: str
    table: pl.DataFrame  # the first column holds each key once

    def values(self, column: str, keys: pl.Series) -> pl.Series:
        """Null for a key that the table lacks."""
        known = self.table.to_series()
        return text_of(keys).replace_strict(known, self.table[column], default=None, return_dtype=pl.String)


def read_lookup(file: str) -> Lookup:
    with Path(file).open("rb") as stream:
        content = stream.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise misused(f"--lookup {file} is larger than {MOST_BYTES >> 20} MB; keep only the rows in use")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise misused(f"--lookup {file} is not UTF-8 text; save it as CSV in UTF-8")
    text = re.sub(r"\Asep=.(?=\r?\n)", "", text)  # as Excel writes
    first = next(iter(text.strip().splitlines()), "")
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=max(",;\t|", key=first.count),
        skipinitialspace=True,
        strict=True,
    )
    header: list[str] = []
    rows: dict[str, list[str]] = {}
    try:
        for cells in filter(any, ([cell.strip() for cell in row] for row in reader)):
            while len(cells) > len(header) and not cells[-1]:
                cells.pop()
            if not header:
                header = cells
                if len(cells) < 2 or not all(cells) or len(set(cells)) < len(cells):
                    raise csv.Error(_SHAPE)
            elif len(cells) != len(header) or not cells[0]:
                raise csv.Error(f"expected a key and {len(header) - 1} more; mend the row")
            elif rows.setdefault(cells[0], cells) != cells:
                raise csv.Error("an earlier row gives this key other values; keep one")
    except csv.Error as error:
        raise misused(f"--lookup {file}, line {reader.line_num}: {error}") from None
    if not rows:
        raise misused(f"--lookup {file} has no rows; {_SHAPE}")
    table = pl.DataFrame(list(rows.values()), dict.fromkeys(header, pl.String), orient="row")
    return Lookup(file, table.with_columns(pl.all().replace("", None)))
