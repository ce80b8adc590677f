"""`rewound lens`."""

import sys
from contextlib import ExitStack
from importlib.util import find_spec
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
    current: arguments.From = None,
    to: Annotated[
        str | None, Option("--to", "POLICY", "The policy to start from, as text or a file. Default: --from.")
    ] = None,
    host: Annotated[
        str,
        Option("--host", "ADDRESS", "Where to listen. Default: 127.0.0.1. Off loopback it needs --token."),
    ] = "127.0.0.1",
    port: Annotated[int, Option("--port", "N", "Default: any free one.", whole(0, 65535))] = 0,
    token: Annotated[
        str | None,
        Option("--token", "SECRET", "Admit only those who know this.", envvar="REWOUND_LENS_TOKEN"),
    ] = None,
    redact_keys: arguments.RedactKeys = False,
    json: JsonFlag = False,
) -> int:
    """Serve a page on which to edit a policy and see at once whom it denies."""
    from rewound.lens.subjects import recorded_subjects

    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise arguments.misuse("the Lens needs Starlette and uvicorn; run: pip install 'rewound[lens]'")
    from rewound.lens.server import Listener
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
