"""`rewound show`."""

import codecs
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from rewound.cli.arguments import misuse
from rewound.cli.output import JsonFlag, print_json, print_text
from rewound.trace.codec import MAX_JSON_BYTES


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A trace or a recording.")],
    rows: Annotated[int, typer.Option(min=0, metavar="N", help="How many of a trace's steps to list.")] = 20,
    json: JsonFlag = False,
) -> int:
    """Print a trace or a recording."""
    if file == Path("-") or file.is_fifo():
        raise misuse("show does not read a pipe; save it to a file, and name the file")
    if _is_recording(file):
        from rewound.effects import Recording
        from rewound.report.replay.recording import recording_document, recording_text

        recording = Recording.load(file)
        print_json(recording_document(recording)) if json else print_text(recording_text(recording))
    else:
        from rewound.report.limits.trace import trace_document, trace_text
        from rewound.traffic.trace_files import load_trace

        trace = load_trace(file)
        print_json(trace_document(trace, rows)) if json else print_text(trace_text(trace, rows))
    return 0


class _Marks(msgspec.Struct):
    format: msgspec.Raw = msgspec.Raw()
    invocation: msgspec.Raw = msgspec.Raw()


def _is_recording(file: Path) -> bool:
    """True of a damaged one too, so that it is refused as what it is."""
    with file.open("rb") as stream:
        content = stream.read(MAX_JSON_BYTES).removeprefix(codecs.BOM_UTF8)
    try:
        marks = msgspec.json.decode(content, type=_Marks)
    except (ValueError, RecursionError):
        return b'"rewound-recording"' in content
    return bool(marks.format or marks.invocation)
