"""Follows a format's runs through a block of lines in compiled code, and numbers the values that it finds.

It gives no meaning to a field, and no verdict on a line: one that is not exactly as described is handed back.
Importing this module loads Numba, which only large inputs repay.
"""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numba
import numpy as np
import polars as pl
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

from rewound.traffic.formats.slots import Run
from rewound.traffic.text import count_bytes

_CONTINUES, _STARTS = 1, 2
# The columns of a program, which has a row for each run.
_OPENS, _CLOSES, _MAY_BE_EMPTY, _TEXT_START, _TEXT_END = range(5)
_LF, _CR, _SPACE = b"\n\r "
_memchr = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))
_u = np.uint64  # Numba checks every signed index for being negative
_thread = threading.local()
_SPREAD = _u(0x9E3779B97F4A7C15)


def scan(
    data: bytes, runs: tuple[Run, ...], wanted: tuple[int, ...]
) -> tuple[list[tuple[pl.Series, NDArray[np.uint32]]], NDArray[np.uint32], bytes]:
    """Each wanted slot's distinct values and the number of every line's; the lines handed back, and their text."""
    assert len(data) >= 8 and data.endswith(b"\n"), "the compiled loop checks no other bound"
    array, fields = np.frombuffer(data, np.uint8), len(wanted)
    texts = _scratch(fields * (len(data) + 16)).reshape(fields, -1)
    room, lines = (data.count(b"\n", 0, 1 << 16) + 1) * (len(data) // 50_000 + 1), -1
    while lines < 0:
        ids, odd = np.empty((fields, room), np.uint32), np.empty((room, 3), np.uint32)
        starts, counts = np.empty((fields, room + 1), np.uint32), np.zeros(fields + 1, np.int64)
        tables = np.zeros((fields, 1 << (room * 5 // 4).bit_length()), np.uint32)
        # After an empty line, so that Polars takes no value for the start of a compressed stream.
        texts[:, 0], starts[:, 0] = _LF, 1
        program = (*_program(runs, wanted), runs[-1].ends_word, np.empty((fields, 2), np.int64))
        lines = _scan(array, _words(array), *program, tables, starts, texts, _words(texts), counts, ids, odd)
        room = room if lines >= 0 else count_bytes(data, "\n")
    values = (texts[field, : starts[field, counts[field]]].tobytes() for field in range(fields))
    distinct = pl.collect_all([pl.scan_lines(text).slice(1) for text in values], engine="in-memory")
    numbers, *bounds = odd[: counts[fields]].T
    text = b"".join(map(data.__getitem__, map(slice, *(each.tolist() for each in bounds))))
    return [(each.to_series(), ids[field, :lines]) for field, each in enumerate(distinct)], numbers, text


def _scratch(size: int) -> NDArray[np.uint8]:
    """This thread's own. Fresh pages would take the kernel longer to clear than the scan takes."""
    if len(getattr(_thread, "scratch", ())) < size:
        _thread.scratch = np.empty(size + size // 16, np.uint8)
    scratch: NDArray[np.uint8] = _thread.scratch[:size]
    return scratch


def _words(array: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """The eight bytes that start at each place."""
    shape = (*array.shape[:-1], array.shape[-1] - 7)
    return np.ndarray(shape, np.uint64, array.data, strides=array.strides)


@lru_cache(maxsize=64)
def _program(runs: Sequence[Run], wanted: tuple[int, ...]) -> tuple[NDArray[Any], ...]:
    classes = np.full((len(runs), 256), _CONTINUES | _STARTS, np.uint8)
    rows, fixed = [], b""
    for number, run in enumerate(runs):
        classes[number, list(run.never_first)] = _CONTINUES
        classes[number, list(run.stops)] = 0
        field = wanted.index(run.slot) if run.slot in wanted else -1
        opens = field if not number or runs[number - 1].slot != run.slot else -1
        rows.append((opens, field, run.may_be_empty, len(fixed), len(fixed := fixed + run.then.encode())))
    return classes, np.array(rows, np.int64), np.frombuffer(fixed, np.uint8)


def _compiled(function: Callable[..., int]) -> Any:
    def given(item: Any, axes: int = 1) -> Any:
        return types.Array(item, axes, "C", readonly=True)

    table = types.uint32[:, ::1]
    signature = types.int64(
        given(types.uint8),
        types.Array(types.uint64, 1, "A", readonly=True, aligned=False),
        *(
            given(types.uint8, 2),
            given(types.int64, 2),
            given(types.uint8),
            types.boolean,
            types.int64[:, ::1],
        ),
        *(table, table, types.uint8[:, ::1], types.Array(types.uint64, 2, "A", aligned=False)),
        *(types.int64[::1], table, table),
    )
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except (RuntimeError, OSError):  # no folder can hold the cache
        return numba.njit(signature, **options)(function)


@register_jitable(forceinline=True, _nrt=False)  # type: ignore[untyped-decorator]
def _fits(data: Any, at: int, classes: Any, program: Any, fixed: Any, ends_word: bool, spans: Any) -> bool:
    """Whether the line that starts `at` is exactly as described. Notes where its wanted fields lie."""
    for run in range(len(program)):
        if program[run, _OPENS] >= 0:
            spans[_u(program[run, _OPENS]), 0] = at
        if classes[run, data[_u(at)]] & _STARTS:
            at += 1
            while classes[run, data[_u(at)]]:
                at += 1
        elif not program[run, _MAY_BE_EMPTY]:
            return False
        if program[run, _CLOSES] >= 0:
            spans[_u(program[run, _CLOSES]), 1] = at
        for place in range(program[run, _TEXT_START], program[run, _TEXT_END]):
            if data[_u(at)] != fixed[_u(place)]:
                return False
            at += 1
    following = data[_u(at)]
    return bool(not ends_word or following in (_SPACE, _LF) or (following == _CR and data[_u(at + 1)] == _LF))


@register_jitable(forceinline=True, _nrt=False)  # type: ignore[untyped-decorator]
def _word(words: Any, start: int, end: int) -> Any:
    """Up to eight bytes of a value."""
    inside, unused = min(start, len(words) - 1), _u(64 - 8 * min(8, end - start))
    return words[_u(inside)] >> _u(8 * (start - inside)) << unused >> unused


@_compiled
def _scan(
    data: Any,
    words: Any,
    classes: Any,
    program: Any,
    fixed: Any,
    ends_word: bool,
    spans: Any,
    tables: Any,
    starts: Any,
    texts: Any,
    text_words: Any,
    counts: Any,
    ids: Any,
    odd: Any,
) -> int:
    """The number of lines, or -1 if they lack room. Each field has a hash table, and its values one to a line."""
    address, line, at = np.intp(data.ctypes.data), 0, 0
    fields, mask = len(ids), _u(tables.shape[1] - 1)
    while at < len(data):
        if line == len(odd):
            return -1
        following = _memchr(address + at, _LF, len(data) - at) - address + 1
        if not _fits(data, at, classes, program, fixed, ends_word, spans):
            odd[counts[fields], 0], odd[counts[fields], 1], odd[counts[fields], 2] = line, at, following
            counts[fields] += 1
        else:
            for field in range(fields):
                start, end = spans[field, 0], spans[field, 1]
                # The value is written as if it were new, and stays only if it is.
                new, mixed = np.int64(starts[field, _u(counts[field])]), _u(0)
                for step in range(0, end - start, 8):
                    word = _word(words, start + step, end)
                    text_words[field, _u(new + step)] = word
                    mixed = (mixed ^ mixed >> _u(32) ^ word) * _SPREAD
                place = (mixed ^ mixed >> _u(32)) * _SPREAD >> _u(32) & mask
                while tables[field, place]:
                    found = tables[field, place]
                    old = np.int64(starts[field, _u(found - 1)])
                    if starts[field, _u(found)] - old - 1 == end - start:
                        step = 0
                        while step < end - start:
                            unlike = text_words[field, _u(old + step)] ^ text_words[field, _u(new + step)]
                            if unlike << _u(64 - 8 * min(8, end - start - step)):
                                break
                            step += 8
                        if step >= end - start:
                            break
                    place = (place + _u(1)) & mask
                if not tables[field, place]:
                    counts[field] += 1
                    tables[field, place] = counts[field]
                    texts[field, _u(new + end - start)] = _LF
                    starts[field, _u(counts[field])] = new + end - start + 1
                ids[field, _u(line)] = tables[field, place] - 1
        line, at = line + 1, following
    return line
