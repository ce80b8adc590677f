"""Starts a Python whose strings hash as production's did, so that its sets have the same order.

PYTHONHASHSEED cannot name a random key. An interpreter draws its key with one `getrandom` call as it starts, so a
launcher puts a filter on that call, and the parent answers it. Where seccomp is missing, the key stays random.
"""

import os
import select
import socket
import sys
import tempfile
from contextlib import suppress
from functools import cache

from rewound.effects.guard.supervisor import receive_notification, send_response

_DRAWN_BYTES, _GRND_NONBLOCK = 24, 1
_PATIENCE_SECONDS = 20
# Its arguments: the socket to the parent, seccomp's number, the filter, and the command to become.
_LAUNCHER = """
import _socket, ctypes, os, struct, sys
parent, number, program, *command = sys.argv[1:]
libc, program = ctypes.CDLL(None), ctypes.create_string_buffer(bytes.fromhex(program))
libc.prctl(*map(ctypes.c_ulong, (38, 1, 0, 0, 0)))  # PR_SET_NO_NEW_PRIVS
described = struct.pack("HP", len(program) // 8, ctypes.addressof(program))
listener = libc.syscall(*map(ctypes.c_long, (int(number), 1, 8)), described)
parent = _socket.socket(fileno=int(parent))
parent.sendmsg([b"0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))] if listener >= 0 else [])
parent.detach()
os.execv(command[0], command)
"""


@cache
def _filter() -> tuple[str, str] | None:
    """seccomp's number and the filter, as the launcher takes them."""
    if sys.platform != "linux":
        return None
    try:
        import pyseccomp as seccomp

        rules = seccomp.SyscallFilter(seccomp.ALLOW)
        drawing = (
            seccomp.Arg(1, seccomp.EQ, _DRAWN_BYTES),
            seccomp.Arg(2, seccomp.MASKED_EQ, 0xFFFFFFFF, _GRND_NONBLOCK),
        )
        rules.add_rule(seccomp.NOTIFY, "getrandom", *drawing)
        with tempfile.TemporaryFile() as exported:
            rules.export_bpf(exported)
            exported.seek(0)
            return str(seccomp.resolve_syscall(seccomp.Arch.NATIVE, "seccomp")), exported.read().hex()
    except (ImportError, RuntimeError, OSError):
        return None


def launcher(descriptor: int) -> list[str]:
    """What to put before a Python's command. If it is not empty, call `give_key` once the process has started."""
    found = _filter()
    return [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(descriptor), *found] if found else []


def give_key(child: socket.socket, key: bytes) -> None:
    with suppress(OSError):
        for listener in socket.recv_fds(child, 1, 1)[1]:
            try:
                poller = select.poll()
                poller.register(listener, select.POLLIN)
                if any(events & select.POLLIN for _, events in poller.poll(_PATIENCE_SECONDS * 1000)):
                    _answer(listener, key)
            finally:
                os.close(listener)  # The guard's filter needs to be the only one with a listener.


def _answer(listener: int, key: bytes) -> None:
    serial, thread, _, args = receive_notification(listener)
    with open(f"/proc/{thread}/mem", "r+b", buffering=0) as memory:
        os.pwrite(memory.fileno(), key + os.urandom(_DRAWN_BYTES - len(key)), args[0])
    send_response(listener, serial, value=_DRAWN_BYTES)
