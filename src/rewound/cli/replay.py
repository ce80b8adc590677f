"""`rewound replay`."""

from typing import Annotated, Any, Literal

import typer

from rewound.budget import Budget
from rewound.cli.arguments import Html, assignment, check_outputs
from rewound.cli.output import JsonFlag, print_json, print_text, progress_bar
from rewound.refusal import Reason, ReplayRefusedError


def _option(metavar: str, text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)  # type: ignore[no-any-return]


def command(
    recordings: Annotated[
        list[str], typer.Argument(metavar="RECORDINGS...", help="Folders, files or globs.")
    ],
    app: Annotated[
        str,
        _option("MODULE[:APP]", "The module with the @recorded functions, or an ASGI or WSGI app.", "--app"),
    ],
    baseline: Annotated[
        str | None, _option("DIR", "The recorded code. What differs on it too is unstable, not diverged.")
    ] = None,
    max_unstable: Annotated[
        str, _option("N|P%", "How many unstable recordings to tolerate. Default: 0.")
    ] = "0",
    ignore: Annotated[
        list[str] | None, _option("PATH", "A path in the outcome that may differ, such as body.items[*].id.")
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Rewrite the outcomes of recordings that differ in nothing else.")
    ] = False,
    policy: Annotated[
        list[str] | None,
        _option("NAME=POLICY", "Replay with what this policy would have told the named Limiter."),
    ] = None,
    guard: Annotated[
        Literal["kernel", "process"], typer.Option(help="The process guard is weaker: it cannot see C code.")
    ] = "kernel",
    allow_write: Annotated[
        list[str] | None, _option("PATH", "A file or folder that the app may write to, such as its log.")
    ] = None,
    map_host: Annotated[
        list[str] | None, _option("RECORDED=LOCAL", "Two names of one host, in production and here.")
    ] = None,
    timeout: Annotated[float, _option("SECONDS", "The time limit for one recording. Default: 30.")] = 30,
    workers: Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: one per core.")] = None,
    html: Html = None,
    json: JsonFlag = False,
) -> int:
    """Replay recorded invocations against the current code, with no side effects."""
    from rewound.effects.replay.batch import find_recordings, replay_recordings
    from rewound.effects.serve.rules import host_pairs, make_rules
    from rewound.report.replay.verdicts import replay_document, replay_text

    try:
        hosts = host_pairs(map_host or ())
        rules = make_rules(guard=guard, timeout=timeout, allow_write=allow_write or (), map_hosts=hosts)
    except ValueError as error:
        raise ReplayRefusedError(Reason.USAGE, str(error)) from None
    options: dict[str, Any] = {
        "rules": rules,
        "baseline": baseline,
        "max_unstable": Budget.read(max_unstable, "--max-unstable").most,
        "ignore": ignore or (),
        "accept": accept,
        "workers": workers,
    }
    if html:
        check_outputs(find_recordings(recordings), html)
    with progress_bar() as progress:
        if policy:
            from rewound.bridge import replay_with_policies
            from rewound.report.replay.bridge import bridge_document, bridge_text

            bridged = replay_with_policies(
                recordings, _module(app), _policies(policy), **options, progress=progress
            )
            result, more, more_text = (
                bridged.replay,
                {"policy": bridge_document(bridged)},
                f"\n\n{bridge_text(bridged)}",
            )
        else:
            result, more, more_text = (
                replay_recordings(recordings, _module(app), **options, progress=progress),
                {},
                "",
            )
    if html:
        from rewound.report.html.replay import write_replay

        write_replay(html, result, bridged if policy else None)
    if json:
        print_json(replay_document(result) | more)
    else:
        print_text(replay_text(result) + more_text)
    return result.exit_status


def _policies(texts: list[str]) -> dict[str, str]:
    pairs = [assignment(text, "--policy", 'api="gcra 5/1s"') for text in texts]
    if len(dict(pairs)) < len(pairs):
        raise ReplayRefusedError(Reason.USAGE, "--policy names one limiter twice; give each one candidate")
    return dict(pairs)


def _module(app: str) -> str:
    """`shop/main.py:app` is what a shell completes to."""
    module, colon, name = app.partition(":")
    return module.removeprefix("./").removesuffix(".py").replace("/", ".") + colon + name
