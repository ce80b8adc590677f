"""One JSON object a line. Nested fields are named with dots."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar

import msgspec
import polars as pl

from rewound.traffic.formats.layout import VERDICT, Layout
from rewound.traffic.text import count_bytes

MOST_DEPTH = 16
# Floats stay text, so that a key or a time keeps every digit.
_ANY = msgspec.json.Decoder(float_hook=str)
_BROKEN = (msgspec.DecodeError, RecursionError, UnicodeError)


@dataclass(frozen=True, kw_only=True)
class JsonLines(Layout):
    fields: tuple[str, ...] = field(compare=False)
    # The keys that lead to each field, since a key may itself hold dots.
    paths: Mapping[str, tuple[str, ...]] = field(compare=False)
    # The fields that the time and the client would be taken from.
    telling: frozenset[str]
    open_ended: ClassVar[bool] = True

    def parse(self, data: bytes, fields: Sequence[str]) -> pl.DataFrame:
        paths = tuple(self.paths.get(name) or tuple(name.split(".")) for name in fields)
        decoder, blank, getters = _decoder(paths)
        broken: list[int] = []
        try:
            records = decoder.decode_lines(data)
        except _BROKEN:
            records = []
        if len(records) != count_bytes(data, "\n"):
            records = []
            for number, line in enumerate(data.split(b"\n")[:-1]):
                try:
                    records.append(decoder.decode(line))
                except _BROKEN:
                    records.append(blank)
                    broken.append(number)
        frame = pl.DataFrame({name: _texts(get(records)) for name, get in zip(fields, getters, strict=True)})
        if not broken:
            return frame
        verdicts = pl.Series(VERDICT, dtype=pl.String).extend_constant(None, len(records))
        return frame.with_columns(verdicts.scatter(broken, "it is not a JSON object"))


@dataclass(frozen=True)
class _Getter:
    """Takes one field out of every record: through attributes, and then through any `keys` that remain."""

    attributes: tuple[str, ...]
    keys: tuple[str, ...]

    def __call__(self, records: list[Any]) -> list[Any]:
        try:
            values = list(map(attrgetter(".".join(self.attributes)), records)) if self.attributes else records
        except AttributeError:
            values = records
            for name in self.attributes:
                values = [getattr(value, name, None) for value in values]
        for key in self.keys:
            values = [value.get(key) if isinstance(value, dict) else None for value in values]
        return values


@lru_cache(maxsize=64)
def _decoder(paths: tuple[tuple[str, ...], ...]) -> tuple["msgspec.json.Decoder[Any]", Any, list[_Getter]]:
    """A decoder that builds only the wanted fields and skips the rest, four times as fast as Polars."""
    getters: dict[tuple[str, ...], _Getter] = {}

    def struct(prefix: tuple[str, ...], attributes: tuple[str, ...]) -> Any:
        below = [path for path in paths if path[: len(prefix)] == prefix]
        names = {f"f{n}": key for n, key in enumerate(dict.fromkeys(path[len(prefix)] for path in below))}
        members = []
        for attribute, key in names.items():
            here = (*prefix, key)
            kind: Any = Any
            if here in paths:
                for path in below:
                    if path[: len(here)] == here:
                        getters[path] = _Getter((*attributes, attribute), path[len(here) :])
            else:
                kind = struct(here, (*attributes, attribute)) | str | float | bool | list | None
            members.append((attribute, kind, None))
        return msgspec.defstruct("Record", members, rename=names, gc=False)

    try:
        record = struct((), ())
    except ValueError:
        # A struct cannot have a key with a quote, a backslash or a control character.
        return msgspec.json.Decoder(dict, float_hook=str), {}, [_Getter((), path) for path in paths]
    return msgspec.json.Decoder(record, float_hook=str), record(), [getters[path] for path in paths]


def _texts(values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int}:
        try:
            return pl.Series(values, dtype=pl.Int64).cast(pl.String)
        except (TypeError, OverflowError):
            pass
    return pl.Series(values if kinds <= {str} else list(map(_text, values)), dtype=pl.String)


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        # The values of a header, which HTTP joins in this way.
        return ", ".join(value)
    return msgspec.json.encode(value).decode()


def objects_in(lines: Sequence[str]) -> Iterator[dict[str, Any]]:
    for line in lines:
        if line.lstrip().startswith("{"):
            try:
                yield _ANY.decode(line)
            except _BROKEN:
                continue


def paths_in(objects: Sequence[dict[str, Any]]) -> dict[str, tuple[str, ...]]:
    paths: dict[str, tuple[str, ...]] = {}

    def visit(values: list[dict[str, Any]], prefix: tuple[str, ...]) -> None:
        nested: dict[str, list[dict[str, Any]]] = {}
        leaves = {}
        for value in values:
            for key, inner in value.items():
                if type(inner) is dict and len(prefix) < MOST_DEPTH:
                    nested.setdefault(key, []).append(inner)
                else:
                    leaves[key] = None
        paths.update({".".join((*prefix, key)): (*prefix, key) for key in leaves})
        for key, inner_values in nested.items():
            visit(inner_values, (*prefix, key))

    visit(list(objects), ())
    return paths
