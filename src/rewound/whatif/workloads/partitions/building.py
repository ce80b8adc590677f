"""From batches of requests to partitions that are ready to replay: sample, divide, shuffle, and group once."""

import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, pairwise

import polars as pl

from rewound.refusal import Reason, ReplayRefusedError
from rewound.traffic import Batch, Reading, Scan, Selection, Tally, View
from rewound.traffic.arrivals import Collector
from rewound.whatif.workloads.partitions.division import (
    Division,
    frame_bytes,
    positions_by_place,
    runs_of,
    sample_of,
    workable_bytes,
)
from rewound.whatif.workloads.partitions.partitioned import Partition, Partitioned
from rewound.whatif.workloads.partitions.site import Memo, Parts, Site, Stored, Task
from rewound.whatif.workloads.workload import Facts, Logs, count_overlaps, group_arrivals


@dataclass(frozen=True)
class Chunk:
    """What is known of some batches that lie at a site."""

    tallies: list[Tally]
    rows: int
    bytes: int
    sample: pl.DataFrame | None
    overlaps: Counter[tuple[int, int]]  # by the numbers of two views


@dataclass(frozen=True)
class Sampler:
    views: Sequence[View]
    size: int  # of a partition
    seed: int

    @staticmethod
    def seeded(views: Sequence[View], size: int) -> "Sampler":
        """A fresh seed keeps anyone from choosing keys that all land in one partition."""
        return Sampler(views, size, secrets.randbits(63))

    def chunk(self, batches: Iterable[Batch]) -> tuple[Chunk, Parts]:
        batches = list(batches)
        tallies = [batch.tally for batch in batches]
        frames = [batch.frame[sorted(batch.frame.columns)] for batch in batches if batch.frame.height]
        if not frames:
            return Chunk(tallies, 0, 0, None, Counter()), ()
        frame = pl.concat(frames, rechunk=False)
        masks = {n: frame[view.selected].to_numpy() for n, view in enumerate(self.views) if view.selected}
        sample = sample_of(frame, self.views, self.size, self.seed)
        overlaps = Counter(count_overlaps(masks, frame.height))
        return Chunk(tallies, frame.height, frame_bytes(frame), sample, overlaps), [
            (0, each) for each in frames
        ]


class Builder:
    """Its two steps are apart so that the caller can free the chunks between them."""

    def __init__(
        self, scan: Scan, sampler: Sampler, chunks: Sequence[Chunk], note: str, least_partitions: int = 1
    ) -> None:
        reading = scan.finish(tally for chunk in chunks for tally in chunk.tallies)
        self._reading = replace(reading, notes=(*reading.notes, note))
        self._views, self._flags, self._chunks = scan.views, scan.flag_columns, chunks
        self._first_rows = list(accumulate((chunk.rows for chunk in chunks), initial=0))
        self._rows = self._first_rows[-1]
        even = sum(chunk.bytes for chunk in chunks) // least_partitions
        self._size = workable_bytes(min(sampler.size, even), self._rows)
        sample = pl.concat(
            chunk.sample.with_columns(pl.col("row") + first)
            for chunk, first in zip(chunks, self._first_rows, strict=False)
            if chunk.sample is not None
        )
        # The keys of several selections together are counted over all rows.
        whole = {view.key: replace(view, cost=None, selected=None) for view in self._views}
        views = [*self._views, *(whole.values() if len(self._views) > 1 else ())]
        self._divisions = [Division.of(view, sample, self._size, sampler.seed) for view in views]
        self._firsts = list(accumulate((len(each.chains) for each in self._divisions), initial=0))

    def deal(self, site: Site, stored: Sequence[Stored]) -> list[Stored]:
        """The rows of each partition of each view, in input order."""
        tasks = [
            Task((self._first_rows[run.start], self._first_rows[run.stop]), stored[run])
            for run in runs_of([chunk.bytes for chunk in self._chunks], self._size)
        ]
        index = pl.UInt32() if self._rows < 1 << 32 else pl.Int64()
        work = partial(
            _deal, list(zip(self._firsts, self._divisions, strict=False)), self._flags, index, self._size
        )
        return site.shuffle(site.keep(work, tasks), self._firsts[-1])

    def group(self, site: Site, dealt: Sequence[Stored], selections: Sequence[Selection]) -> Logs:
        found = [
            self._partitions(site, division, dealt[first:end], keep=number < len(selections))
            for number, (division, (first, end)) in enumerate(
                zip(self._divisions, pairwise(self._firsts), strict=True)
            )
        ]
        workloads = {
            selection: Partitioned(site, facts, partitions, division.timeline, self._rows)
            for selection, division, (facts, partitions) in zip(
                selections, self._divisions, found, strict=False
            )
        }
        if len(selections) == 1:
            return Logs(workloads, found[0][0], {})
        wholes = [facts for facts, _ in found[len(selections) :]]
        label = " and ".join(dict.fromkeys(facts.key_label for facts in wholes))
        facts = replace(wholes[0], keys=sum(facts.keys for facts in wholes), key_label=label, cost_label=None)
        shared = sum((chunk.overlaps for chunk in self._chunks), Counter[tuple[int, int]]())
        return Logs(workloads, facts, {(selections[a], selections[b]): n for (a, b), n in shared.items()})

    def _partitions(
        self, site: Site, division: Division, dealt: Sequence[Stored], *, keep: bool
    ) -> tuple[Facts, list[Partition]]:
        view, chains = replace(division.view, selected=None), division.chains
        work = partial(_group, view, self._flags, Reading((), "", 0), keep)
        tasks = [Task(key is not None, [rows]) for key, rows in zip(chains, dealt, strict=True)]
        partitions, known, huge_keys, keys = [], [], dict[int, list[str]](), 0
        for key, (found, stored) in zip(chains, site.run(work, tasks), strict=True):
            if found is None:
                continue
            facts, names = found
            continues = key in huge_keys
            if key is not None and (len(names) > 1 or huge_keys.setdefault(key, names) != names):
                message = "two keys had the same 64-bit hash, by a rare chance; run the command again"
                raise ReplayRefusedError(Reason.IO_ERROR, message)
            keys += 0 if continues else facts.keys
            partitions.append(Partition(stored, keys - facts.keys, continues))
            known.append(facts)
        return _together(known, keys, self._reading, view), partitions


