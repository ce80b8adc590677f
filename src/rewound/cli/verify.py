"""`rewound verify`."""

from pathlib import Path
from typing import Annotated

from rewound.cli import arguments
from rewound.cli.arguments import misuse
from rewound.cli.loading import Loader, reads_traffic
from rewound.cli.output import JsonFlag, print_json, print_text
from rewound.cli.parser import Option
from rewound.cli.reading import Traffic


@reads_traffic
def command(
    loader: Loader,
    traffic: Traffic,
    current: Annotated[
        str | None, Option("--from", "POLICY", "For a log: the policy that was in force.")
    ] = None,
    denied_where: Annotated[
        str | None,
        Option("--denied-where", "SQL", 'For a log: the requests that it denied, such as "status = 429".'),
    ] = None,
    tolerance: Annotated[
        str | None, Option("--tolerance", "N|P%", "For a log: how far the totals may differ. Default: 2%.")
    ] = None,
    name: arguments.Name = None,
    redact_keys: arguments.RedactKeys = False,
    json: JsonFlag = False,
) -> int:
    """Check that a trace reproduces, or that a model of today's limiter reproduces a log's denials."""
    from rewound.report.limits import verify as report
    from rewound.whatif import verify_log
    from rewound.whatif.questions.verify import TOLERANCE
    from rewound.whatif.workloads.loading import find_traces, open_trace

    asks_about_log = any(each is not None for each in (current, denied_where, tolerance, name))
    with arguments.key_display(redact_keys) as show_key, loader as loading:
        traces = list(find_traces(traffic, loading).values())
        if not (traces or asks_about_log) and ".json" in Path(traffic[0]).suffixes:
            traces = [Path(traffic[0])]  # too damaged to recognise, and refused as what it was meant to be
        if traces:
            if asks_about_log or len(traces) > 1:
                raise misuse(
                    "a trace holds its own policy and decisions; verify one at a time, with no options"
                )
            trace, reproduces = open_trace(traces[0], loading), True
            document, text = report.verified_trace_document(trace), report.verified_trace_text(trace)
        elif current and denied_where:
            (policy,), selection = arguments.read_policies([current], name, traffic, loading)
            tolerance = TOLERANCE if tolerance is None else tolerance
            found = verify_log(
                traffic, policy, denied_where, tolerance=tolerance, loading=loading, selection=selection
            )
            reproduces = found.reproduces
            document = report.verification_document(found, show_lines=not redact_keys)
            text = report.verification_text(found, show_key)
        else:
            raise misuse(
                'this is no trace file; to verify a log, add --from POLICY --denied-where "status = 429"'
            )
    print_json(document) if json else print_text(text)
    return 0 if reproduces else 1
