"""A change of mode or owner that the app makes through a descriptor, which has no path to go by."""

import os
import sys
from functools import partial
from typing import Any

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import Watching
from rewound.effects.gateway.call_sites import app_file
from rewound.effects.patching import Function

PORT = "descriptor"
_DETAILS = {"fchmod": ("mode",), "fchown": ("uid", "gid")}


def install() -> None:
    for name in filter(partial(hasattr, os), _DETAILS):
        intercept(os, name, partial(_watch, name), partial(_serve, name))


def _request(
    name: str, scope: Scope, args: tuple[Any, ...], options: dict[str, Any]
) -> dict[str, Any] | None:
    """None for a library's call, as when it fills a cache."""
    frame: Any = sys._getframe(1)
    while str(frame.f_globals.get("__name__")).startswith("rewound."):
        frame = frame.f_back
    if scope.run.starting_up or not app_file(frame.f_code.co_filename):
        return None
    given = dict(zip(_DETAILS[name], args[1:], strict=False)) | options
    return {detail: given.get(detail) for detail in _DETAILS[name]}


def _watch(name: str, scope: Scope, /, *args: Any, **options: Any) -> Watching:
    if request := _request(name, scope, args, options):
        yield scope.record(PORT, name, request)


def _serve(name: str, live: Function, /, *args: Any, **options: Any) -> None:
    scope = current()
    if (
        scope
        and scope.run.has_recording
        and scope.run.version > 1
        and (request := _request(name, scope, args, options))
    ):
        scope.serve(PORT, name, request)
    else:
        live(*args, **options)
