"""A private copy of some paths, in the guard's scratch folder. C code can use its files' descriptors."""

import os
import shutil
import stat
from contextlib import suppress
from itertools import count

from rewound.effects.adapters.files import paths
from rewound.effects.adapters.files.notes import Fact, status

_numbers = count()


class Shadow:
    def __init__(self, scratch: str, base: "Shadow | None") -> None:
        self.folder = os.path.join(scratch, f"{paths.SHADOW_PREFIX}{os.getpid()}-{next(_numbers)}")
        self._held: set[str] = set(base._held if base else ())
        self._whole: set[str] = set(base._whole if base else ())  # All that is below these is held too.
        self.hollow: set[str] = set()  # Files of the right size, whose content was not recorded.
        if base and base._held:
            with suppress(FileNotFoundError):
                shutil.copytree(base.folder, self.folder)

    def at(self, path: str) -> str:
        return self.folder + path

    def holds(self, path: str) -> bool:
        """Whether this copy says what is at the path, which may be nothing."""
        return path in self._held or (bool(self._whole) and not self._whole.isdisjoint(paths.parents(path)))

    def locate(self, path: str) -> str:
        return self.at(path) if self.holds(path) else path

    def hold(self, path: str, *, whole: bool = False) -> None:
        self._held.add(path)
        if whole:
            self._whole.add(path)

    def put(self, path: str, fact: Fact) -> None:
        copy = self.at(path)
        if stat.S_ISDIR(fact.mode) and not self.holds(path) and os.path.isdir(path):
            return
        if not fact.mode or os.path.isdir(copy) != stat.S_ISDIR(fact.mode):
            _remove(copy)
        self.hold(path, whole=not fact.mode)
        if not fact.mode:
            return
        self._make_folder(path if stat.S_ISDIR(fact.mode) else os.path.dirname(path))
        found = status(copy)
        # What the start-up wrote is a better stand-in for unrecorded content than what this machine has by now.
        is_there = found and (fact.own or (fact.content is None and found.st_size == fact.size))
        if stat.S_ISREG(fact.mode) and not is_there:
            _remove(copy)
            with open(copy, "wb") as file:
                file.truncate(fact.size) if fact.content is None else file.write(fact.content)
            self.hollow.add(path) if fact.content is None and fact.size else self.hollow.discard(path)
        if stat.S_ISREG(fact.mode):
            os.chmod(copy, stat.S_IMODE(fact.mode) | stat.S_IRUSR)
        os.utime(copy, ns=(fact.mtime_ns, fact.mtime_ns))

    def take(self, path: str) -> None:
        """Copies what this machine has at the path, so that it can be changed."""
        if os.path.isdir(self.locate(parent := os.path.dirname(path))):
            os.makedirs(self.at(parent), exist_ok=True)
        if not self.holds(path):
            if os.path.isdir(path):
                self._make_folder(path)
            elif os.path.exists(path):
                self._make_folder(parent)
                shutil.copy2(path, self.at(path))
            self.hold(path)

    def _make_folder(self, path: str) -> None:
        os.makedirs(self.at(path), exist_ok=True)
        self._held.update(parent for parent in paths.parents(path + "/.") if not os.path.isdir(parent))

    def discard(self) -> None:
        _remove(self.folder)


def _remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        os.unlink(path)
