"""Partitions on this machine's disk.

They lie in a few files that have no name and that only their owner can read. The system frees such a file when
the process ends, however it ends.
"""

import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, TypeVar

from rewound.refusal import Reason, ReplayRefusedError
from rewound.traffic import Batch, Scan
from rewound.whatif.engine import threads
from rewound.whatif.workloads.partitions.building import Builder, Sampler
from rewound.whatif.workloads.partitions.division import partition_bytes
from rewound.whatif.workloads.partitions.memory import write_size
from rewound.whatif.workloads.partitions.site import Memo, Parts, Site, Stored, Task, Work, pack, unpack
from rewound.whatif.workloads.workload import Arrangement, Logs

T = TypeVar("T")
_LANE_BYTES = 200_000_000  # more partitions at once would make each too small


@contextmanager
def spilled(
    scan: Scan,
    batches: Iterable[Batch],
    wanted: Arrangement,
    budget: int,
    report: Callable[[str], None],
) -> Iterator[Logs]:
    """Partitions traffic that is past its memory budget, and keeps it on disk until the block ends."""
    lanes = max(1, min(threads.CORES, budget // _LANE_BYTES))
    sampler = Sampler.seeded(scan.views, partition_bytes(budget, lanes))
    note = f"The traffic needs more than {write_size(budget)} (--memory), so it spilled to disk. No figure changes."
    with open_disk(lanes) as disk:
        with open_disk(lanes) as shuffled:
            with open_disk(lanes) as raw:
                chunks, stored = [], []
                for batch in batches:
                    chunk, parts = sampler.chunk([batch])
                    chunks.append(chunk)
                    stored.append(raw.store(parts))
                builder = Builder(scan, wanted, sampler, chunks, note)
                report("Partitioning")
                dealt = builder.deal(shuffled, stored)
            report("Grouping")
            logs = builder.group(disk, dealt)
        del builder, chunks
        yield logs


class _Extent(NamedTuple):
    target: int
    disk: "Disk"
    start: int
    sizes: tuple[int, ...]


@contextmanager
def open_disk(lanes: int) -> Iterator["Disk"]:
    with _refusing():
        file = tempfile.TemporaryFile(prefix="rewound-", dir=_folder(), buffering=0)  # noqa: SIM115
    with file:
        yield Disk(file, lanes)


def _folder() -> str:
    """Left to itself, `tempfile` would pass over a TMPDIR that is missing or full, and fill another disk."""
    return os.environ.get("TMPDIR") or tempfile.gettempdir()


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReplayRefusedError(
            Reason.IO_ERROR,
            f"the traffic needs more than --memory and cannot spill to {_folder()} ({error.strerror or error}); "
            "set TMPDIR to a folder with more room, or raise --memory",
        ) from None


class Disk(Site):
    def __init__(self, file: IO[bytes], lanes: int) -> None:
        self.lanes = lanes
        self._file = file
        self._lock = threading.Lock()

    def run(self, work: Work[T], tasks: Sequence[Task]) -> Iterator[tuple[T, Stored]]:
        def perform(task: Task, memo: Memo) -> tuple[T, Stored]:
            answer, parts = work(memo, task.argument, *map(_load, task.inputs))
            return answer, self.store(parts)

        pending: deque[Future[tuple[T, Stored]]] = deque()
        memo: Memo = {}
        pool = ThreadPoolExecutor(self.lanes)
        try:
            for task in tasks:
                while len(pending) >= (1 if task.continues else self.lanes):
                    yield pending.popleft().result()
                memo = memo if task.continues else {}
                pending.append(pool.submit(perform, task, memo))
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def shuffle(self, stored: Sequence[Stored], count: int) -> list[Stored]:
        gathered: list[list[_Extent]] = [[] for _ in range(count)]
        for extents in stored:
            for extent in extents:
                gathered[extent.target].append(extent)
        return gathered

    @contextmanager
    def scratch(self) -> Iterator[Site]:
        with open_disk(self.lanes) as disk:
            yield disk

    def store(self, parts: Parts) -> Stored:
        return [self._write(target, pack(part)) for target, part in parts]

    def _write(self, target: int, buffers: list[memoryview]) -> _Extent:
        with self._lock, _refusing():
            start = self._file.seek(0, os.SEEK_END)
            for left in buffers:
                while left:
                    left = left[self._file.write(left) :]
        return _Extent(target, self, start, tuple(map(len, buffers)))

    def read(self, start: int, sizes: Sequence[int]) -> list[bytes]:
        with self._lock, _refusing():
            self._file.seek(start)
            return [self._read_fully(size) for size in sizes]

    def _read_fully(self, size: int) -> bytes:
        data = self._file.read(size)
        return data + self._read_fully(size - len(data)) if 0 < len(data) < size else data


def _load(extents: Sequence[_Extent]) -> Iterator[Any]:
    return (unpack(extent.disk.read(extent.start, extent.sizes)) for extent in extents)
