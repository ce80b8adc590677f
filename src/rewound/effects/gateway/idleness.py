"""Whether a harness's other threads are all waiting for something."""

import _thread
import linecache
import os
import re
import sys
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType

_BLOCKED_IN = {"wait", "join", "_wait_for_tstate_lock", "select", "_worker"}
# A lock or a SimpleQueue blocks in C, and so leaves its caller's frame on top.
_BLOCKING_LINE = re.compile(r"^\s*with [\w.]+:|\.acquire\(|\.get\((block|timeout|True|\))|\.get,")
_STDLIB = os.path.dirname(os.__file__)
_CLOCK, _BOUNDARY = (
    os.path.join(os.path.dirname(__file__), name) for name in ("virtual_time.py", "boundary.py")
)


def others_are_idle() -> bool:
    # A thread that has just been woken still shows its waiting frame. Only the kernel knows better.
    return _all_wait() and not _any_runs() and _all_wait()


def _all_wait() -> bool:
    frames = sys._current_frames()
    del frames[_thread.get_ident()]
    return all(map(_waits, frames.values()))


def _waits(frame: FrameType) -> bool:
    if frame.f_code.co_filename == _BOUNDARY and frame.f_back:
        frame = frame.f_back
    return _blocks(frame.f_code, frame.f_lineno)


@lru_cache(maxsize=1024)
def _blocks(code: CodeType, line: int | None) -> bool:
    return (
        code.co_filename == _CLOCK
        or (code.co_name in _BLOCKED_IN and code.co_filename.startswith(_STDLIB))
        or bool(_BLOCKING_LINE.search(linecache.getline(code.co_filename, line or 0)))
    )


def _any_runs() -> bool:
    with suppress(OSError):
        for task in os.listdir("/proc/self/task"):
            if int(task) != _thread.get_native_id():
                stat = os.open(f"/proc/self/task/{task}/stat", os.O_RDONLY)
                try:
                    if os.read(stat, 128).rpartition(b") ")[2][:1] == b"R":
                        return True
                finally:
                    os.close(stat)
    return False
