"""`rewound replay`."""

from typing import Annotated, Any, Literal

from rewound.budget import Budget
from rewound.cli.arguments import Html, assignment, check_outputs
from rewound.cli.output import JsonFlag, print_json, print_text, progress_bar
from rewound.cli.parser import Argument, Option, number, one_of, whole
from rewound.refusal import Reason, ReplayRefusedError


def command(
    recordings: Annotated[list[str], Argument("RECORDINGS...", "Folders, files or globs.")],
    app: Annotated[
        str,
        Option("--app", "MODULE[:APP]", "The module with the @recorded functions, or an ASGI or WSGI app."),
    ],
    baseline: Annotated[
        str | None,
        Option("--baseline", "DIR", "The recorded code. What differs on it too is unstable, not diverged."),
    ] = None,
    max_unstable: Annotated[
        str, Option("--max-unstable", "N|P%", "How many unstable recordings to tolerate. Default: 0.")
    ] = "0",
    ignore: Annotated[
        list[str] | None,
        Option("--ignore", "PATH", "A path in the outcome that may differ, such as body.items[*].id."),
    ] = None,
    accept: Annotated[
        bool, Option("--accept", None, "Rewrite the outcomes of recordings that differ in nothing else.")
    ] = False,
    policy: Annotated[
        list[str] | None,
        Option("--policy", "NAME=POLICY", "Replay with what this policy would have told the named Limiter."),
    ] = None,
    guard: Annotated[
        Literal["kernel", "process"],
        Option(
            "--guard",
            "kernel|process",
            "The process guard is weaker: it cannot see C code. Default: kernel.",
            one_of("kernel", "process"),
        ),
    ] = "kernel",
    allow_write: Annotated[
        list[str] | None,
        Option("--allow-write", "PATH", "A file or folder that the app may write to, such as its log."),
    ] = None,
    map_host: Annotated[
        list[str] | None,
        Option("--map-host", "RECORDED=LOCAL", "Two names of one host, in production and here."),
    ] = None,
    timeout: Annotated[
        float, Option("--timeout", "SECONDS", "The time limit for one recording. Default: 30.", number)
    ] = 30,
    workers: Annotated[int | None, Option("--workers", "N", "Default: one per core.", whole(1))] = None,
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
        from rewound.report.html.replay import write_replay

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
