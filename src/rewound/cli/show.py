"""`rewound show`."""

import codecs
from pathlib import Path
from typing import Annotated

import msgspec

from rewound.cli.arguments import misuse
from rewound.cli.output import JsonFlag, print_json, print_text
from rewound.cli.parser import Argument, Option, whole
from rewound.refusal import concerning
from rewound.trace import Trace, parse_trace
from rewound.trace.codec import MAX_JSON_BYTES


def command(
    file: Annotated[Path, Argument("FILE", "A trace or a recording.", Path)],
    rows: Annotated[
        int, Option("--rows", "N", "How many of a trace's steps to list. Default: 20.", whole(0))
    ] = 20,
    json: JsonFlag = False,
) -> int:
    """Print a trace or a recording."""
    if file == Path("-") or file.is_fifo():
        raise misuse("show does not read a pipe; save it to a file, and name the file")
    with file.open("rb") as stream:
        content = stream.read(MAX_JSON_BYTES + 1).removeprefix(codecs.BOM_UTF8)
    if _is_recording(content):
        from rewound.effects import Recording
        from rewound.report.replay.recording import recording_document, recording_text

        recording = Recording.load(file)
        print_json(recording_document(recording)) if json else print_text(recording_text(recording))
    else:
        from rewound.report.limits.trace import trace_document, trace_text

        trace = _trace(file, content)
        print_json(trace_document(trace, rows)) if json else print_text(trace_text(trace, rows))
    return 0


def _trace(file: Path, content: bytes) -> Trace:
    """Plain JSON is read without Polars, which rewound-slim lacks."""
    if content.lstrip().startswith(b"{"):
        with concerning(file):
            return parse_trace(content)
    from rewound.traffic.trace_files import load_trace

    return load_trace(file)


class _Marks(msgspec.Struct):
    format: msgspec.Raw = msgspec.Raw()
    invocation: msgspec.Raw = msgspec.Raw()


def _is_recording(content: bytes) -> bool:
    """True of a damaged one too, so that it is refused as what it is."""
    try:
        marks = msgspec.json.decode(content, type=_Marks)
    except (ValueError, RecursionError):
        return b'"rewound-recording"' in content
    return bool(marks.format or marks.invocation)
