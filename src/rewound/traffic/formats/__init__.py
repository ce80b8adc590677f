"""Tells a file's format, and the envelopes around it, from its first lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from rewound.traffic.errors import choices, misused
from rewound.traffic.formats import w3c
from rewound.traffic.formats.delimited import recognise_delimited
from rewound.traffic.formats.envelopes import envelopes_around
from rewound.traffic.formats.json_logs import JSON_LOGS, PLAIN_NAMES, log_with, recognise_json
from rewound.traffic.formats.layout import Envelope, Layout, is_chatter
from rewound.traffic.formats.log_format import best_fitting, parse_log_format
from rewound.traffic.formats.template import Template
from rewound.traffic.formats.text_logs import TEXT_LOGS, recognise_text_log
from rewound.traffic.names import client_columns, plain, time_columns
from rewound.traffic.options import ReadOptions
from rewound.traffic.text import lines_of

MOST_ENVELOPES = 3
# Some envelopes, and the lines as they are inside those.
Layer = tuple[tuple[Envelope, ...], Sequence[str]]
_JSON_NAMES = (*(name for log in JSON_LOGS for name in log.names), "nginx-json", *PLAIN_NAMES)
_TEXT_NAMES = tuple(name for log in TEXT_LOGS for name in log.names)
NAMES = sorted({*_TEXT_NAMES, *w3c.NAMES, *_JSON_NAMES, "csv", "tsv", "parquet"})


class Recogniser:
    def __init__(self, options: ReadOptions, likely: Sequence[str] = ()) -> None:
        """`likely` are nginx formats to try before any other, such as a config's own."""
        if options.format and options.log_format:
            raise misused("pass either --format or --log-format, not both")
        named = options.format
        self._template = None
        if options.log_format is not None:
            if _spelt(options.log_format) in NAMES:
                named = options.log_format
            else:
                self._template = parse_log_format(options.log_format)
        self.name = None if named is None or _spelt(named) == "auto" else _spelt(named)
        if self.name not in (None, *NAMES):
            raise misused(f"--format {named} is unknown. {choices(str(self.name), NAMES)}")
        self._time = options.time
        self._named_columns = {
            plain(name) for name in re.split("[,+]", f"{options.key or ''},{options.time or ''}")
        }
        self._likely = () if named else likely

    def layout_of(self, lines: Sequence[str]) -> tuple[Layout, int] | None:
        """The layout and the number of lines before its first record, or None if nothing fits."""
        if template := self._template:
            every = list(_layers(lines))
            envelopes = every[0][0]
            if every[1:]:
                # The deepest wins a tie, since an envelope's own time and name can pass for the line's.
                envelopes, _ = max(reversed(every), key=lambda layer: _fitting(template, layer[1]))
            return replace(template, envelopes=envelopes), 0
        layers, log = [], None
        for envelopes, inner in _layers(lines):
            layout = self._log_or_objects(inner)
            if layout and (layout.server or self._is_meant(layout)):
                log = replace(layout, envelopes=envelopes)
                # A prefix can pass for the first words of a text log, so one that is found further in wins.
                if not isinstance(layout, Template):
                    break
            layers.append((envelopes, inner, layout))
        if log:
            return log, 0
        if only_chatter(layers[-1][1]):
            return None
        for envelopes, inner, layout in reversed(layers):
            found = (layout, 0) if layout else self._table(inner)
            if found and envelopes:
                # The first line of a table inside envelopes is its header, and has one too.
                if not (time_columns(found[0].fields) and (layout or inner[0] != lines[0])):
                    continue
            elif layout and len(layers) > 1 and not _has_client(layout) and suggested_format(lines):
                return None
            if found:
                return replace(found[0], envelopes=envelopes), found[1]
        believed = recognise_text_log(lines, self.name, insist=True)
        return (believed, 0) if believed else None

    def _log_or_objects(self, lines: Sequence[str]) -> Layout | None:
        name = self.name
        layout: Layout | None = best_fitting(self._likely, lines)
        if layout is None and name in (None, *w3c.NAMES):
            layout = w3c.recognise_w3c(lines, name)
        if layout is None and name in (None, *_JSON_NAMES) and (name or _mostly_objects(lines)):
            layout = recognise_json(lines, name)
        return layout or recognise_text_log(lines, name)

    def _is_meant(self, objects: Layout) -> bool:
        """Whether the options ask for the fields of these objects, whatever lines those may hold."""
        named = self._named_columns - {"", "host", "time", "client", "user"}
        return bool(named.intersection(map(plain, objects.fields))) or self.name in PLAIN_NAMES

    def _table(self, lines: Sequence[str]) -> tuple[Layout, int] | None:
        found = (
            recognise_delimited(lines, self.name, self._time) if self.name in (None, "csv", "tsv") else None
        )
        if found and (log := log_with(found[0].fields, self.name)):
            return replace(found[0], name=log.names[0], server=log.server), found[1]
        return found


def innermost(lines: Sequence[str]) -> Sequence[str]:
    return list(_layers(lines))[-1][1]


def suggested_format(lines: Sequence[str]) -> str | None:
    """A --log-format for lines that no known format fits."""
    from rewound.traffic.formats.suggestion import suggest_log_format

    texts = (inner for _, inner in reversed(list(_layers(lines))) if not _mostly_objects(inner))
    return next(filter(None, map(suggest_log_format, texts)), None)


def _layers(lines: Sequence[str]) -> Iterator[Layer]:
    envelopes: tuple[Envelope, ...] = ()
    yield envelopes, lines
    for _ in range(MOST_ENVELOPES):
        sample = list(islice((line[:65_536] for line in lines if not is_chatter(line)), 200))
        if (envelope := next(envelopes_around(sample), None)) is None:
            return
        envelopes, lines = (*envelopes, envelope), lines_of(envelope.opened(_text(lines)))
        yield envelopes, lines


def _fitting(template: Template, lines: Sequence[str]) -> int:
    """How many of the first lines have something like a time and a client where the template says."""
    assert template.server
    columns = template.server.columns(template.fields)
    looks = {"time": r'^[^"{]*[0-9][^"]*$', "client": r'^[^\s"]+$'}
    needed = {name: columns[name] for name in looks if name in columns}
    fields = template.parse(
        _text(lines[:200]), list({field for each in needed.values() for field in each.fields})
    )
    return sum(
        int(each.make(*map(fields.get_column, each.fields)).str.contains(looks[name]).sum())
        for name, each in needed.items()
    )


def _has_client(objects: Layout) -> bool:
    return any(plain(name) not in ("host", "hostname") for name in client_columns(objects.fields))


def _text(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def only_chatter(lines: Sequence[str]) -> bool:
    return all(map(is_chatter, lines))


def _mostly_objects(lines: Sequence[str]) -> bool:
    starts = [line.lstrip()[:1] for line in lines[:200] if not is_chatter(line)]
    return starts.count("{") * 2 >= len(starts)


def _spelt(name: str) -> str:
    return re.sub(r"[\s_]+", "-", name.strip().lower())
