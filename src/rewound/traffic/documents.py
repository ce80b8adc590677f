"""JSON that is saved as a document, such as one array, turned into one record a line as it is read."""

import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from rewound.traffic.errors import unreadable
from rewound.traffic.sources import CHUNK_BYTES, joined

MOST_RECORD_CHARACTERS = 1 << 26
# Where Azure Monitor, CloudWatch and CloudTrail list their records.
_BATCH = re.compile(
    r'\{\s*(?:"(?:[rR]ecords|events)"|(?:"messageType"[^{}]*)?"logEvents")\s*:\s*\[(?=\s*[{\]])'
)
_BETWEEN = re.compile(r"(?:[\s,\ufeff]|(?://|```).*)*+")
_ARRAY = r'\[\s*(?:\{\s*["}]|"(?:[^"\\]|\\.)*"\s*[,\]]\s*(?:"|\Z)|\]\s*\Z)'
_DOCUMENT = re.compile(rf"{_BETWEEN.pattern}(?:{_ARRAY}|\{{\s*\n|{_BATCH.pattern})")
_DECODER = json.JSONDecoder(strict=False, parse_int=str)


def is_document(head: bytes) -> bool:
    return bool(_DOCUMENT.match(head[:16_384].decode("utf-8-sig", "replace")))


def as_lines(stream: IO[bytes], name: str, *, is_whole: bool = True) -> IO[bytes]:
    """Takes arrays, batches and indented objects, any number after each other."""
    text = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
    return joined(lines.encode(errors="surrogateescape") for lines in _lines(text, name, is_whole))


def _lines(stream: IO[str], name: str, is_whole: bool) -> Iterator[str]:
    text, at, count = "", 0, 0
    # What is open: an array, a batch's array, or the members of a batch that follow its array.
    inside = ""
    while True:
        more = stream.read(max(CHUNK_BYTES, len(text) - at))
        text, at, lines = text[at:] + more, 0, []
        # A record that starts in the margin waits for more text, so that a batch's opening is seen whole.
        while (at := _BETWEEN.match(text, at).end()) < len(text) - (4096 if more else 0):  # type: ignore[union-attr]
            if inside in ("array", "batch") and text[at] == "]":
                inside, at = "members" if inside == "batch" else "", at + 1
            elif not inside and text[at] == "[":
                inside, at = "array", at + 1
            elif not inside and (batch := _BATCH.match(text, at)):
                inside, at = "batch", batch.end()
            elif inside == "members" and text[at] in ":}":
                inside, at = "" if text[at] == "}" else inside, at + 1
            elif found := _value(text, at):
                value, end = found
                if inside != "members":
                    line = value.encode(errors="replace").decode() if text[at] == '"' else text[at:end]
                    lines.append(line.replace("\n", " ") + "\n")
                at = end
            else:
                break
        count += len(lines)
        yield "".join(lines)
        if not more or len(text) - at > MOST_RECORD_CHARACTERS:
            break
    if is_whole and (inside or at < len(text)):
        raise unreadable(
            f"{name} is JSON that is cut short or broken after record {count:,}; export it again, or leave it out"
        )


def _value(text: str, at: int) -> tuple[Any, int] | None:
    try:
        return _DECODER.raw_decode(text, at)
    except (ValueError, RecursionError):
        return None
