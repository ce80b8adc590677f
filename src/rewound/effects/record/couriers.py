"""The two ways to a scribe: in a process of its own, or in this one where no other can be started."""

import os
import pickle
import re
import socket
import subprocess
import sys
from collections import deque
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from rewound.effects.record.scribe import LENGTH_BYTES, Order, Receipt, Scribe

_START = "import sys; sys.path[:] = sys.argv[1:]; from rewound.effects.record.scribe import main; main()"
# Left to itself, glibc keeps the blocks of a large body after they are freed.
_FREE_PROMPTLY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 17), "MALLOC_TRIM_THRESHOLD_": str(1 << 22)}
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_PATIENCE_SECONDS, _SLOWEST_BYTES_A_SECOND = 60, 1 << 19


def _pickled(orders: list[Order]) -> deque[bytes]:
    """In pieces, of which the large ones are not copies. It empties `orders`, so that a piece is freed once sent."""
    pieces: deque[bytes] = deque()
    pickle.Pickler(SimpleNamespace(write=pieces.append), 5).dump(orders)
    orders.clear()
    return pieces


class Courier:
    """Delivers to a scribe in this process."""

    def __init__(self) -> None:
        self.startups: set[int] = set()  # Those that its scribe has had.
        self.folders: set[str] = set()
        self._scribe = Scribe()

    def deliver(self, orders: list[Order]) -> list[Receipt]:
        return list(map(self._scribe.write, pickle.loads(b"".join(_pickled(orders)))))

    def close(self) -> None:
        """Ends the scribe."""

    def abandon(self) -> None:
        """Lets go of the scribe after a fork: it is the parent's."""


class ProcessCourier(Courier):
    """Starts a scribe's process, and delivers to it. Both raise OSError if that fails."""

    def __init__(self) -> None:
        super().__init__()
        command = [_python(), "-S", "-c", _START, *_import_path()]
        self._socket, theirs = socket.socketpair()
        try:
            with theirs:
                self._process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    cwd="/",
                    env=_FREE_PROMPTLY | dict(os.environ),
                    start_new_session=True,
                )
        except BaseException:
            self._socket.close()
            raise
        self._exchange(deque())

    def deliver(self, orders: list[Order]) -> list[Receipt]:
        return self._exchange(_pickled(orders))

    def _exchange(self, pieces: deque[bytes]) -> list[Receipt]:
        size = sum(map(len, pieces))
        try:
            self._socket.settimeout(None)
            while pieces:
                self._socket.sendall(pieces.popleft(), _NO_SIGPIPE)
            self._socket.settimeout(_PATIENCE_SECONDS + size / _SLOWEST_BYTES_A_SECOND)
            reply = b""
            while len(reply) < LENGTH_BYTES + int.from_bytes(reply[:LENGTH_BYTES]):
                if not (more := self._socket.recv(1 << 16)):
                    raise OSError("the process that writes recordings has ended")
                reply += more
        except BaseException:
            self.close()
            raise
        receipts: list[Receipt] = pickle.loads(reply[LENGTH_BYTES:])
        return receipts

    def close(self) -> None:
        self._socket.close()
        with suppress(OSError):
            self._process.kill()
            self._process.wait()

    def abandon(self) -> None:
        self._process.returncode = 0
        self._socket.close()


def _python() -> str:
    """Under uWSGI, mod_wsgi and the like, `sys.executable` is the server."""
    if sys.platform != "win32" and not getattr(sys, "frozen", False):
        if re.fullmatch(r"python[\d.]*t?", os.path.basename(sys.executable or ""), re.IGNORECASE):
            return sys.executable
        if os.path.exists(
            path := os.path.join(sys.exec_prefix, "bin", "python{}.{}".format(*sys.version_info))
        ):
            return path
    raise OSError("there is no Python to start")


def _import_path() -> list[str]:
    """The scribe skips `site`, and with it the agents that start in every process, and editable installs."""
    packages: list[Any] = [sys.modules["rewound"], sys.modules["msgspec"]]
    found = [os.path.dirname(package.__path__[0]) for package in packages]
    paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
    standard = [
        path for path in paths if path.startswith(os.path.dirname(os.__file__)) and "-packages" not in path
    ]
    return list(dict.fromkeys([*standard, *found, *paths]))
