"""Takes a process's captures off the requests' path to a scribe. What cannot be written is logged and counted."""

import atexit
import logging
import os
import sys
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from os import getpid, urandom

from rewound.effects.gateway import scope_var, unrecorded
from rewound.effects.record.capture import Capture
from rewound.effects.record.couriers import Courier, ProcessCourier
from rewound.effects.record.scribe import Order, Receipt, failure
from rewound.effects.secrets import settings
from rewound.effects.secrets.memory import PROCESS_KEY, Memory, startup_secrets
from rewound.effects.secrets.own_rules import in_force

log = logging.getLogger("rewound")
_POLL_SECONDS = 0.05
_GATHERING_POLLS, _IDLE_POLLS = 8, 1200
_BATCH_BYTES, _BATCH_ORDERS = 1 << 20, 200


@dataclass
class RecorderStats:
    written: int = 0
    incomplete: int = 0  # Written, but not replayable.
    dropped: int = 0  # The queue or the folder was full.
    failed: int = 0


@dataclass(eq=False)
class Destination:
    """One recorder's folder, its limits and its counts."""

    folder: str
    max_folder_bytes: int
    max_queue: int
    stats: RecorderStats = field(default_factory=RecorderStats)
    memory: Memory = field(default_factory=Memory)  # It outlives a scribe, which ends when it is idle.

    def count(self, receipt: Receipt) -> None:
        if receipt.state == "start-up":
            return
        self.stats.written += receipt.state == "incomplete"
        total = getattr(self.stats, receipt.state) + 1
        setattr(self.stats, receipt.state, total)
        if total.bit_count() > 1:  # The 1st, 2nd, 4th, 8th...: a full disk must not flood the log too.
            return
        if receipt.state == "incomplete":
            log.warning("A recording is incomplete: %s", receipt.why)
        elif receipt.state != "written":
            log.warning("A recording was not written (%d %s so far): %s", total, receipt.state, receipt.why)


