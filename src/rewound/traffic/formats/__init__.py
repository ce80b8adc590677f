"""Tells a file's format from its first lines."""

import re
from collections.abc import Sequence

from rewound.traffic.errors import choices, misused
from rewound.traffic.formats import w3c
from rewound.traffic.formats.delimited import recognise_delimited
from rewound.traffic.formats.json_logs import JSON_LOGS, PLAIN_NAMES, recognise_json
from rewound.traffic.formats.layout import Layout, is_chatter
from rewound.traffic.formats.log_format import best_fitting, parse_log_format
from rewound.traffic.formats.text_logs import TEXT_LOGS, recognise_text_log
from rewound.traffic.options import ReadOptions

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
        self._likely = () if named else likely

    def layout_of(self, lines: Sequence[str]) -> tuple[Layout, int] | None:
        """The layout and the number of lines before its first record, or None if nothing fits."""
        name = self.name
        layout: Layout | None = self._template or best_fitting(self._likely, lines)
        if layout is None and name in (None, *w3c.NAMES):
            layout = w3c.recognise_w3c(lines, name)
        if layout is None and name in (None, *_JSON_NAMES) and (name or _mostly_objects(lines)):
            layout = recognise_json(lines, name)
        layout = layout or recognise_text_log(lines, name)
        if layout is None and name in (None, "csv", "tsv") and not only_chatter(lines):
            return recognise_delimited(lines, name, self._time)
        return (layout, 0) if layout else None


def only_chatter(lines: Sequence[str]) -> bool:
    return all(map(is_chatter, lines))


def _mostly_objects(lines: Sequence[str]) -> bool:
    starts = [line.lstrip()[:1] for line in lines[:200] if not is_chatter(line)]
    return starts.count("{") * 2 >= len(starts)


def _spelt(name: str) -> str:
    return re.sub(r"[\s_]+", "-", name.strip().lower())
