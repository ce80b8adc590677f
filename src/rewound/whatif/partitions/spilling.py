"""Traffic that is past its budget, put on the disk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rewound.traffic import Batch, Scan, Selection
from rewound.whatif.engine import threads
from rewound.whatif.partitions.budget import write_size
from rewound.whatif.partitions.building import Builder, Sampler
from rewound.whatif.partitions.disk import open_disk
from rewound.whatif.partitions.division import partition_bytes
from rewound.whatif.workload import Logs

_LANE_BYTES = 200_000_000  # more partitions at once would make each too small


@contextmanager
def spilled(
    scan: Scan,
    batches: Iterable[Batch],
    selections: Sequence[Selection],
    budget: int,
    report: Callable[[str], None],
) -> Iterator[Logs]:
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
                builder = Builder(scan, sampler, chunks, note)
                report("Partitioning")
                dealt = builder.deal(shuffled, stored)
            report("Grouping")
            logs = builder.group(disk, dealt, selections)
        del builder, chunks
        yield logs
