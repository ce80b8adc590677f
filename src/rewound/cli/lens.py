"""`rewound lens`."""

import sys
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Annotated

import typer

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
        str | None, option("--to", "POLICY", "The policy to start from, as text or a file. Default: --from.")
    ] = None,
    host: Annotated[
        str,
        option("--host", "ADDRESS", "Where to listen. Default: 127.0.0.1. Off loopback it needs --token."),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="Default: any free one.", show_default=False)
    ] = 0,
    token: Annotated[
        str | None,
        typer.Option(metavar="SECRET", envvar="REWOUND_LENS_TOKEN", help="Admit only those who know this."),
    ] = None,
    redact_keys: arguments.RedactKeys = False,
    json: JsonFlag = False,
) -> int:
    """Serve a page on which to edit a policy and see at once whom it denies."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise arguments.misuse("the Lens needs Starlette and uvicorn; run: pip install 'rewound[lens]'")
    from rewound.lens.server import Listener
    from rewound.lens.subjects import recorded_subjects
    from rewound.lens.views import Views

    def announce(url: str) -> None:
        if json:
            print_json({"url": url})
        else:
            print_text(f"The Lens is at {url}\nPress Ctrl-C to stop it.")
        sys.stdout.flush()

    with ExitStack() as stack:
        listener = stack.enter_context(Listener(host, port, token))
        with arguments.key_display(redact_keys) as show_key, loader as loading:
            subjects = recorded_subjects(traffic, current, to, loading, stack)
        listener.serve(Views(subjects, show_key), announce)
    return 0
