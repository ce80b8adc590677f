"""Where a guarded run may write: its private temporary folder, what the user admitted, and nowhere that matters."""

import os
import re
import shutil
from collections.abc import Iterable

_SINKS = re.compile(r"/dev/(null|zero|stdout|stderr|tty|fd/[12])|/proc/(self|\d+)/(fd/[12]|task/\d+/comm)")


def is_sink(path: str) -> bool:
    return _SINKS.fullmatch(path) is not None


def is_under(path: str, roots: Iterable[str]) -> bool:
    return any(path == root or path.startswith(os.path.join(root, "")) for root in roots)


def resolve(path: str, *, follow: bool) -> str:
    """Removing or renaming a link acts on the link, and writing to it acts on its target."""
    folder, name = os.path.split(path.rstrip("/") or "/")
    if follow or name in (".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), name)


class Writable:
    def __init__(self, scratch: str, admitted: tuple[str, ...]) -> None:
        self._scratch, self._admitted = scratch, admitted
        self.scratch_used = False

    def admits(self, resolved: str) -> bool:
        if is_under(resolved, [self._scratch]):
            self.scratch_used = True
            return True
        return is_under(resolved, self._admitted)


def empty_folder(folder: str, keep: Iterable[str]) -> None:
    for name in set(os.listdir(folder)).difference(keep):
        path = os.path.join(folder, name)
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            os.unlink(path)
