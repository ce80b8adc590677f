"""Records effects that no adapter covers, as calls that no replay ever makes.

Where the code still has such an effect, the guard refuses the replay. Where it has lost it, the call is left over.
Only sockets that the process has connected itself count, so a server's replies and an event loop's wake-ups do not.
"""

import _socket
import os
import sys
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.adapters.runtime.taps import replace_function
from rewound.effects.gateway import Run, Scope
from rewound.effects.gateway.boundary import guest
from rewound.effects.gateway.call_sites import app_file

PORT = "unported"
_GO_BETWEENS = frozenset({"rewound", "socket", "ssl", "asyncio", "anyio", "gevent", "contextlib", "os"})
_TELEMETRY = frozenset(
    "logging statsd aiodogstatsd datadog ddtrace sentry_sdk opentelemetry newrelic elasticapm".split()  # noqa: SIM905
)
# Their adapters answer for what they do, which includes closing a connection after its call has ended.
_COVERED = frozenset(
    {"aiohttp", "http", "httpcore", "httpcore2", "redis", "smtplib", "subprocess", "urllib3"}
)
_TELEMETRY_ADDRESSES = (":514", ":8125", "/dev/log", "/journal/socket", "/systemd/notify")
# By descriptor: the socket's inode, since the number is used again, and its peer.
_connected: dict[int, tuple[int, str]] = {}
_noted: WeakKeyDictionary[Run, set[tuple[str, str]]] = WeakKeyDictionary()


def note(scope: Scope, operation: str, target: str) -> None:
    """Records the effect once for each invocation, unless it is telemetry."""
    run = scope.run
    if run.starting_up or target.endswith(_TELEMETRY_ADDRESSES) or (operation, target) in _noted.get(run, ()):
        return
    frame: Any = sys._getframe(1)
    while frame and (package := str(frame.f_globals.get("__name__")).partition(".")[0]) in _GO_BETWEENS:
        # An event loop only finishes what another caller began. Windows makes a pair by connecting.
        if frame.f_code.co_qualname.endswith(("Handle._run", "socketpair")):
            return
        frame = frame.f_back
    if package not in _TELEMETRY and package not in _COVERED:
        _noted.setdefault(run, set()).add((operation, target))
        is_library = (
            frame and package not in sys.stdlib_module_names and not app_file(frame.f_code.co_filename)
        )
        by = {"library": package} if is_library else {}
        scope.record(PORT, operation, {"target": target} | by).close(None)


def _text(address: Any) -> str:
    if isinstance(address, tuple):
        return ":".join(map(str, address[:2]))
    return os.fsdecode(address) if isinstance(address, str | bytes | os.PathLike) else ""


def _connect(scope: Scope | None, sock: Any, address: Any = None, /, *_: Any) -> None:
    with suppress(OSError):
        _connected[sock.fileno()] = os.fstat(sock.fileno()).st_ino, _text(address)
    if scope and sock.type != _socket.SOCK_DGRAM:
        note(scope, "connect", _text(address))


def _send(scope: Scope, sock: Any, /, *_: Any, **__: Any) -> None:
    if known := _connected.get(descriptor := sock.fileno()):
        if os.fstat(descriptor).st_ino == known[0]:
            note(scope, "send", known[1])
        else:
            _connected.pop(descriptor, None)


def _send_to(scope: Scope, sock: Any, /, *args: Any) -> None:
    note(scope, "send", _text(args[-1])) if args else None


def _send_message(scope: Scope, sock: Any, /, *args: Any) -> None:
    _send_to(scope, sock, *args) if args[3:] and args[3] is not None else _send(scope, sock)


def _signal(scope: Scope, /, process: Any = None, number: Any = 0) -> None:
    if number and process != os.getpid():
        note(scope, "signal", str(number))


def _on_path(operation: str, at: int, scope: Scope, /, *args: Any, **_: Any) -> None:
    note(scope, operation, _text(args[at]) if args[at:] else "")


def install() -> None:
    for name in ("connect", "connect_ex"):
        intercept(_socket.socket, name, _connect, always=True)
    for name, send in {"send": _send, "sendall": _send, "sendto": _send_to, "sendmsg": _send_message}.items():
        if hasattr(_socket.socket, name):
            intercept(_socket.socket, name, send)
    watches: dict[str, Any] = {
        **dict.fromkeys(("fork", "forkpty", "posix_spawn", "posix_spawnp"), partial(_on_path, "spawn", 0)),
        **dict.fromkeys(("kill", "killpg"), _signal),
        "symlink": partial(_on_path, "symlink", 1),
        "mkfifo": partial(_on_path, "mkfifo", 0),
    }
    for name, watch in watches.items():
        if hasattr(os, name):
            replace_function(os, name, guest(getattr(os, name), watch))


def install_tls() -> None:
    for name in ("send", "write"):
        intercept(sys.modules["ssl"].SSLSocket, name, _send)


def install_processes() -> None:
    intercept(sys.modules["multiprocessing.process"].BaseProcess, "start", partial(_on_path, "spawn", 0))
