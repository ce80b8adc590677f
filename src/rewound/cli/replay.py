"""`rewound replay`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from rewound.cli.arguments import Html, assignment, check_outputs, misuse
from rewound.cli.output import JsonFlag, print_json, print_text, progress_bar
from rewound.cli.parser import Argument, Option, bad_usage, number, one_of, whole


def command(
    recordings: Annotated[
        list[str] | None,
        Argument(
            "RECORDINGS...",
            "Folders, files or globs. Like most options, these may be set in [tool.rewound].",
        ),
    ] = None,
    app: Annotated[
        str | None,
        Option("--app", "MODULE[:APP]", "The module with the @recorded functions, or an ASGI or WSGI app."),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            "--baseline",
            "DIR",
            "The recorded code. What differs on it too is unstable, and changed lines that did not run are listed.",
        ),
    ] = None,
    max_unstable: Annotated[
        str | None, Option("--max-unstable", "N|P%", "How many unstable recordings to tolerate. Default: 0.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option("--ignore", "PATH", "A path in the outcome that may differ, such as body.items[*].id."),
    ] = None,
    accept: Annotated[
        bool,
        Option(
            "--accept",
            None,
            "Rewrite recordings that differ only in their outcome, or only in their queries.",
        ),
    ] = False,
    allow_query_changes: Annotated[
        bool, Option("--allow-query-changes", None, "Exit with 0 where queries changed and no outcome did.")
    ] = False,
    column: Annotated[
        list[str] | None,
        Option("--column", "TABLE.NAME=VALUE", "The value of a new column in every row. Default: NULL."),
    ] = None,
    database: Annotated[
        str | None,
        Option(
            "--database",
            "URL",
            "A scratch copy of production's database, to answer changed reads. It is only read.",
        ),
    ] = None,
    coverage: Annotated[
        str | None, Option("--coverage", "FILE", "Write the app's lines that ran, as coverage.py's data.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        Option("--policy", "NAME=POLICY", "Replay with what this policy would have told the named Limiter."),
    ] = None,
    guard: Annotated[
        Literal["kernel", "process"] | None,
        Option(
            "--guard",
            "kernel|process",
            "The process guard is weaker: it cannot see C code. Default: kernel.",
            one_of("kernel", "process"),
        ),
    ] = None,
    allow_write: Annotated[
        list[str] | None,
        Option("--allow-write", "PATH", "A file or folder that the app may write to, such as its log."),
    ] = None,
    map_host: Annotated[
        list[str] | None,
        Option("--map-host", "RECORDED=LOCAL", "Two names of one host, in production and here."),
    ] = None,
    timeout: Annotated[
        float | None, Option("--timeout", "SECONDS", "The time limit for one recording. Default: 30.", number)
    ] = None,
    workers: Annotated[int | None, Option("--workers", "N", "Default: one per core.", whole(1))] = None,
    html: Html = None,
    markdown: Annotated[bool, Option("--markdown", None, "Print a pull-request comment.")] = False,
    json: JsonFlag = False,
) -> int:
    """Replay recorded invocations against the current code, with no side effects."""
    given = dict(locals())
    from rewound.effects.replay.batch import find_recordings, replay_recordings
    from rewound.effects.replay.options import Options
    from rewound.report.replay.verdicts import replay_document, replay_text

    options = Options.load(Path()).overridden(given)
    if not options.recordings:
        raise bad_usage("Missing argument 'RECORDINGS...'.")
    if not options.app:
        raise bad_usage("Missing option '--app'.")
    if json and markdown:
        raise misuse("--json and --markdown both go to standard output; choose one")
    if html:
        from rewound.report.html.replay import write_replay

        check_outputs(find_recordings(options.recordings), html)
    bridged, more, more_text = None, {}, ""

    def with_policies(sources: list[str], app: str, **settings: Any) -> Any:
        from rewound.bridge import replay_with_policies

        nonlocal bridged
        bridged = replay_with_policies(sources, app, _policies(policy or []), **settings)
        return bridged.replay

    with progress_bar() as progress:
        result = options.run(with_policies if policy else replay_recordings, accept=accept, progress=progress)
    if bridged:
        from rewound.report.replay.bridge import bridge_document, bridge_text

        more, more_text = {"policy": bridge_document(bridged)}, f"\n\n{bridge_text(bridged)}"
    if html:
        write_replay(html, result, bridged)
    if json:
        print_json(replay_document(result) | more)
    elif markdown:
        from rewound.report.replay.markdown import replay_markdown

        print_text(replay_markdown(result, more_text))
    else:
        print_text(replay_text(result) + more_text)
    return result.exit_status


def _policies(texts: list[str]) -> dict[str, str]:
    pairs = [assignment(text, "--policy", 'api="gcra 5/1s"') for text in texts]
    if len(dict(pairs)) < len(pairs):
        raise misuse("--policy names one limiter twice; give each one candidate")
    return dict(pairs)
