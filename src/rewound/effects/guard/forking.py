"""Forks a process whose libraries may have threads, finalizers and fork handlers of their own."""

import ctypes
import gc
import os
import signal
import sys
import threading
import warnings
from time import monotonic, sleep

from rewound.effects.guard import confine

_SETTLE_SECONDS = 2
_collector = threading.Lock()


def fork() -> int:
    """As `os.fork`, but the child never collects its parent's garbage.

    A finalizer there would run before the guard is up. It could delete a file, or wait for a thread that is gone.
    """
    with _collector, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # About forking a process that has threads.
        collects, pid = gc.isenabled(), -1
        gc.disable()  # Fork handlers run before `os.fork` returns, and allocate.
        try:
            pid = os.fork()
        finally:
            if collects and pid != 0:
                gc.enable()
    return pid


def park_native_threads() -> None:
    """In the child, stops for good the threads that C code's fork handlers have started, as gRPC's do.

    They would go on with the parent's work. Each is stopped while it sleeps, when it holds no lock of malloc's.
    """
    if sys.platform != "linux":
        return
    deadline = monotonic() + _SETTLE_SECONDS
    while (threads := _native_threads()) and not all(map(_sleeps, threads)) and monotonic() < deadline:
        sleep(0.001)
    for thread in threads:
        confine.libc.signal(signal.SIGRTMAX - 1, ctypes.cast(confine.libc.pause, ctypes.c_void_p))
        confine.libc.tgkill(os.getpid(), thread, signal.SIGRTMAX - 1)


def _native_threads() -> set[int]:
    pythons = {threading.get_native_id(), *(thread.native_id for thread in threading.enumerate())}
    return {thread for thread in map(int, os.listdir("/proc/self/task")) if thread not in pythons}


def _sleeps(thread: int) -> bool:
    try:
        with open(f"/proc/self/task/{thread}/stat", "rb") as status:
            return status.read().rpartition(b") ")[2].startswith(b"S")
    except OSError:  # It has just ended.
        return False
