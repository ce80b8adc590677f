"""Has a cluster's workers read the traffic for themselves, and partition it."""

import socket
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from rewound.refusal import Reason, ReplayRefusedError
from rewound.traffic import Portion, Scan
from rewound.traffic.blocks import PORTION_BYTES, Part, blocks_of
from rewound.traffic.inputs import Input
from rewound.whatif.workloads.partitions.building import Builder, Chunk, Sampler
from rewound.whatif.workloads.partitions.division import partition_bytes
from rewound.whatif.workloads.partitions.memory import default_budget
from rewound.whatif.workloads.partitions.site import Memo, Parts, Site, Task
from rewound.whatif.workloads.workload import Arrangement, Logs

_CHECKED_BYTES = 4096
_PARTITIONS_A_LANE = 2

# A file's absolute path, its size when it was opened, and a checksum of both ends of that much of it.
_Imprint = tuple[Path, int, int]


@contextmanager
def distributed(
    scan: Scan,
    wanted: Arrangement,
    address: str,
    budget: int | None,
    report: Callable[[str, float, float | None], None],
) -> Iterator[Logs]:
    """`budget` is for each task."""
    imprints = {file: _imprint(found) for file, found in enumerate(scan.inputs)}
    if not find_spec("distributed"):
        raise ReplayRefusedError(Reason.USAGE, "--scheduler needs Dask; run: pip install 'rewound[dask]'")
    from rewound.whatif.workloads.partitions.cluster import open_cluster

    with open_cluster(address) as cluster:
        budget = budget or (cluster.lane_memory or default_budget()) // 2
        sampler = Sampler.seeded(scan.views, partition_bytes(budget, 1))
        report("Reading", 0, None)
        tasks = [_task(portion, imprints) for portion in _finer_portions(cluster, scan, imprints)]
        chunks, stored = [], []
        for chunk, parts in cluster.run(partial(_read, scan, sampler), tasks):
            chunks.append(chunk)
            stored.append(parts)
            report("Reading", len(chunks), len(tasks))
        note = f"The traffic was read and replayed by the Dask cluster at {address}."
        builder = Builder(scan, wanted, sampler, chunks, note, _PARTITIONS_A_LANE * cluster.lanes)
        report("Partitioning", 0, None)
        logs = builder.group(cluster, builder.deal(cluster, stored))
        del builder, chunks, stored, parts
        yield logs


def _imprint(found: Input) -> _Imprint:
    if found.path is None or found.size is None:
        message = f"a cluster's workers cannot read {found.name}; save it to a file that they can all see"
        raise ReplayRefusedError(Reason.USAGE, message)
    return found.path.absolute(), found.size, _checksum(found.path, found.size)


def _checksum(path: Path, size: int) -> int:
    """A log that has grown since keeps it."""
    checked = min(size, _CHECKED_BYTES)
    with path.open("rb") as stream:
        head = stream.read(checked)
        stream.seek(size - checked)
        return zlib.crc32(head + stream.read(checked))


def _task(portion: Portion, imprints: Mapping[int, _Imprint]) -> Task:
    return Task((portion, [imprints[part.file] for part in portion.parts]))


def _checked(portion: Portion, imprints: list[_Imprint]) -> Portion:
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
    return portion


def _finer_portions(site: Site, scan: Scan, imprints: Mapping[int, _Imprint]) -> list[Portion]:
    """A large CSV file can be cut only where a record ends, so a worker first skims it for such places."""

    def is_worth_skimming(part: Part) -> bool:
        found = scan.inputs[part.file]
        return (
            part.end is None
            and not (found.compressed or found.encoding)
            and (found.size or 0) > PORTION_BYTES
        )

    large = [
        portion
        for portion in scan.portions
        if len(portion.parts) == 1 and is_worth_skimming(portion.parts[0])
    ]
    skimmed = site.run(partial(_skim, scan, PORTION_BYTES), [_task(portion, imprints) for portion in large])
    finer = {portion: ranges for portion, (ranges, _) in zip(large, skimmed, strict=True)}
    return [each for portion in scan.portions for each in finer.get(portion, [portion])]


def _skim(
    scan: Scan, span: int, memo: Memo, task: tuple[Portion, list[_Imprint]]
) -> tuple[list[Portion], Parts]:
    portion = _checked(*task)
    file, cuts, position = portion.parts[0].file, [0], 0
    for block in blocks_of(portion, scan.inputs):
        # A range is read with the layout that the file starts with, which a W3C log can change on the way.
        if position - cuts[-1] >= span and block.layout == scan.inputs[file].layout:
            cuts.append(position)
        position += block.size
    return [Portion((Part(file, start, end),)) for start, end in pairwise([*cuts, position])], ()


def _read(
    scan: Scan, sampler: Sampler, memo: Memo, task: tuple[Portion, list[_Imprint]]
) -> tuple[Chunk, Parts]:
    return sampler.chunk(scan.batches(_checked(*task)))
