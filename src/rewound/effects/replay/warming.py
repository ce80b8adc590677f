"""Libraries import their parts and compile their patterns on first use, and in a fork every use is the first.

That costs a child more than its whole replay. So it tells the worker what it had to load, and later children
inherit it. None of the app's own code runs this way.
"""

import gc
import re
import sys
from contextlib import suppress
from importlib import import_module

import msgspec

from rewound.effects.gateway.call_sites import app_file
from rewound.effects.recording import Recording

_Loaded = tuple[list[str], list[tuple[str, int]]]
_patterns = getattr(re, "_cache", {})
_recording_decoder = msgspec.json.Decoder(Recording)  # msgspec, too, prepares a type on first use.


class Warming:
    def __init__(self, app: str) -> None:
        self._package = app.partition(":")[0].partition(".")[0]
        self._settle()

    def _settle(self) -> None:
        self._modules, self._patterns = len(sys.modules), len(_patterns)
        gc.freeze()

    def report(self) -> bytes:
        """Lists the libraries and patterns that this child has loaded since the fork."""
        if (len(sys.modules), len(_patterns)) == (self._modules, self._patterns):
            return b""
        libraries = [
            name
            for name, module in list(sys.modules.items())[self._modules :]
            if name.partition(".")[0] != self._package
            and not name.startswith("rewound.effects.adapters.")  # Each must wait for its library.
            and not app_file(getattr(module, "__file__", None) or "<none>")
        ]
        patterns = [
            (text, int(flags)) for kind, text, flags in list(_patterns)[self._patterns :] if kind is str
        ]
        with suppress(UnicodeEncodeError):
            return msgspec.json.encode((libraries, patterns))
        return b""

    def learn(self, report: bytes) -> None:
        """Loads what a child reported into the worker, for later children to inherit."""
        libraries, patterns = msgspec.json.decode(report, type=_Loaded)
        for name in libraries:
            with suppress(BaseException):
                import_module(name)
        for text, flags in patterns:
            re.compile(text, flags)
        self._settle()
