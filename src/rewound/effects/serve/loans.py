"""Finds a call in other recordings, so that a cold cache can be filled as production's was.

A loan decides no verdict by itself: `replay.examine` then shows that the call did fill a cache.
"""

import mmap
import struct
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from rewound.effects.adapters.sql.text import without_names
from rewound.effects.codec import Tree, identity
from rewound.effects.gateway import unrecorded
from rewound.effects.recording import Call, Recording
from rewound.effects.serve.pickles import may_hold_a_pickle, respelled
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
    sources: list[str]  # The recordings that made it. The answer is the first one's.


def key_of(call: Call) -> Key:
    return key_for(call.port, call.operation, call.request)


def key_for(port: str, operation: str, request: Tree) -> Key:
    text = identity(request := without_names(port, request))
    return port, operation, identity(respelled(request)) if may_hold_a_pickle(text) else text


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


_open_index = lru_cache(maxsize=1)(_Index)


def last_maker(index_path: str, key: Key, recording: Recording) -> Recording | None:
    """The last recording of the same process that made the call before this one."""
    for path, _ in _open_index(index_path).sources(key, recording.path or "")[:1]:
        found, own = Recording.load(path), recording.place
        if own and found.place and found.place.process == own.process and found.place.number < own.number:
            return found
    return None


class Lender:
    """Lends to the recording at `borrower`, and remembers what.

    A cache may take several calls to fill, whose answers must agree. So it stays with one recording for as long as
    the code asks for that one's next call.
    """

    def __init__(self, index_path: str, borrower: str) -> None:
        self._index_path, self._borrower = index_path, borrower
        self.loans: dict[Key, Loan] = {}
        self._repeats: Counter[Key] = Counter()
        self._following: deque[Call] = deque()  # What came after the last loan, in its recording.
        self._path = ""

    def _sources(self, key: Key) -> list[Source]:
        with unrecorded():
            return _open_index(self._index_path).sources(key, self._borrower)

    def expects(self, key: Key) -> bool:
        return bool(self._following) and key_of(self._following[0]) == key

    def lend(self, key: Key) -> Call | None:
        if self.expects(key):
            call = self._following.popleft()
            self.loans.setdefault(key, Loan(call, [self._path, *(path for path, _ in self._sources(key))]))
            return call
        if key not in self.loans:
            if not (sources := self._sources(key)):
                return None
            with unrecorded():
                self._path, at = sources[0]
                self._following = deque(Recording.load(self._path).calls[at:])
            self.loans[key] = Loan(self._following.popleft(), [path for path, _ in sources])
        self._repeats[key] += 1
        return self.loans[key].call if self._repeats[key] <= _MAX_REPEATS else None
