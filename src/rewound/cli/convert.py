"""`rewound convert`."""

from pathlib import Path
from typing import Annotated

from rewound.cli import arguments
from rewound.cli.loading import Loader, reads_traffic
from rewound.cli.output import JsonFlag, print_json, print_text
from rewound.cli.parser import Argument
from rewound.report.escape import printable
from rewound.report.words import counted


@reads_traffic
def command(
    loader: Loader,
    sources: Annotated[list[str], Argument("IN...", "One trace, or logs and tables.")],
    target: Annotated[
        Path,
        Argument("OUT", "A trace as .json, .json.gz or .parquet; a table as .parquet, .csv or .jsonl.", Path),
    ],
    json: JsonFlag = False,
) -> int:
    """Save a trace in another form, or turn logs into one table that reads faster."""
    from rewound.report import layout
    from rewound.whatif.questions.convert import convert

    arguments.check_outputs(sources, target)
    with loader as loading:
        kind, reading, rows = convert(sources, target, loading)
    if json:
        written = {"file": printable(str(target)), "kind": kind, "rows": rows}
        print_json({**written, "skipped_lines": reading.skipped_lines, "notes": reading.notes})
    else:
        wrote = (
            f"Wrote {counted(rows, 'step' if kind == 'trace' else 'request')} to {printable(str(target))}."
        )
        print_text(layout.page(layout.skipped_lines(reading), layout.notes(reading.notes), [wrote]))
    return 0
