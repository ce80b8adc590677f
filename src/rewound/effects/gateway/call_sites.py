"""Which line of the app made a call."""

import os
import sys
from functools import cache
from types import FrameType

_PACKAGE = os.path.dirname(sys.modules["rewound"].__file__ or "")
_NOT_THE_APP = (os.path.dirname(os.__file__) + os.sep, _PACKAGE + os.sep)


@cache
def app_file(filename: str) -> str:
    """The file's name for a report, or nothing if it belongs to a library."""
    if (
        filename.startswith(("<", *_NOT_THE_APP))
        or "site-packages" in filename
        or "dist-packages" in filename
    ):
        return ""
    return filename.removeprefix(_STARTED_IN)


_STARTED_IN = os.path.join(os.path.abspath(""), "")


def call_site(depth: int = 2) -> str:
    """The app's nearest line, as `file:number`. The search begins `depth` frames up, since looking at one is slow."""
    site = _nearest(sys._getframe(depth))
    if (
        not site and "greenlet" in sys.modules
    ):  # SQLAlchemy's asyncio layer calls drivers on a stack of its own.
        parent = sys.modules["greenlet"].getcurrent().parent
        return _nearest(parent.gr_frame) if parent else ""
    return site


_libraries: set[str] = set()


def _nearest(frame: FrameType | None) -> str:
    while frame is not None:
        if (filename := frame.f_code.co_filename) not in _libraries:
            if name := app_file(filename):
                return f"{name}:{frame.f_lineno}"
            _libraries.add(filename)
        frame = frame.f_back
    return ""