class Writer:
    def __init__(self) -> None:
        self._queue: deque[tuple[Capture, Destination]] = deque()
        self._lingering: list[tuple[Capture, Destination]] = []  # Those whose tasks are still working.
        self._lock = threading.RLock()  # A finalizer may submit while this thread is submitting.
        self._writing = threading.RLock()
        self._running = self._exiting = self._alone = False
        self._courier: Courier | None = None
        self._process, self._serial = urandom(4).hex(), count(1)
        atexit.register(self._exit)
        with suppress(RuntimeError):  # A child of multiprocessing runs only these at its end.
            threading._register_atexit(self._before_threads_end)  # type: ignore[attr-defined]

    def submit(self, capture: Capture, destination: Destination) -> None:
        if sys.is_finalizing():  # No thread would ever start, and the modules that write are being torn down.
            return
        with self._lock:
            if len(self._queue) + len(self._lingering) >= destination.max_queue and not capture.starting_up:
                capture.release()
                destination.count(Receipt("dropped", "the queue is full; lower sample, or raise max_queue"))
                return
            (self._queue if capture.over else self._lingering).append((capture, destination))
            if self._running and not self._exiting:
                return
            self._running = True
        try:
            if not self._exiting:
                with unrecorded():
                    threading.Thread(target=self._work, name="rewound-writer", daemon=True).start()
        except RuntimeError:  # The process may have no more threads, or is shutting down.
            self._running = False
        if self._exiting or not self._running:
            self._collect(everything=True)
            self._write_all(close=False)

    def flush(self, *, close: bool = False) -> None:
        """Returns once everything submitted so far is on disk. `close` then ends the scribe's process.

        It waits only for such background work as the process's exit would wait for too.
        """
        for capture, _ in self._lingering[:]:
            while capture.lingers(exiting=True) and not self._exiting:
                threading.Event().wait(_POLL_SECONDS / 10)
        self._collect(everything=True)
        self._write_all(close=close)

    def _collect(self, *, everything: bool = False) -> None:
        """Queues the captures that no longer wait for a task."""
        with self._lock:
            waiting, self._lingering = self._lingering, []
            for entry in waiting:
                if not everything and entry[0].lingers():
                    self._lingering.append(entry)
                else:
                    entry[0].end()
                    self._queue.append(entry)

    def _write_all(self, *, close: bool) -> None:
        with self._writing, unrecorded():
            while self._queue:
                self._write_batch()
            if close and self._courier:
                self._courier.close()
                self._courier = None

    def abandon(self) -> None:
        """After a fork, what is queued is the parent's to write."""
        self._queue.clear()
        self._lingering.clear()
        if self._courier:
            self._courier.abandon()
            self._courier = None
        self._writing, self._alone = threading.RLock(), True

    def _before_threads_end(self) -> None:
        """Python now joins the threads, and then calls `_exit`, except in a child of multiprocessing."""
        multiprocessing = sys.modules.get("multiprocessing")
        if not self._lingering or (multiprocessing and multiprocessing.parent_process()):
            self._exit()

    def _exit(self) -> None:
        self._exiting = True
        self.flush(close=True)

    def _work(self) -> None:
        scope_var.set(None)
        idle, waited, pause = 1, 0, threading.Event().wait
        while True:
            pause(_POLL_SECONDS)
            if self._queue and idle == 0 and waited < _GATHERING_POLLS and not self._is_pressing():
                waited += 1  # Under steady traffic, a batch costs much less than its recordings one by one.
                continue
            waited = 0
            self._collect()
            idle = 0 if self._queue or self._lingering else idle + 1
            with self._writing:
                if self._queue and not (self._alone or isinstance(self._courier, ProcessCourier)):
                    self._start_scribe()
                while self._queue and self._write_batch():
                    pass
            if idle > _IDLE_POLLS:
                self._write_all(close=True)
                with self._lock:
                    if not (self._queue or self._lingering):
                        self._running = False
                        return

    def _is_pressing(self) -> bool:
        with self._lock:
            return any(
                capture.size > _BATCH_BYTES
                or len(self._queue) > min(_BATCH_ORDERS, destination.max_queue // 8)
                for capture, destination in list(self._queue)[:_BATCH_ORDERS]
            )

    def _start_scribe(self) -> None:
        try:
            self._courier = ProcessCourier()
        except Exception as error:
            self._alone = True
            log.warning("Recordings are redacted in the app's own process, which slows it: %s", error)

    def _write_batch(self) -> bool:
        """True if the batch was full, and so the next should not wait."""
        # Whoever waits for a flush, with no scribe's process at hand, is served sooner without one.
        courier = self._courier = self._courier or Courier()
        orders: list[Order] = []
        destinations: list[Destination] = []
        captures, size, names = [], 0, settings.labels()
        while self._queue and size < _BATCH_BYTES and len(orders) < _BATCH_ORDERS:
            capture, destination = self._queue.popleft()
            captures.append(capture)
            size += capture.size
            try:
                orders += self._orders(capture, destination, courier, names)
                destinations += [destination] * (len(orders) - len(destinations))
            except Exception as error:
                destination.count(failure(error))
        try:
            receipts = courier.deliver(orders)
        except Exception as error:
            courier.close()
            self._courier, receipts = None, [failure(error)] * len(destinations)
        for capture in captures:
            if not capture.starting_up:
                capture.release()
        for destination, receipt in zip(destinations, receipts, strict=True):
            startup_secrets.update(receipt.startup_secrets)
            destination.memory.learn(receipt.learned)
            destination.count(receipt)
        return self._courier is not None and (size >= _BATCH_BYTES or len(destinations) >= _BATCH_ORDERS)

    def _orders(
        self, capture: Capture, destination: Destination, courier: Courier, names: dict[str, str]
    ) -> list[Order]:
        startup = capture if capture.starting_up else capture.startup
        number = None if startup is None or startup.empty else startup.number
        drafts = [] if capture is startup else [capture.draft()]
        if startup and number is not None and number not in courier.startups:
            drafts.insert(0, startup.draft())
            courier.startups.add(number)
        place = destination.folder, destination.max_folder_bytes
        secrets = PROCESS_KEY, {} if destination.folder in courier.folders else destination.memory.all()
        courier.folders.update([destination.folder] if drafts else [])
        return [
            Order(draft, number, *place, f"{self._process}-{next(self._serial)}", *secrets, names, in_force())
            for draft in drafts
        ]


def writer() -> Writer:
    """This process's. It is made at first use, so that its locks are gevent's in a process that gevent has patched."""
    return _writers.get(pid := getpid()) or _writers.setdefault(pid, Writer())


def _after_fork() -> None:
    while _writers:
        _writers.popitem()[1].abandon()


_writers: dict[int, Writer] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
