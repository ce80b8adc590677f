"""CSV and TSV, as programs and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, ClassVar

import numpy as np
import polars as pl

from rewound.traffic.formats.layout import IGNORED, VERDICT, Layout
from rewound.traffic.names import looks_like_time_column, plain
from rewound.traffic.series import evaluated
from rewound.traffic.text import count_bytes, unmistakable

SEPARATORS = ",\t;|"
MOST_TITLE_LINES = 50
MOST_LINES_IN_A_RECORD = 1000
_SURPLUS = "it has more cells than the header"
_LOOKS_LIKE_DATA = re.compile(r"[-+]?[0-9][0-9.]*$|[0-9]{1,4}[-/.]\w{1,3}[-/.][0-9]")


@dataclass(frozen=True, kw_only=True)
class Delimited(Layout):
    separator: str
    header: str
    # A quoted cell may hold a line break.
    splittable: ClassVar[bool] = False

    def parse(self, data: bytes, fields: Sequence[str]) -> pl.DataFrame:
        places = [self.fields.index(name) for name in fields]
        width = len(self.fields)
        # A surplus cell shifts those after it, which is harmless only if all that are wanted come first.
        harmless = max(places) + 1 == len(places) < width
        taken = places if harmless else [*places, width]
        cells = cells_of(data, self.separator, width + 1, taken, quoted=b'"' in data)
        if cells is None:
            cells = self._parse_slowly(data, taken)
        texts = [pl.col(str(place)).str.strip_chars() for place in taken]
        columns = [
            pl.when(text != "").then(text).alias(name) for text, name in zip(texts, fields, strict=False)
        ]
        verdict = pl.col(VERDICT) if VERDICT in cells.columns else pl.lit(None, pl.String)
        if not harmless and cells[str(width)].null_count() < cells.height:
            verdict = pl.when(texts[-1] != "").then(pl.lit(_SURPLUS)).otherwise(verdict)
        return evaluated(cells, *columns, verdict.alias(VERDICT))

    def _parse_slowly(self, data: bytes, places: list[int]) -> pl.DataFrame:
        """For cells with line breaks and for stray quotes."""
        rows = list(_records(data.decode().split("\n")[:-1], self.separator, len(self.fields)))
        columns = {
            str(place): [row[place] if row and place < len(row) else None for row in rows] for place in places
        }
        columns[VERDICT] = [IGNORED if row is None else None for row in rows]
        return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))

    def chatter(self) -> str:
        repeated_header = f"|^{pl.escape_regex(self.header)}$" if 0 < len(self.header) < 10_000 else ""
        return rf'^[\s,;|"\x00\x1a]*$|^#|^```{repeated_header}'

    def rest_of_record(self, data: bytes, stream: IO[bytes]) -> bytes:
        if b'"' not in data:
            return b""
        quotes = count_bytes(data, '"')
        lines: list[bytes] = []
        while quotes % 2 and len(lines) < MOST_LINES_IN_A_RECORD and (line := stream.readline()):
            lines.append(line)
            quotes += line.count(b'"')
        return b"".join(lines)


def cells_of(
    data: bytes, separator: str, width: int, places: list[int], *, quoted: bool
) -> pl.DataFrame | None:
    """The columns at `places`, named by number; None unless each line is one well-formed record."""
    data, added = unmistakable(data)
    try:
        cells = (
            pl.scan_csv(
                data,
                has_header=False,
                separator=separator,
                quote_char='"' if quoted else None,
                schema={str(place): pl.String for place in range(width)},
                truncate_ragged_lines=True,
                missing_columns="insert",
                extra_columns="ignore",
                raise_if_empty=False,
            )
            .select(map(str, places))
            .collect(engine="in-memory")
        )
    except pl.exceptions.ComputeError:
        if not quoted:
            raise
        return None
    if quoted and (cells.height != count_bytes(data, "\n") or _has_space_before_quote(data, separator)):
        return None
    return cells.slice(added)


def _has_space_before_quote(data: bytes, separator: str) -> bool:
    array = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(array[2:] == ord('"'))
    return bool(((array[quotes] == ord(separator)) & (array[quotes + 1] == ord(" "))).any())


def _records(lines: list[str], separator: str, width: int) -> Iterator[list[str] | None]:
    """The cells of each line, and None for a line that only continues a record."""
    index = 0
    while index < len(lines):
        line = lines[index]
        cells, used = line.split(separator), 1
        if '"' in line:
            following = range(index, min(len(lines), index + MOST_LINES_IN_A_RECORD))
            source = (lines[each] + "\n" for each in following)
            reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
            try:
                cells, used = next(reader), reader.line_num
                # Two stray quotes must not swallow the whole records between them.
                stray = used > 1 and all(
                    each.count(separator) >= width - 1 for each in lines[index : index + used]
                )
            except csv.Error:
                stray = True
            if stray:
                cells, used = _lone_line(line, separator), 1
        yield cells
        yield from [None] * (used - 1)
        index += used


def _lone_line(line: str, separator: str) -> list[str]:
    """A line with broken quotes: an odd one is taken as an ordinary character."""
    try:
        if line.count('"') % 2 == 0:
            return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        pass
    cells = re.findall(rf'(?:^|[{separator}]) *("(?:[^"]|"")*"(?=[{separator}]|\s*$)|[^{separator}]*)', line)
    return [cell[1:-1].replace('""', '"') if re.fullmatch('".*"', cell) else cell for cell in cells]


def recognise_delimited(
    lines: Sequence[str], name: str | None, time: str | None
) -> tuple[Delimited, int] | None:
    """The layout, and the number of lines before its first record."""
    separators = "\t" if name == "tsv" else SEPARATORS
    top = [(number, line) for number, line in enumerate(lines[:MOST_TITLE_LINES]) if line.strip()]
    if not top:
        return None
    best: tuple[tuple[int, int], str, list[tuple[int, list[str]]]] | None = None
    for separator in separators:
        rows = [(number, [cell.strip() for cell in _lone_line(line, separator)]) for number, line in top]
        widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
        width, count = widths.most_common(1)[0] if widths else (1, 0)
        named = any(_is_header(cells, time) and len(cells) > 1 for _, cells in rows)
        score = (named * len(top) + count, width)
        if best is None or score > best[0]:
            best = score, separator, rows
    assert best is not None
    (agreeing, width), separator, rows = best
    kind = "tsv" if separator == "\t" else "csv"

    def layout(names: list[str], header: str) -> Delimited:
        return Delimited(name=kind, fields=_distinct(names), separator=separator, header=header, groups_with_points=separator == ";")

    headers = [(number, cells) for number, cells in rows if _is_header(cells, time)]
    full = [(number, cells) for number, cells in rows if sum(map(bool, cells)) * 2 > width]
    if headers:
        number, cells = max(headers, key=lambda header: sum(map(bool, header[1])))
        return layout([cells[0].lstrip("# "), *cells[1:]], lines[number]), number + 1
    if not full or (name is None and agreeing * 2 <= len(top)):
        return None
    number, cells = full[0]
    if any(_LOOKS_LIKE_DATA.match(cell) for cell in cells):
        return layout([""] * max(width, len(cells)), ""), number
    return layout(cells, lines[number]), number + 1


def _is_header(cells: list[str], time: str | None) -> bool:
    if any(_LOOKS_LIKE_DATA.match(cell) for cell in cells[:2]):
        return False
    return any(looks_like_time_column(cell) or (time and plain(cell) == plain(time)) for cell in cells)


def _distinct(names: list[str]) -> tuple[str, ...]:
    found: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        name = name or f"column_{place}"
        while name in found:
            name = f"{name}#{place}"
        found[name] = None
    return tuple(found)
