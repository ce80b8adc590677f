"""`rewound score`."""

from typing import Annotated

from rewound.cli import arguments
from rewound.cli.arguments import option
from rewound.cli.loading import Loader, reads_traffic
from rewound.cli.output import JsonFlag, print_json, print_text
from rewound.cli.reading import Traffic


@reads_traffic
def command(
    loader: Loader,
    traffic: Traffic,
    current: arguments.From = None,
    to: Annotated[
        list[str] | None, option("--to", "POLICY", "A candidate. Give as many as you like.")
    ] = None,
    sweeps: Annotated[
        list[str] | None,
        option(
            "--sweep", "FIELD=VALUES", "A candidate for each value, as in burst=1,2,5 or limit=10..100:10."
        ),
    ] = None,
    sets: arguments.Set = None,
    scales: arguments.Scale = None,
    name: arguments.Name = None,
    redact_keys: arguments.RedactKeys = False,
    json: JsonFlag = False,
) -> int:
    """Compare many candidate policies on the same traffic."""
    from rewound.report.score import score_document, score_text
    from rewound.whatif import scorecard
    from rewound.whatif.policies import one_view
    from rewound.whatif.sweeps import swept

    (baseline, *policies), selection = one_view([current, *(to or ())], name)
    ranges = [arguments.assignment(text, "--sweep", "burst=1,2,5") for text in sweeps or ()]
    candidates = swept(list(zip(to or (), policies, strict=True)), arguments.read_edits(sets, scales), ranges)
    with arguments.key_display(redact_keys), loader as loading:
        card = scorecard(traffic, candidates, current=baseline, loading=loading, selection=selection)
    if json:
        print_json(score_document(card, show_lines=not redact_keys))
    else:
        print_text(score_text(card, show_lines=not redact_keys))
    return 2 if any(row.refusal for row in card.rows) else 0
