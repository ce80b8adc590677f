"""Adapters make a library's calls into ports. Each is a module with an `install()`, and a row in `table`.

An adapter is installed once a `Recorder` or a harness has been started and its library is imported, in either order.
It then stays in place, and passes calls straight through outside a run.
"""

from rewound.effects.adapters.installing import install, register
from rewound.effects.adapters.intercepting import Described, as_port

__all__ = ["Described", "as_port", "install", "register"]
