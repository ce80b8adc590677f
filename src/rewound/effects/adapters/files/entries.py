"""What `os.scandir` gives in a replay, for a folder whose names are not this machine's."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self


class Entry:
    """An `os.DirEntry`. `locate` says where its file is."""

    def __init__(self, folder: Any, listed: str, locate: Callable[[str], str]) -> None:
        self._listed, self._locate = listed, locate
        name = listed.rstrip("/")
        self.name = os.fsencode(name) if isinstance(folder, bytes) else name
        self.path = os.path.join(folder, self.name)

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._listed.endswith("/") and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return not self._listed.endswith("/") and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        try:
            return bool(os.readlink(self._locate(self._listed)))
        except OSError:
            return False

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return _stat(self._locate(self._listed), follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino


class Entries(Iterator[Entry]):
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Entry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


_stat = os.stat  # As it is before the hooks.
