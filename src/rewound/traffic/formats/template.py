"""Lines in which each field runs up to the next piece of fixed text, as most servers write them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from rewound.traffic.errors import misused
from rewound.traffic.formats.layout import Layout
from rewound.traffic.text import scan_lines

_ESCAPES = {"\\\\": "\\\\", '\\"': "\\x22"}
_UNESCAPES = {"\\\\": "\\\\", "\\x22": '"'}
# The space that ends `a, b : c`, as nginx lists the addresses and times of several attempts.
_END_OF_LIST = r"[^,:] (?:[^:]|:[^ ]|$)|:: "
_REST = pl.col("\0rest")
_END = pl.col("\0end")


@dataclass(frozen=True)
class Slot:
    """A field and the text that follows it."""

    name: str
    until: str = ""
    # A typical value, which shows how often `until` occurs inside the field itself.
    like: str = ""
    is_list: bool = False
    is_free_text: bool = False
    # Whether `until` is the start of the next field.
    leaves_until: bool = False


@dataclass(frozen=True, kw_only=True)
class Template(Layout):
    slots: tuple[Slot, ...]

    def parse(self, data: bytes, fields: Sequence[str]) -> pl.DataFrame:
        lines = pl.col("line")
        escaped = b"\\" in data
        if escaped:
            lines = lines.str.replace_many(_ESCAPES)
        frame = scan_lines(data).select(lines.cast(pl.Binary).alias("\0rest"))
        for step in _steps(self.slots, tuple(fields)):
            frame = frame.with_columns(step)
        texts = [pl.col(name).cast(pl.String) for name in fields]
        if escaped:
            texts = [text.str.replace_many(_UNESCAPES) for text in texts]
        # Streaming takes a few lines at a time through every step, while they are in the processor's cache.
        return frame.select(texts).collect(engine="streaming").rechunk()


@lru_cache(maxsize=64)
def _steps(slots: tuple[Slot, ...], fields: tuple[str, ...]) -> list[list[pl.Expr]]:
    """Cuts one field after another off the line, and stops after the last that is wanted.

    This is several times faster than a regular expression with groups, and junk further on does no harm.
    """
    names = [slot.name for slot in slots]
    wanted = {names.index(name) for name in fields}
    last = max(wanted)
    steps = []
    for index, slot in enumerate(slots[: last + 1]):
        if index not in wanted and index + 1 not in wanted and _leads_to_landmark(slots, index, wanted):
            continue
        if slot.is_free_text and not slot.like and slot.until == " " and index < last:
            raise misused(
                f"{slot.name} may hold spaces and is not in quotes, so {names[last]} cannot be found after it; "
                "quote it in the server's log format"
            )
        steps.append([_end(slot).alias("\0end")])
        cuts = []
        if index in wanted:
            # A line that stops early still gives its last field.
            end = _REST.bin.size()
            if slot.until.startswith('"'):
                end -= _REST.bin.ends_with(b'"').cast(pl.UInt32)
            cuts.append(_REST.bin.head(_END.fill_null(end)).alias(slot.name))
        if index < last:
            until = slot.until.encode()
            start = _END if _mark(slot) == until else _REST.bin.find(until)
            cuts.append(_REST.bin.slice(start + (0 if slot.leaves_until else len(until))).alias("\0rest"))
        steps.append(cuts)
    return steps


def _leads_to_landmark(slots: tuple[Slot, ...], index: int, wanted: set[int]) -> bool:
    """Whether only unwanted bare words lie between here and a quote or bracket, which one search finds."""
    for later in range(index, len(slots)):
        if later in wanted or slots[later].is_free_text:
            return False
        if slots[later].until != " ":
            return later > index and slots[later].until in (' "', " [")
    return False


def _end(slot: Slot) -> pl.Expr:
    if slot.is_list and slot.until in (" ", ""):
        text = _REST.cast(pl.String)
        # `str.find` counts characters.
        start = text.str.head(text.str.find(_END_OF_LIST)).str.len_bytes()
        return start + _REST.bin.slice(start).bin.find(b" ")
    if not slot.until and (slot.is_free_text or " " in slot.like):
        return _REST.bin.size()
    mark = _mark(slot)
    end = _REST.bin.find(mark)
    for _ in range(slot.like.encode().count(mark)):
        start = end + len(mark)
        end = start + _REST.bin.slice(start).bin.find(mark)
    return end


def _mark(slot: Slot) -> bytes:
    # A time in brackets stands, whatever follows it.
    return b"]" if slot.until.startswith("]") and slot.like else slot.until.encode() or b" "
