"""Which paths the app has been seen to write. All processes that record to a folder share one list, kept in it.

The list holds only hashes, since a file's name may be a secret and nothing redacts it there.
"""

import os
import struct
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b

FILE_NAME = "written-paths"
# The app wrote the path itself, something directly in it, or something anywhere below it.
ITSELF, INSIDE, BELOW = "=", "/", "*"
Mark = tuple[str, str]  # One of those, and the path's name.
_MARK = struct.Struct("<q")
_MAX_MARKS = 200_000


@lru_cache(maxsize=4096)
def _hashed(mark: Mark) -> int:
    return int.from_bytes(blake2b(os.fsencode("".join(mark)), digest_size=6).digest())


class Written:
    def __init__(self, folder: str | None) -> None:
        self._hashes: set[int] = set()
        self._path = folder and os.path.join(folder, FILE_NAME)
        self._read_bytes = 0

    def __contains__(self, mark: Mark) -> bool:
        return _hashed(mark) in self._hashes

    def refresh(self) -> None:
        """Takes in what other processes have added."""
        with suppress(OSError):
            if self._path and os.stat(self._path).st_size > (start := self._read_bytes):
                with open(self._path, "rb") as file:
                    file.seek(start)
                    data = file.read(_MAX_MARKS * _MARK.size)
                whole = len(data) - len(data) % _MARK.size
                self._hashes.update(found for (found,) in _MARK.iter_unpack(data[:whole]))
                self._read_bytes = start + whole

    def add(self, marks: set[Mark]) -> None:
        if self._path and (new := set(map(_hashed, marks)) - self._hashes) and len(self._hashes) < _MAX_MARKS:
            self._hashes |= new
            with suppress(OSError):  # Each recording also carries the marks that concern it.
                os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
                with open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file:
                    file.write(b"".join(map(_MARK.pack, new)))


written_for = lru_cache(maxsize=16)(Written)
