"""W3C extended logs, from CloudFront and IIS: a `#Fields:` line names the columns until the next one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import polars as pl

from rewound.traffic.formats.delimited import cells_of
from rewound.traffic.formats.layout import Layout, Server
from rewound.traffic.series import nulls

_FIELDS = b"#Fields:"
_ROLES = {
    "date": ["date"],
    "client": ["c-ip"],
    "user": ["cs-username"],
    "method": ["cs-method"],
    "path": ["cs-uri-stem", "cs-uri"],
    "status": ["sc-status"],
    "bytes": ["sc-bytes"],
    "referer": ["cs(Referer)"],
    "host": ["x-host-header", "cs-host"],
    "escaped_forwarded_for": ["x-forwarded-for", "X-Forwarded-For", "cs(X-Forwarded-For)"],
}
CLOUDFRONT = Server(
    roles={**_ROLES, "escaped_user_agent": ["cs(User-Agent)"]},
    marks="end",
    utc=True,
    durations={"time-taken": "s"},
)
IIS = replace(
    CLOUDFRONT, roles={**_ROLES, "plus_user_agent": ["cs(User-Agent)"]}, durations={"time-taken": "ms"}
)
NAMES = ("cloudfront", "iis", "w3c")


@dataclass(frozen=True, kw_only=True)
class W3c(Layout):
    separator: str
    splittable: ClassVar[bool] = False

    def parse(self, data: bytes, fields: Sequence[str]) -> pl.DataFrame:
        sections = []
        start, names = 0, self.fields
        for position, next_names in _headers(data):
            if next_names != names:
                sections.append(self._section(data[start:position], names, fields))
                start, names = position, next_names
        return pl.concat([*sections, self._section(data[start:], names, fields)])

    def _section(self, data: bytes, names: tuple[str, ...], fields: Sequence[str]) -> pl.DataFrame:
        places = {name: names.index(name) for name in fields if name in names}
        cells = cells_of(data, self.separator, len(names) + 1, [*places.values()] or [0])
        absent = nulls(cells.height, pl.String)
        return pl.DataFrame({name: cells[str(places[name])] if name in places else absent for name in fields})

    def after(self, data: bytes) -> Self:
        headers = list(_headers(data))
        return replace(self, fields=headers[-1][1]) if headers else self


def _headers(data: bytes) -> Iterator[tuple[int, tuple[str, ...]]]:
    # Searching for one byte is thirty times faster than for the word.
    position = data.find(b"#")
    while position >= 0:
        end = data.find(b"\n", position)
        if data.startswith(_FIELDS, position) and data[position - 1 : position] in (b"", b"\n"):
            yield position, tuple(data[position + len(_FIELDS) : end].decode(errors="replace").split())
        position = data.find(b"#", end) if end >= 0 else -1


def recognise_w3c(lines: Sequence[str], name: str | None) -> W3c | None:
    header = next((line for line in lines[:50] if line.startswith(_FIELDS.decode())), None)
    if header is None:
        return None
    fields = tuple(header[len(_FIELDS) :].split())
    tabs = any("\t" in line for line in lines[:50] if not line.startswith("#"))
    from_cloudfront = any(each.startswith("x-edge-") for each in fields)
    if name not in ("cloudfront", "iis"):
        name = "cloudfront" if from_cloudfront or tabs else "iis"
    server = CLOUDFRONT if name == "cloudfront" else IIS
    return W3c(name=name, fields=fields, separator="\t" if tabs or from_cloudfront else " ", server=server)
