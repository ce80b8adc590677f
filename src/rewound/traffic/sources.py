"""From what the user named to streams of bytes."""

import glob
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal

from rewound.traffic.errors import misused, unreadable

Source = Path | Literal["-"]
CHUNK_BYTES = 1 << 20
MAGIC_BYTES = 10
DECOMPRESSORS = {
    rb"\x1f\x8b": "zlib_ng.gzip_ng",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": (
        "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    ),
    rb"BZh[1-9]1AY&SY": "bz2",
    rb"\xfd7zXZ\x00": "lzma",
}


def expand_sources(sources: Any) -> list[Source]:
    """The files that paths, globs and folders name, each once, in the order given."""
    found: dict[object, Source] = {}
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        if not isinstance(source, str | os.PathLike):
            raise misused(f"traffic is paths or a DataFrame, not {type(source).__name__}")
        name = os.fspath(source)
        if name == "-":
            found[name] = "-"
            continue
        for path in _files(name):
            status = path.stat()
            found.setdefault((status.st_dev, status.st_ino or path), path)
    if not found:
        raise misused("name the traffic: files, globs, folders, or - for standard input")
    return list(found.values())


def _files(name: str) -> list[Path]:
    pattern = os.path.expanduser(name)
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    if not matches:
        raise unreadable(f"{name}: no such file or folder; check the path")
    files = [file for match in matches for file in (_inside(match) if os.path.isdir(match) else [match])]
    if not files:
        raise unreadable(f"{name} holds no files; check the path")
    return [Path(file) for file in sorted(files, key=_natural_order)]


def _inside(folder: str) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise error

    visited = set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (os.path.join(parent, name) for name in names if not name.startswith("."))
        yield from (path for path in paths if os.path.isfile(path) or not os.path.exists(path))


def _natural_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]


def label(source: Source) -> str:
    return "standard input" if source == "-" else os.fsencode(source).decode(errors="backslashreplace")


def decompressor(start: bytes) -> str | None:
    return next((module for magic, module in DECOMPRESSORS.items() if re.match(magic, start)), None)


@contextmanager
def open_bytes(source: Source | str) -> Iterator[IO[bytes]]:
    """The bytes of a file or of standard input, decompressed."""
    with open_both("-" if source == "-" else Path(source)) as (stream, _):
        yield stream


@contextmanager
def open_both(source: Source) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The decompressed stream, and the stored one under it, which tells how far reading has come."""
    with ExitStack() as stack:
        stored: IO[bytes] = sys.stdin.buffer if source == "-" else stack.enter_context(source.open("rb"))
        start = stored.read(MAGIC_BYTES)
        if source != "-" and stored.seekable():
            stored.seek(0)
        else:
            stored = joined(chain([start], chunks(stored)))
        module = decompressor(start)
        if module is None:
            yield stored, stored
            return
        try:
            yield stack.enter_context(import_module(module).open(stored)), stored
        except Exception as error:
            # Each library has an error class of its own, and bz2 raises a bare OSError.
            corrupt = type(error).__name__ in ("EOFError", "BadGzipFile", "error", "ZstdError", "LZMAError")
            if not corrupt and not (type(error) is OSError and error.errno is None):
                raise
            raise unreadable(
                f"{label(source)} is cut short or corrupt ({error}); fetch it again, or leave it out"
            ) from None


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK_BYTES), b"")


def joined(pieces: Iterable[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Joined(pieces), 1 << 16)


class _Joined(io.RawIOBase):
    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(left))
        buffer[:size] = left[:size]
        self._left = left[size:]
        return size
