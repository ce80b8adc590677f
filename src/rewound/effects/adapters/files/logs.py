"""A logging handler's file is no effect. Recordings leave it out, and a replay writes it to nowhere."""

import logging
import os
from typing import Any

from rewound.effects.adapters.files.overlay import is_admitted
from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import MUTED, Watching
from rewound.effects.gateway.spies import within
from rewound.effects.patching import Function


def _is_diverted(handler: logging.Handler) -> bool:
    if not isinstance(handler, logging.FileHandler) or (scope := current()) is None:
        return False
    run = scope.run
    replays_files = run.starting_up or (run.has_recording and run.version > 1)
    return replays_files and not within(None, is_admitted, run, handler.baseFilename)


def _mute(scope: Scope, /, *args: Any) -> Watching:
    yield MUTED


def _open(live: Function, handler: Any) -> Any:
    if not _is_diverted(handler):
        return live(handler)
    return open(os.devnull, handler.mode.replace("x", "w"), encoding=handler.encoding, errors=handler.errors)


def _handle(live: Function, handler: Any, record: logging.LogRecord) -> Any:
    """A forked harness inherits handlers whose files are open already."""
    if _is_diverted(handler) and handler.stream is not None and handler.stream.name != os.devnull:
        handler.stream = handler._open()
    return live(handler, record)


def install() -> None:
    intercept(logging.FileHandler, "_open", _mute, _open)
    intercept(logging.Handler, "handle", serve=_handle)


def install_rotation() -> None:
    from logging.handlers import RotatingFileHandler, TimedRotatingFileHandler

    for kind in (RotatingFileHandler, TimedRotatingFileHandler):
        intercept(kind, "doRollover", _mute, lambda live, handler: _is_diverted(handler) or live(handler))
