"""The weaker `process` guard: an audit hook. It sees what Python announces, and nothing that C code does."""

import errno
import os
import sys
from typing import Any

from rewound.effects.guard.writable import Writable, is_sink, resolve

attempts: dict[str, None] = {}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_SPAWNS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty"}
_ADDRESSED = {
    "socket.connect": "connect",
    "socket.bind": "bind",
    "socket.sendto": "send to",
    "socket.sendmsg": "send to",
}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
# The verb, and for each path: its argument, its folder descriptor's argument, and whether links are followed.
_ON_PATHS: dict[str, tuple[str, list[tuple[int, int | None, bool]]]] = {
    "os.remove": ("delete", [(0, 1, False)]),
    "os.rmdir": ("delete", [(0, 1, False)]),
    "os.mkdir": ("create folder", [(0, 2, False)]),
    "os.rename": ("rename", [(0, 2, False), (1, 3, False)]),
    "os.link": ("link", [(0, 2, True), (1, 3, False)]),
    "os.symlink": ("link", [(1, 2, False)]),
    "os.truncate": ("truncate", [(0, None, True)]),
    "os.chmod": ("change", [(0, 2, True)]),
    "os.chown": ("change", [(0, 3, True)]),
    "os.utime": ("change", [(0, 3, True)]),
    "sqlite3.connect": ("open the database", [(0, None, True)]),
}
_EVENTS = {"open", "os.kill", "os.killpg", *_SPAWNS, *_ADDRESSED, *_LOOKUPS, *_ON_PATHS}


class Trust:
    """Set by a worker around its own forking and ending of children."""

    granted = False


def install(writable: Writable) -> None:
    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in _EVENTS and not Trust.granted and (attempt := _attempt(event, args, writable)):
            attempts[attempt] = None
            raise PermissionError(errno.EPERM, f"rewound blocked: {attempt}")

    sys.addaudithook(hook)


def _attempt(event: str, args: tuple[Any, ...], writable: Writable) -> str | None:
    if event == "open":
        if isinstance(args[0], int) or not args[2] & _WRITING or is_sink(os.fsdecode(args[0])):
            return None
        path = resolve(os.fsdecode(args[0]), follow=True)
        return None if writable.admits(path) else f"open {path} for writing"
    if event in _SPAWNS:
        return "start a process"
    if event in _LOOKUPS:
        host = os.fsdecode(args[0] or "")
        return None if host in ("", "localhost") or ":" in host or host[-1].isdigit() else f"look up {host}"
    if event in _ADDRESSED:
        address = args[1]
        if address is None or (event == "socket.bind" and isinstance(address, tuple) and address[1] == 0):
            return None
        place = f"{address[0]}:{address[1]}" if isinstance(address, tuple) else os.fsdecode(address)
        return f"{_ADDRESSED[event]} {place}"
    if event in _ON_PATHS:
        return _path_attempt(event, args, writable)
    return None if args[0] == os.getpid() or args[1] == 0 else f"send signal {args[1]} to process {args[0]}"


def _path_attempt(event: str, args: tuple[Any, ...], writable: Writable) -> str | None:
    verb, places = _ON_PATHS[event]
    paths = []
    for at, folder_at, follow in places:
        if isinstance(args[at], int) or args[at] in ("", ":memory:"):
            return None
        folder = f"/dev/fd/{args[folder_at]}" if folder_at and (args[folder_at] or -1) >= 0 else ""
        paths.append(resolve(os.path.join(folder, os.fsdecode(args[at])), follow=follow))
    if all(map(writable.admits, paths)) or (event == "os.mkdir" and os.path.lexists(paths[0])):
        return None
    return f"{verb} {' to '.join(paths)}"
