"""From batches of requests to partitions that are ready to replay: sample, divide, shuffle, and group once."""

import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, pairwise

import numpy as np
import polars as pl

from rewound.refusal import Reason, ReplayRefusedError
from rewound.traffic import Batch, Reading, Scan, Selection, Tally, View
from rewound.traffic.arrivals import Collector
from rewound.whatif.workloads.partitions.division import (
    Cuts,
    Division,
    frame_bytes,
    positions_by_place,
    runs_of,
    sample_of,
    workable_bytes,
)
from rewound.whatif.workloads.partitions.partitioned import Partition, Partitioned
from rewound.whatif.workloads.partitions.site import Memo, Parts, Site, Stored, Task
from rewound.whatif.workloads.workload import (
    Arrangement,
    Facts,
    Logs,
    Stretch,
    count_overlaps,
    group_arrivals,
)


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
        self,
        scan: Scan,
        wanted: Arrangement,
        sampler: Sampler,
        chunks: Sequence[Chunk],
        note: str,
        least_partitions: int = 1,
    ) -> None:
        reading = scan.finish(tally for chunk in chunks for tally in chunk.tallies)
        self._reading = replace(reading, notes=(*reading.notes, note))
        self._views = dict(zip(wanted.selections, scan.views, strict=True))
        self._wanted, self._flags, self._chunks = wanted, scan.flag_columns, chunks
        self._first_rows = list(accumulate((chunk.rows for chunk in chunks), initial=0))
        self._rows = self._first_rows[-1]
        even = sum(chunk.bytes for chunk in chunks) // least_partitions
        self._size = workable_bytes(min(sampler.size, even), self._rows)
        sample = pl.concat(
            chunk.sample.with_columns(pl.col("row") + first)
            for chunk, first in zip(chunks, self._first_rows, strict=False)
            if chunk.sample is not None
        )
        self._divisions = [
            Division.of(self._views[each], sample, self._size, sampler.seed) for each in wanted.grouped
        ]
        row_bytes = sum(chunk.bytes for chunk in chunks) / self._rows
        weighed = sample.with_columns(bytes=pl.col("rows") * row_bytes)
        self._timeline = Cuts.of(weighed, self._size) if wanted.in_time_order else None
        self._firsts = list(accumulate((len(each.chains) for each in self._divisions), initial=0))

    def deal(self, site: Site, stored: Sequence[Stored]) -> list[Stored]:
        """The rows of each partition of each view, in input order."""
        tasks = [
            Task((self._first_rows[run.start], self._first_rows[run.stop]), stored[run])
            for run in runs_of([chunk.bytes for chunk in self._chunks], self._size)
        ]
        index = pl.UInt32() if self._rows < 1 << 32 else pl.Int64()
        divisions = list(zip(self._firsts, self._divisions, strict=False))
        work = partial(_deal, divisions, self._timeline, self._flags, index, self._size)
        stretches = self._timeline.stretches if self._timeline else 0
        return site.shuffle(site.keep(work, tasks), self._firsts[-1] + stretches)

    def group(self, site: Site, dealt: Sequence[Stored]) -> Logs:
        places = zip(self._wanted.grouped, self._divisions, pairwise(self._firsts), strict=True)
        workloads = {
            selection: Partitioned(
                site, *self._partitions(site, division, dealt[a:b]), division.timeline, self._rows
            )
            for selection, division, (a, b) in places
        }
        stored = site.keep(_in_time_order, [Task(inputs=[rows]) for rows in dealt[self._firsts[-1] :]])
        shared, selections = (
            sum((chunk.overlaps for chunk in self._chunks), Counter[tuple[int, int]]()),
            list(self._views),
        )
        overlaps = {(selections[a], selections[b]): count for (a, b), count in shared.items()}
        stretches = partial(_stretches, site, stored, self._views)
        return Logs(workloads.__getitem__, stretches, self._rows, overlaps, is_partitioned=True)

    def _partitions(
        self, site: Site, division: Division, dealt: Sequence[Stored]
    ) -> tuple[Facts, list[Partition]]:
        view, chains = replace(division.view, selected=None), division.chains
        work = partial(_group, view, self._flags, Reading((), "", 0))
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
    timeline: Cuts | None,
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
            if timeline:
                first = divisions[-1][0] + len(divisions[-1][1].chains)
                places = timeline.place(everything["at"].to_numpy(), everything["row"].to_numpy())
                for place, positions in positions_by_place(places):
                    yield first + place, everything[positions]
        if start != end:  # a cluster reads a file again when a worker is lost
            message = "the traffic changed while it was being read; copy the files, and name the copies"
            raise ReplayRefusedError(Reason.TRAFFIC_UNREADABLE, message)

    return None, parts()


def _in_time_order(memo: Memo, _: None, parts: Iterator[pl.DataFrame]) -> tuple[None, Parts]:
    frames = list(parts)
    return None, [(0, pl.concat(frames).sort("at", "row"))] if frames else []


def _fetch(memo: Memo, _: None, parts: Iterator[pl.DataFrame]) -> tuple[pl.DataFrame | None, Parts]:
    return next(parts, None), ()


def _stretches(site: Site, stored: Sequence[Stored], views: Mapping[Selection, View]) -> Iterator[Stretch]:
    collector = Collector(list(views.values()), (), 0)
    for frame, _ in site.run(_fetch, [Task(inputs=[each]) for each in stored]):
        if frame is not None:
            collector.rows = 0  # the keys keep their numbers
            collector.add(frame)
            arrivals = dict(zip(views, collector.arrivals(Reading((), "", 0)), strict=True))
            yield Stretch(frame["row"].cast(pl.Int64).to_numpy(), np.arange(frame.height), arrivals)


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
    return (facts, list(piece.names) if split else []), [(0, piece)]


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
