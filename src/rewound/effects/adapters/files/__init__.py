"""Files. What an invocation changes is an effect, and what it learns about data files is an input.

`hooks` takes over Python's file functions, and hands each use to the run's `Tracker`: a `Witness` while recording,
an `Overlay` in a replay. `written` tells data files from those that ship with the app, which stay live.
"""

from rewound.effects.adapters.files.hooks import finish, install, install_locks

__all__ = ["finish", "install", "install_locks"]
