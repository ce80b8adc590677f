"""`rewound suggest`."""

from pathlib import Path
from typing import Annotated

from rewound.cli import arguments
from rewound.cli.loading import Loader, reads_traffic
from rewound.cli.output import JsonFlag, print_json, print_text
from rewound.cli.parser import Option, whole
from rewound.cli.reading import Traffic


@reads_traffic
def command(
    loader: Loader,
    traffic: Traffic,
    dialect: Annotated[
        str, Option("--for", "DIALECT", "The limiter to suggest for, such as nginx or drf. Default: gcra.")
    ] = "gcra",
    margin: Annotated[
        str,
        Option(
            "--margin", "FACTOR", "How many times its traffic an ordinary client could send. Default: 1.5."
        ),
    ] = "1.5",
    protect: Annotated[
        list[str] | None,
        Option("--protect", "KEY|FILE", "Take this key or network as ordinary, whatever it sends."),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "FILE", "Write the limits as a policy file: .yaml, .json or .toml.", Path),
    ] = None,
    top: Annotated[
        int, Option("--top", "N", "How many of the outliers to list. Default: 10.", whole(0))
    ] = 10,
    html: arguments.Html = None,
    redact_keys: arguments.RedactKeys = False,
    json: JsonFlag = False,
) -> int:
    """Find the clients that stand apart, and limits that turn only those away."""
    from rewound.report.limits import suggest as report
    from rewound.whatif import suggest

    arguments.check_outputs([*traffic, *arguments.files(protect or ())], output, html)
    if output:
        report.policy_file_form(output)
    protected = arguments.read_keys(protect)
    with arguments.key_display(redact_keys) as show_key, loader as loading:
        found = suggest(
            traffic, dialect, margin=margin, protect=protected, loading=loading, show_key=show_key
        )
    if output:
        report.write_policy_file(output, found)
    if html:
        from rewound.report.html.limits import write_suggestion

        write_suggestion(html, found)
    if json:
        print_json(report.suggestion_document(found))
    else:
        print_text(report.suggestion_text(found, top))
    return 0
