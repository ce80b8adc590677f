"""The one way in which rewound changes another module: strictly, and so that it can be undone."""

from rewound.effects.patching.attributes import Function, all_or_nothing, put, redirect, set_aside, wrap

__all__ = ["Function", "all_or_nothing", "put", "redirect", "set_aside", "wrap"]
