"""Facts about the machine that the standard library gets by spawning or resolving, found here without either.

Clients ask for them only to fill in a user agent or a greeting, and false alarms make people switch a guard off.
"""

import os
import re
import socket
import sys
from contextlib import suppress
from typing import Any

from rewound.effects.patching import Function, put, wrap

_NODE = 0x010000000001  # With the multicast bit, as a made-up hardware address has.


def install() -> None:
    from wrapt import register_post_import_hook

    put(socket, "getfqdn", lambda name="": name or socket.gethostname())
    register_post_import_hook(_platform, "platform")
    register_post_import_hook(_uuid, "uuid")
    register_post_import_hook(_locks, "multiprocessing.synchronize")
    if sys.platform == "linux":
        register_post_import_hook(_libraries, "ctypes.util")


def _platform(platform: Any) -> None:
    put(platform._Processor, "get", lambda: "")
    put(platform, "_syscmd_file", lambda target, default="": default)


def _uuid(uuid: Any) -> None:
    put(uuid, "_node", uuid._node or _NODE)
    put(uuid, "_generate_time_safe", None)  # libuuid keeps its clock in a file.


def _locks(synchronize: Any) -> None:
    """Unless the start method is fork, which is no longer the default in Python 3.14, a lock starts a process."""
    from multiprocessing import get_context

    def for_fork(live: Function) -> Function:
        return lambda *args, ctx, **options: live(*args, ctx=get_context("fork"), **options)

    wrap(synchronize.SemLock, "__init__", for_fork)


def _libraries(util: Any) -> None:
    put(util, "_findSoname_ldconfig", _from_linker_cache)
    for finder in ("_findLib_gcc", "_findLib_ld"):
        put(util, finder, lambda name: None)


def _from_linker_cache(name: str) -> str | None:
    with suppress(OSError), open("/etc/ld.so.cache", "rb") as cache:
        names = re.findall(rb"/(lib%s\.so[.\d]*)\0" % re.escape(os.fsencode(name)), cache.read())
        return os.fsdecode(max(names, key=len)) if names else None
    return None