def _deal(
    divisions: Sequence[tuple[int, Division]],
    flags: Sequence[str],
    index: pl.UInt32 | pl.Int64,
    size: int,
    memo: Memo,
    rows: tuple[int, int],
    *chunks: Iterator[pl.DataFrame],
) -> tuple[None, Parts]:
    def parts() -> Parts:
        start, end = rows
        for run in _runs(chain(*chunks), size):
            everything = run.with_columns(row=pl.int_range(start, start := start + run.height, dtype=index))
            for first, division in divisions:
                view = division.view
                frame = everything.select("row", "at", view.key, *filter(None, [view.cost]), *flags)
                frame = frame.filter(everything[view.selected]) if view.selected else frame
                for place, positions in positions_by_place(division.place(frame)):
                    yield first + place, frame[positions]
        if start != end:  # a cluster reads a file again when a worker is lost
            message = "the traffic changed while it was being read; copy the files, and name the copies"
            raise ReplayRefusedError(Reason.TRAFFIC_UNREADABLE, message)

    return None, parts()


def _runs(frames: Iterable[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """Joins frames until they pass `size`: one chunk can be a whole compressed file."""
    run, held = [], 0
    for frame in frames:
        run.append(frame)
        if (held := held + frame_bytes(frame)) > size:
            yield pl.concat(run, rechunk=True)
            run, held = [], 0
    if run:
        yield pl.concat(run, rechunk=True)


def _group(
    view: View,
    flags: Sequence[str],
    reading: Reading,
    keep: bool,
    memo: Memo,
    split: bool,
    parts: Iterator[pl.DataFrame],
) -> tuple[tuple[Facts, list[str]] | None, Parts]:
    """Answers with the partition's facts and, for a huge key, its name."""
    frames = list(parts)
    if not frames:
        return None, ()
    frame = pl.concat(frames, rechunk=False)
    collector = Collector([view], flags, frame.height)
    collector.add(frame)
    rows = frame["row"].cast(pl.Int64).to_numpy()
    del frame, frames
    facts, piece = group_arrivals(collector.arrivals(reading)[0])
    piece = replace(piece, groups=replace(piece.groups, rows=rows[piece.groups.rows]), split=split)
    return (facts, list(piece.names) if split else []), [(0, piece)] if keep else []


def _together(parts: Sequence[Facts], keys: int, reading: Reading, view: View) -> Facts:
    return Facts(
        sum(facts.requests for facts in parts),
        keys,
        min((facts.first_ms or 0.0 for facts in parts), default=None),
        max((facts.last_ms or 0.0 for facts in parts), default=None),
        reading,
        view.key_label,
        view.cost_label,
        all(facts.unit_cost for facts in parts),
        all(facts.whole_costs for facts in parts),
        is_partitioned=True,
    )
