"""Finds a call in other recordings, so that a cold cache can be filled as production's was.

A loan decides no verdict by itself: `replay.examine` then shows that the call did fill a cache.
"""

import mmap
import struct
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from rewound.effects.codec import identity
from rewound.effects.gateway import unrecorded
from rewound.effects.recording import Call, Recording
from rewound.refusal import ReplayRefusedError

Key = tuple[str, str, bytes]  # A call's port, operation and request.
# The index is a count, that many entries in order, and the list of the recordings' paths.
_COUNT, _ENTRY = struct.Struct(">Q"), struct.Struct(">12sII")  # A key's hash, a recording and a call in it.
_MAX_ENTRIES = 1_000_000
_MAX_REPEATS = 20  # Code that polls would get one answer for ever.


class Source(NamedTuple):
    path: str
    call: int  # Its index among the recording's calls.


class Loan(NamedTuple):
    call: Call
    sources: list[Source]  # Where else it was made. The answer is the first one's.


def key_of(call: Call) -> Key:
    return call.port, call.operation, identity(call.request)


def _hash(key: Key) -> bytes:
    return blake2b(f"{key[0]}\0{key[1]}\0".encode(errors="replace") + key[2], digest_size=12).digest()


def write_index(paths: Iterable[str], index_path: str) -> None:
    """Lists the calls of the recordings, each process's in their order."""
    found, total = [], 0
    for path in paths:
        with suppress(ReplayRefusedError, OSError):
            recording = Recording.load(path)
            place = (recording.place.process, recording.place.number) if recording.place else ("", 0)
            found.append((place, path, [_hash(key_of(call)) for call in recording.calls]))
            total += len(recording.calls)
        if total > _MAX_ENTRIES:
            break
    found.sort()
    entries = [
        _ENTRY.pack(hashed, number, at)
        for number, (*_, hashes) in enumerate(found)
        for at, hashed in enumerate(hashes)
    ]
    with open(index_path, "wb") as file:
        file.writelines(
            [_COUNT.pack(len(entries)), *sorted(entries), msgspec.msgpack.encode([p for _, p, _ in found])]
        )


class _Index:
    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        (self._count,) = _COUNT.unpack_from(self._data)
        self._paths: list[str] = msgspec.msgpack.decode(self._data[_COUNT.size + self._count * _ENTRY.size :])

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {path: number for number, path in enumerate(self._paths)}

    def _entry(self, at: int) -> tuple[bytes, int, int]:
        return _ENTRY.unpack_from(self._data, _COUNT.size + at * _ENTRY.size)

    def sources(self, key: Key, borrower: str) -> list[Source]:
        """The last before the borrower, the first of all, and the next after it."""
        hashed, own = _hash(key), self._numbers.get(borrower, len(self._paths))
        first, before, after = (
            bisect_left(range(self._count), (hashed, number, 0), key=self._entry)
            for number in (0, own, own + 1)
        )
        entries = (
            self._entry(at) for at in dict.fromkeys((before - 1, first, after)) if 0 <= at < self._count
        )
        return [
            Source(self._paths[number], at)
            for found, number, at in entries
            if found == hashed and number != own
        ]


_open_index = cache(_Index)


class Lender:
    """Lends to the recording at `borrower`, and remembers what."""

    def __init__(self, index_path: str, borrower: str) -> None:
        self._index_path, self._borrower = index_path, borrower
        self.loans: dict[Key, Loan] = {}
        self._repeats: dict[Key, int] = {}

    def lend(self, key: Key) -> Call | None:
        if key not in self.loans:
            with unrecorded():
                if not (sources := _open_index(self._index_path).sources(key, self._borrower)):
                    return None
                self.loans[key] = Loan(Recording.load(sources[0].path).calls[sources[0].call], sources)
        elif (repeats := self._repeats.get(key, 0) + 1) < _MAX_REPEATS:
            self._repeats[key] = repeats
        else:
            return None
        return self.loans[key].call
