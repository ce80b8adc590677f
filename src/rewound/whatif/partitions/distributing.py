"""Traffic that a cluster's workers read for themselves."""

import socket
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from rewound.refusal import Reason, ReplayRefusedError
from rewound.traffic import Piece, Scan, Selection
from rewound.whatif.partitions.budget import default_budget
from rewound.whatif.partitions.building import Builder, Chunk, Sampler
from rewound.whatif.partitions.division import partition_bytes
from rewound.whatif.partitions.site import Memo, Parts, Task
from rewound.whatif.workload import Logs

_CHECKED_BYTES = 4096
_PARTITIONS_A_LANE = 2

# A file's absolute path, its size when it was opened, and a checksum of both ends of that much of it.
_Imprint = tuple[Path, int, int]


@contextmanager
def distributed(
    scan: Scan,
    selections: Sequence[Selection],
    address: str,
    budget: int | None,
    report: Callable[[str, float, float | None], None],
) -> Iterator[Logs]:
    """`budget` is for each task."""
    tasks = [Task((piece, _imprints(scan, piece))) for piece in scan.pieces]
    if not find_spec("distributed"):
        raise ReplayRefusedError(Reason.USAGE, "--scheduler needs Dask; run: pip install 'rewound[dask]'")
    from rewound.whatif.partitions.cluster import open_cluster

    with open_cluster(address) as cluster:
        budget = budget or (cluster.lane_memory or default_budget()) // 2
        sampler = Sampler.seeded(scan.views, partition_bytes(budget, 1))
        chunks, stored = [], []
        for chunk, parts in cluster.run(partial(_read, scan, sampler), tasks):
            chunks.append(chunk)
            stored.append(parts)
            report("Reading", len(chunks), len(tasks))
        note = f"The traffic was read and replayed by the Dask cluster at {address}."
        builder = Builder(scan, sampler, chunks, note, _PARTITIONS_A_LANE * cluster.lanes)
        report("Partitioning", 0, None)
        logs = builder.group(cluster, builder.deal(cluster, stored), selections)
        del builder, chunks, stored, parts
        yield logs


def _imprints(scan: Scan, piece: Piece) -> list[_Imprint]:
    imprints = []
    for found in (scan.inputs[part.file] for part in piece.parts):
        if found.path is None or found.size is None:
            message = f"a cluster's workers cannot read {found.name}; save it to a file that they can all see"
            raise ReplayRefusedError(Reason.USAGE, message)
        imprints.append((found.path.absolute(), found.size, _checksum(found.path, found.size)))
    return imprints


def _checksum(path: Path, size: int) -> int:
    """A log that has grown since keeps it."""
    checked = min(size, _CHECKED_BYTES)
    with path.open("rb") as stream:
        head = stream.read(checked)
        stream.seek(size - checked)
        return zlib.crc32(head + stream.read(checked))


def _read(
    scan: Scan, sampler: Sampler, memo: Memo, task: tuple[Piece, list[_Imprint]]
) -> tuple[Chunk, Parts]:
    piece, imprints = task
    for path, size, checksum in imprints:
        try:
            problem = None if _checksum(path, size) == checksum else "it has another file there"
        except OSError as error:
            problem = error.strerror
        if problem:
            raise ReplayRefusedError(
                Reason.TRAFFIC_UNREADABLE,
                f"a worker on {socket.gethostname()} cannot read {path} ({problem}); "
                "put the files where every worker sees them under the same path",
            )
    return sampler.chunk(scan.batches(piece))
