"""Compiles plain functions with Numba, or leaves them plain where loading Numba would take longer than the job."""

import inspect
import os
import threading
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

# Loading Numba and its cache takes as long as this many plain steps.
BREAK_EVEN = 500_000
STEP = "step"

_lock = threading.RLock()
_plain_work = 0


def worth_compiling(work: int) -> bool:
    """Counts plain work across calls, so that many small jobs also come to run compiled."""
    global _plain_work
    if forced := os.environ.get("REWOUND_ENGINE"):
        return forced == "compiled"
    _plain_work += work
    return _plain_work > BREAK_EVEN


def expect(work: int, *jobs: Callable[[], object]) -> None:
    """Announces work to come. If it is large, `jobs` load their compiled code while the caller reads."""
    if work > BREAK_EVEN and worth_compiling(work):
        threading.Thread(target=lambda: [job() for job in jobs], name="rewound-compile").start()


def pointer(array: Any) -> Any:
    """An array as a step takes it. Compiled, this is a bare pointer, which needs no reference counting."""
    return array


def call(function: Callable[..., Any], signature: str, arguments: Iterable[Any], compiled: bool) -> Any:
    if compiled:
        return compile_function(function, signature)(*arguments)
    # A memoryview yields Python floats, which are faster than NumPy's and are what the live limiter uses.
    return function(*(each.data if isinstance(each, np.ndarray) else each for each in arguments))


def compile_function(function: Callable[..., Any], signature: str) -> Any:
    """`signature` is STEP, or "result <- arguments" in the type names of `_types`."""
    with _lock:
        return _compile(function, signature)


@cache
def _compile(function: FunctionType, signature: str) -> Any:
    import numba

    warnings.filterwarnings("ignore", "First-class function type", numba.NumbaExperimentalFeatureWarning)

    types = _types()
    if signature == STEP:
        typed = types[STEP].signature
    else:
        result, _, *arguments = signature.split()
        typed = types[result](*(types[name] for name in arguments))
    helpers = list(_helpers(function))
    for helper in helpers:
        _make_callable(helper)
    # Numba's cache watches only the function's own file, so its name carries a checksum of the others.
    sources = sorted({__file__, *(helper.__code__.co_filename for helper in helpers)})
    copy = FunctionType(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ += f"_{zlib.crc32(b''.join(Path(name).read_bytes() for name in sources)):08x}"
    options = {"nogil": True, "error_model": "numpy", "_nrt": False}  # nothing here allocates
    try:
        return numba.njit(typed, cache=True, **options)(copy)
    except (RuntimeError, OSError):  # no folder can hold the cache
        return numba.njit(typed, **options)(copy)


def _helpers(function: FunctionType) -> Iterator[FunctionType]:
    for name in function.__code__.co_names:
        helper = function.__globals__.get(name)
        if inspect.isfunction(helper) and helper is not function and helper is not pointer:
            yield helper
            yield from _helpers(helper)


@cache
def _make_callable(helper: FunctionType) -> None:
    from numba.extending import register_jitable

    register_jitable(error_model="numpy", forceinline=True, _nrt=False)(helper)


@cache
def _types() -> dict[str, Any]:
    from numba import types
    from numba.extending import intrinsic, overload

    doubles = types.CPointer(types.float64)

    def data_of(typing_context: Any, array: Any) -> Any:
        return doubles(
            array
        ), lambda context, builder, _, args: context.make_array(array)(context, builder, args[0]).data

    compiled_data_of = intrinsic(data_of)
    overload(pointer, strict=False)(lambda array: lambda array: compiled_data_of(array))

    verdict = types.Tuple((types.boolean, *[types.int64] * 4))
    table = {
        STEP: types.FunctionType(verdict(doubles, doubles, types.float64, types.float64)),
        "void": types.void,
        "int": types.int64,
        "float": types.float64,
        "bool": types.boolean,
    }
    table |= {f"steps{count}": types.UniTuple(table[STEP], count) for count in range(1, 33)}
    for name, item in (
        ("floats", types.float64),
        ("ints", types.int64),
        ("bools", types.boolean),
        ("keys", types.uint32),
    ):
        table[name] = types.Array(item, 1, "C", readonly=True)
        table[f"{name}!"] = types.Array(item, 1, "C")
        table[f"{name}2d!"] = types.Array(item, 2, "C")
    return table
