"""How a child confines itself, and hands its parent the means to supervise it."""

import array
import ctypes
import errno
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from typing import NoReturn

from msgspec import Struct

from rewound.effects.guard import audit, stdlib_probes
from rewound.effects.guard.writable import Writable

# The filter lets one sendmsg through unasked: the one that hands over its own listener. These flags mark it.
HANDOVER_FLAGS = socket.MSG_DONTROUTE | getattr(socket, "MSG_NOSIGNAL", 0) | getattr(socket, "MSG_EOR", 0)
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 1, 4, 38
_SET_MODE_FILTER = 1
# A new listener, for every thread (TSYNC, which needs TSYNC_ESRCH beside it): a fork handler may have started one.
_FILTER_FLAGS = 8 | 1 | 16
_INSTRUCTION_BYTES = 8

if sys.platform != "win32":
    import resource

    libc = ctypes.CDLL(None, use_errno=True)
if sys.platform == "linux":
    libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


class GuardUnavailableError(Exception):
    def __init__(self, why: str, *, forks: bool = True) -> None:
        ways = 'run it in a Linux container, or choose the weaker guard="process" (--guard process)'
        super().__init__(f"the guard cannot be set up: {why}; {ways if forks else 'replay under WSL'}")


class Confinement(Struct, frozen=True):
    """With no `program`, the guard is the audit hook."""

    scratch: str
    allow_write: tuple[str, ...]
    program: bytes = b""
    seccomp_number: int = 0


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def confine(confinement: Confinement, parent: socket.socket) -> None:
    """Ends with one byte to the parent, which carries the listener. If it fails, the process exits."""
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash would leave a file too.
    tempfile.tempdir = os.environ["TMPDIR"] = confinement.scratch
    stdlib_probes.install()
    if not confinement.program:
        audit.install(Writable(confinement.scratch, confinement.allow_write))
        parent.send(b"\0")
        return
    # The supervisor reads paths and addresses from this process's memory, which a change of user forbids.
    libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    program = _Program(len(confinement.program) // _INSTRUCTION_BYTES, confinement.program)
    numbers = map(ctypes.c_long, (confinement.seccomp_number, _SET_MODE_FILTER, _FILTER_FLAGS))
    listener = libc.syscall(*numbers, ctypes.byref(program))
    if listener < 0:
        parent.send(bytes([ctypes.get_errno()]))
        os._exit(1)
    parent.sendmsg(
        [b"\0"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))], HANDOVER_FLAGS
    )
    os.close(listener)


def take_listener(child: socket.socket) -> int | None:
    """The parent's half of `confine`. The audit hook has no listener."""
    try:
        code, descriptors, _, _ = socket.recv_fds(child, 1, 1)
    except ConnectionError:
        code, descriptors = b"", []
    if code == bytes([errno.EBUSY]):
        raise GuardUnavailableError(
            "another seccomp supervisor already watches this process (EBUSY), as WSL's does "
            "unless networkingMode=mirrored is taken out of .wslconfig"
        )
    if code != b"\0":
        raise GuardUnavailableError(f"seccomp said: {os.strerror(code[0])}" if code else "its process ended")
    for listener in descriptors:
        os.set_inheritable(listener, False)
        return listener
    return None


def die_with_parent() -> None:
    if sys.platform == "linux":
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def crash() -> NoReturn:
    """For a fault of our own in a forked child, which must never return into its parent's code."""
    try:
        sys.excepthook(*sys.exc_info())
        flush_output()
    finally:
        os._exit(70)


def describe_exit(wait_status: int) -> str:
    code = os.waitstatus_to_exitcode(wait_status)
    how = (
        f"exited with status {code}"
        if code >= 0
        else f"was ended by signal {-code} ({signal.strsignal(-code)})"
    )
    return f"the process {how} before the body was done; look at what it printed"


def describe_timeout(seconds: float) -> str:
    return f"the body was still running after {seconds:g} s; look for a wait that never ends, or raise the timeout"
