"""Turns invocations into files."""

import os
import threading
from random import Random
from typing import Self

from rewound.effects import adapters
from rewound.effects.gateway import Process
from rewound.effects.record.capture import MAX_BYTES, MAX_CALLS, Capture
from rewound.effects.record.writer import RecorderStats, Writer
from rewound.effects.recording import Kind

# A process that imports the app and serves nothing, such as a task worker, never ends its start-up.
_STARTUP_CAPS = 20_000, 16 << 20
_sampler = Random()  # Its own, so that sampling does not disturb an app that seeds `random`.
_draw = _sampler.random
_startup_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_sampler.seed)


def watch_startup() -> None:
    """Installs the adapters and begins the start-up recording, for the next `Recorder` to keep."""
    adapters.install()
    if not Process.replaying and (Process.ambient is None or Process.ambient.run.over):
        Process.ambient = Capture("startup", "start-up", *_STARTUP_CAPS).root


class Recorder:
    """Writes one file to `folder` for each sampled invocation. It never fails or changes the invocation."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        sample: float = 1.0,
        *,
        max_calls: int = MAX_CALLS,
        max_bytes: int = MAX_BYTES,
        max_folder_bytes: int = 1 << 30,
        max_queue: int = 10_000,
    ) -> None:
        if not 0 <= sample <= 1:
            raise ValueError(f"sample is the share of invocations to record, from 0 to 1, not {sample!r}")
        self.folder = os.path.abspath(os.path.expanduser(folder))
        self.sample = sample
        self._caps = max_calls, max_bytes
        self._writer = Writer(self.folder, max_folder_bytes, max_queue)
        self._startup: Capture | None = None
        self._starting = False

    @property
    def stats(self) -> RecorderStats:
        return self._writer.stats

    def start(self) -> Self:
        """Calls made from now until the first invocation go into the start-up recording."""
        if not Process.replaying and self not in Process.recorders:
            watch_startup()
            startup = Process.ambient and Process.ambient.run
            self._startup = startup if isinstance(startup, Capture) else None
            self._starting = True
            Process.recorders.append(self)
        return self

    def stop(self) -> None:
        """Returns once every recording is on disk."""
        if self in Process.recorders:
            Process.recorders.remove(self)
            self.end_startup()
            self._writer.close()

    def flush(self) -> None:
        self._writer.flush()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def end_startup(self) -> None:
        with _startup_lock:
            if self._starting and (startup := self._startup):
                if Process.ambient is startup.root:
                    Process.ambient = None
                    startup.end()
                if not startup.empty:
                    self._writer.submit(startup)
            self._starting = False

    def sampled(self) -> bool:
        """Decides about one invocation, which is about to begin."""
        if self._starting and not Process.replaying:
            self.end_startup()
        return _draw() < self.sample and not Process.replaying

    def begin(self, kind: Kind, entry: str) -> Capture:
        capture = Capture(kind, entry, *self._caps)
        capture.startup = self._startup
        return capture

    def keep(self, capture: Capture) -> None:
        capture.end()
        self._writer.submit(capture)
