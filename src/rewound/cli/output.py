"""What every command shares: the JSON document, the text report and the progress bar."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import msgspec

from rewound.cli.parser import Option

_PLAIN_BARS = str.maketrans("▁▂▃▄▅▆▇█", "_.:-=+*#")

JsonFlag = Annotated[bool, Option("--json", None, "Print one JSON document and nothing else.")]


def print_json(document: Mapping[str, Any]) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode({"schema": 1, **document})) + b"\n")


def print_text(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.translate(_PLAIN_BARS)
    print(text.encode(encoding, "backslashreplace").decode(encoding))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, float | None], None]]:
    """Yields `update(label, done, total)`. The bar is drawn on standard error, on a terminal only."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda label, done, total: None
        return
    state: tuple[str, float, float | None] = ("", 0, None)
    started, finished = time.monotonic(), threading.Event()

    def update(label: str, done: float, total: float | None) -> None:
        nonlocal state
        state = label, done, total

    def draw() -> None:
        width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        line = _progress_line(*state, time.monotonic() - started)
        print(f"{line:{width}.{width}}", end="\r", file=sys.stderr, flush=True)

    def keep_drawing() -> None:
        with suppress(OSError):  # the terminal has gone
            while not finished.wait(0.1):
                draw()
            draw()
            print("\x1b[K", end="", file=sys.stderr, flush=True)

    drawing = threading.Thread(target=keep_drawing, name="rewound-progress", daemon=True)
    drawing.start()
    try:
        yield update
    finally:
        finished.set()
        drawing.join()


def _progress_line(label: str, done: float, total: float | None, seconds: float) -> str:
    share = min(1, done / total) if total else None
    bar = "" if share is None else f" [{'#' * int(share * 30):-<30}] {int(share * 100):3}%"
    return f"{label}{bar} {int(seconds) // 60}:{int(seconds) % 60:02}".lstrip()
