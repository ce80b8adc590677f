"""`rewound show`."""

from pathlib import Path
from typing import Annotated

import typer

from rewound.cli.output import JsonFlag, print_json, print_text


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A trace or a recording.")],
    rows: Annotated[int, typer.Option(min=0, metavar="N", help="How many of a trace's steps to list.")] = 20,
    json: JsonFlag = False,
) -> int:
    """Print a trace or a recording."""
    with file.open("rb") as stream:
        is_recording = b'"rewound-recording"' in stream.read(200)
    if is_recording:
        from rewound.effects import Recording
        from rewound.report.recording import recording_document, recording_text

        recording = Recording.load(file)
        print_json(recording_document(recording)) if json else print_text(recording_text(recording))
    else:
        from rewound.report.trace import trace_document, trace_text
        from rewound.traffic.trace_files import load_trace

        trace = load_trace(file)
        print_json(trace_document(trace, rows)) if json else print_text(trace_text(trace, rows))
    return 0
