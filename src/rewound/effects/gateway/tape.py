"""Gives recorded times and random values back to the lines that read them. It never refuses."""

import linecache
import sys
from collections import defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any
from zlib import crc32

from rewound.effects.gateway import virtual_time
from rewound.effects.recording import Recording, TapedValue

TIME, MONOTONIC, LOOP_TIME = "time", "monotonic", "loop-time"
PID, HOST, FULL_HOST = "pid", "host", "full-host"
# Sources whose last reading answers a line that has none, and by how much each moves on in a second.
_RATES = {TIME: 10**9, MONOTONIC: 10**9, LOOP_TIME: 1, PID: 0, HOST: 0, FULL_HOST: 0}
_BUSY_LOOP_READS = 1000


def line_digest(text: str) -> str:
    """The line itself is not kept: it may hold a key."""
    return f"{crc32(text.strip().encode(errors='replace')):08x}"


@cache
def _lines_of(module: str) -> frozenset[str]:
    filename = getattr(sys.modules.get(module), "__file__", None)
    return frozenset(map(line_digest, linecache.getlines(filename))) if filename else frozenset()


class Tape:
    def __init__(self, recording: Recording) -> None:
        self._readings = recording.readings
        self._used = [False] * len(self._readings)
        self._queues: dict[Hashable, deque[int]] = defaultdict(deque)
        self._last: dict[str, tuple[Any, float]] = {}
        self._misses = 0
        for index, reading in enumerate(self._readings):
            self._queues[reading.source, reading.module, reading.line, reading.task].append(index)
            self._queues[reading.source, reading.module, reading.line].append(index)
            if reading.source in _RATES:
                self._last.setdefault(reading.source, (reading.value, virtual_time.skipped()))
        if TIME not in self._last:
            with suppress(ValueError):
                began = datetime.fromisoformat(recording.invocation.at).timestamp()
                self._last[TIME] = (round(began * 1e6) * 1000, virtual_time.skipped())

    def read(self, source: str, task: str, module: str, line: str, live: Any) -> Any:
        queue = self._queues.get((source, module, line, task))
        if queue is None:
            queue = self._queues.get((source, module, line))
        if queue is None:
            queue = self._orphans(source, task)
        while queue:
            index = queue.popleft()
            value = self._readings[index].value
            if not self._used[index] and type(value) is type(live):
                self._used[index] = True
                if source in self._last:
                    self._last[source] = (value, virtual_time.skipped())
                return value
        if source not in self._last:
            return live
        value, skipped = self._last[source]
        if not (rate := _RATES[source]) or type(value) is not type(live):
            return value if type(value) is type(live) else live
        # The last time, moved on by the waits since. A loop that waits for the clock must still end.
        self._misses += 1
        seconds = virtual_time.skipped() - skipped + max(0, self._misses - _BUSY_LOOP_READS) / 1000
        return value + type(value)(seconds * rate)

    def unused(self) -> list[TapedValue]:
        return [reading for reading, used in zip(self._readings, self._used, strict=True) if not used]

    def _orphans(self, source: str, task: str) -> deque[int]:
        """Readings whose own line no longer exists, the task's own if it has any: an edited line takes them."""
        if source not in self._queues:
            self._queues[source] = deque()
            for index, reading in enumerate(self._readings):
                if reading.source == source and reading.line not in _lines_of(reading.module):
                    self._queues[source].append(index)
                    self._queues[source, reading.task].append(index)
        return self._queues.get((source, task), self._queues[source])
