"""Writes recordings off the request's path, through a bounded queue. What cannot be written is logged and counted."""

import logging
import os
import sys
import threading
import weakref
from collections import deque
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from os import urandom
from time import gmtime, monotonic, strftime

import msgspec

from rewound.effects.gateway import scope_var, unrecorded
from rewound.effects.record.capture import Capture
from rewound.effects.recording import STARTUP_FOLDER, write_private
from rewound.effects.secrets.masking import startup_secrets
from rewound.effects.secrets.redactor import Redactor

log = logging.getLogger("rewound")
_MAX_QUEUED_BYTES = 256 << 20
_POLL_SECONDS = 0.05
_IDLE_POLLS = 100
_RECOUNT_SECONDS = 10


@dataclass
class RecorderStats:
    written: int = 0
    incomplete: int = 0  # Written, but not replayable.
    dropped: int = 0  # The queue or the folder was full.
    failed: int = 0


class Writer:
    def __init__(self, folder: str, max_folder_bytes: int, max_queue: int) -> None:
        self._folder, self._max_folder_bytes, self._max_queue = folder, max_folder_bytes, max_queue
        self._start_afresh()
        _writers.add(self)

    def _start_afresh(self) -> None:
        """After a fork, what is queued is the parent's to write."""
        self.stats = RecorderStats()
        self._queue: deque[tuple[Capture, int]] = deque()
        self._queued_bytes = 0
        self._lock = threading.RLock()  # A finalizer may submit while this thread is submitting.
        self._writing = threading.Lock()
        self._running = False
        self._wake = threading.Event()
        self._process = urandom(4).hex()
        self._serial = count(1)
        self._folder_bytes = self._own_bytes = 0
        self._counted_at = float("-inf")

    def submit(self, capture: Capture) -> None:
        if sys.is_finalizing():  # No thread would ever start, and the modules that write are being torn down.
            return
        with self._lock:
            if len(self._queue) >= self._max_queue or self._queued_bytes > _MAX_QUEUED_BYTES:
                self._lose("dropped", "the queue is full; lower sample, or raise max_queue")
                return
            self._queue.append((capture, capture.size))
            self._queued_bytes += capture.size
            if self._running:
                return
            self._running = True
        # No daemon: the interpreter then waits for it at exit, in a multiprocessing child too.
        try:
            with unrecorded():
                threading.Thread(target=self._work, name="rewound-writer", daemon=False).start()
        except RuntimeError:  # No new thread can start while the interpreter shuts down.
            self._running = False
            self.flush()

    def flush(self) -> None:
        """Returns once everything submitted so far is on disk."""
        with self._writing, unrecorded():
            while self._queue:
                with self._lock:
                    capture, size = self._queue.popleft()
                    self._queued_bytes -= size
                try:
                    self._write(capture)
                except Exception as error:
                    # Only an OSError's text is sure to hold nothing of the recording.
                    self._lose("failed", str(error) if isinstance(error, OSError) else type(error).__name__)

    def close(self) -> None:
        self.flush()
        self._wake.set()

    def _work(self) -> None:
        scope_var.set(None)
        idle = 0
        while True:
            closing = self._wake.wait(_POLL_SECONDS) or not threading.main_thread().is_alive()
            idle = 0 if self._queue else idle + 1
            self.flush()
            with self._lock:
                if not self._queue and (closing or idle > _IDLE_POLLS):
                    self._wake.clear()
                    self._running = False
                    return

    def _write(self, capture: Capture) -> None:
        if capture.starting_up:
            self._write_startup(capture)
            return
        startup = self._write_startup(capture.startup) if capture.startup else None
        if not self._has_room(0):
            return
        recording = Redactor().redact(capture.finish(startup))
        data = recording.to_json()
        if not self._has_room(len(data)):
            return
        moment = f"{strftime('%Y%m%dT%H%M%S', gmtime(capture.at))}.{int(capture.at % 1 * 1e6):06}"
        self._save(f"{moment}-{self._process}-{next(self._serial)}.json", data)
        self._own_bytes += len(data)
        self.stats.written += 1
        if recording.incomplete:
            self.stats.incomplete += 1
            if self.stats.incomplete.bit_count() == 1:
                log.warning("A recording is incomplete: %s", "; ".join(recording.incomplete))

    def _write_startup(self, capture: Capture) -> str | None:
        """Named by its content, so that workers which started alike share one file, and one replay worker."""
        if capture.file is None:
            if capture.empty:
                return None
            redactor = Redactor()
            recording = redactor.redact(capture.finish())
            content = msgspec.json.encode([recording.calls, recording.readings, recording.notes])
            name = f"{sha256(content).hexdigest()[:16]}.json"
            startup_secrets[name] = redactor.handed_on()
            capture.file = name, recording.to_json()
        name, data = capture.file
        # People clear the folder while the app runs, and no later recording replays without this file.
        if not os.path.exists(os.path.join(self._folder, STARTUP_FOLDER, name)):
            self._save(os.path.join(STARTUP_FOLDER, name), data)
        return name

    def _save(self, name: str, data: bytes) -> None:
        path = os.path.join(self._folder, name)
        try:
            write_private(path, data)
        except FileNotFoundError:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            write_private(path, data)

    def _has_room(self, size: int) -> bool:
        # Other processes write here too, and people clear the folder, so it is measured again now and then.
        if monotonic() - self._counted_at > _RECOUNT_SECONDS or self._own_bytes > self._max_folder_bytes / 32:
            self._counted_at, self._own_bytes, self._folder_bytes = monotonic(), 0, _folder_size(self._folder)
        if self._folder_bytes + self._own_bytes + size <= self._max_folder_bytes:
            return True
        self._lose("dropped", f"{self._folder} is at max_folder_bytes={self._max_folder_bytes:,}")
        return False

    def _lose(self, counter: str, why: str) -> None:
        total = getattr(self.stats, counter) + 1
        setattr(self.stats, counter, total)
        if total.bit_count() == 1:  # The 1st, 2nd, 4th, 8th...: a full disk must not flood the log too.
            log.warning("A recording was not written (%d %s so far): %s", total, counter, why)


def _folder_size(folder: str) -> int:
    try:
        with os.scandir(folder) as entries:
            return sum(entry.stat().st_size for entry in entries if entry.name.endswith(".json"))
    except FileNotFoundError:
        return 0


def _after_fork() -> None:
    for writer in _writers:
        writer._start_afresh()


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
