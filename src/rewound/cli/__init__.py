"""The command line. Each command is a module with a `command` function that returns the exit status."""

import atexit
import gc
import os
import re
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from rewound.cli.output import print_json
from rewound.refusal import Reason, ReplayRefusedError
from rewound.report.escape import printable_lines
from rewound.report.words import refusal_document

COMMANDS = ("plan", "score", "tune", "verify", "replay", "show", "convert", "lens")
REFUSED = 2


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        _own_the_process()
    args = list(sys.argv[1:] if argv is None else argv)
    try:
        _check_text(args)
        status = _app(args)(args or ["--help"], prog_name="rewound", standalone_mode=False)
        sys.stdout.flush()
        return int(status or 0) if args else REFUSED
    except ReplayRefusedError as error:
        refusal = error
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)()
        refusal = ReplayRefusedError(Reason.USAGE, f"{message} Add --help to see the options.")
    except (KeyboardInterrupt, typer.Abort):
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return REFUSED
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        advice = "check the path, its permissions and the free space"
        refusal = ReplayRefusedError(Reason.IO_ERROR, f"{place}{error.strerror or error}; {advice}")
    if "--json" in args:
        print_json({"refusal": refusal_document(refusal)})
    print(printable_lines(f"Refused ({refusal.reason}): {refusal.message}"), file=sys.stderr)
    return REFUSED


def _own_the_process() -> None:
    # As an exception, so that half-written outputs are removed on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Imports make most of the objects, and none of those is garbage, at start or at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # The readers need the interpreter only briefly, and would wait behind the thread that imports Numba.
    sys.setswitchinterval(0.0005)
    if sys.argv[1:2] != ["replay"]:  # whose workers must give the app its environment as it is
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _check_text(args: list[str]) -> None:
    """Only the name of an existing file may hold bytes that are not text."""
    for arg in args:
        if re.search("[\ud800-\udfff]", arg) and not os.path.exists(arg):
            raise ReplayRefusedError(Reason.USAGE, f"{arg!r} is not UTF-8 text; type it as reports show it")


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Left alone, the parser keeps the last value of a repeated option and drops the others unsaid."""
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                advice = "join the conditions with AND" if "--where" in option.opts else "keep one"
                raise ReplayRefusedError(Reason.USAGE, f"{option.opts[0]} is given {times} times; {advice}")
        return super().parse_args(ctx, args)


def _app(args: list[str]) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(_root)
    # Only the command that runs is imported: start-up is most of the time on small inputs.
    for name in args[:1] if args and args[0] in COMMANDS else COMMANDS:
        app.command(name, cls=_Command)(import_module(f"rewound.cli.{name}").command)
    return app


def _root(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """Know what a change would have done before you ship it.

    Exit status: 0 fine, 1 a gate broke or a replay differs, 2 refused or misused.
    """
    if version:
        from importlib.metadata import version as installed

        print(f"rewound {installed('rewound')}")
        raise typer.Exit
