"""Makes each task that a queue's worker runs an invocation."""

import os
from collections.abc import Callable
from typing import Any

from rewound.effects.gateway import Process
from rewound.effects.gateway.boundary import Ending, Watching
from rewound.effects.record.recorder import Recorder, watch_startup
from rewound.effects.recording import Kind


class TaskRecorder(Recorder):
    """A recorder that starts with the worker. The processes that only send tasks load it too, and leave it idle."""

    def __init__(self, kind: Kind, folder: str | os.PathLike[str], sample: float, **limits: Any) -> None:
        super().__init__(folder, sample, **limits)
        self._kind = kind
        if not Process.recorders:
            watch_startup()

    def worker_started(self, *_: object, **__: object) -> None:
        """Ends the start-up, which would otherwise fill with the worker's talk with its broker."""
        self.join().end_startup()

    def watch(
        self, number: int, name: str, given: Callable[[], object], ending: Callable[[Any], Ending]
    ) -> Watching:
        """For a watch to return. `number` is from `sampled`, and `ending` reads the watched call's result."""
        if not number:
            return
        capture = self.begin(self._kind, name, number)
        capture.input = capture.snapshot_of(given, (name, "input"))
        result, error = yield capture.root
        try:
            result, error = ending(result) if error is None else (None, error)
            if error is None:
                capture.returned = capture.snapshot(result, (name, "outcome"))
            else:
                capture.raised = capture.snapshot(error, (name, "outcome"))
                if not isinstance(error, Exception | SystemExit):
                    capture.incomplete(f"it was interrupted by {type(error).__name__}")
        except Exception as fault:
            capture.incomplete(f"its outcome was lost ({type(fault).__name__})")
        self.keep(capture)
