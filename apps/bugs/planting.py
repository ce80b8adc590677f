"""A bug, and the copy of an application's source in which it is planted."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from apps.application import Application, HarnessError, Site
from apps.environments import environment
from apps.sites import prepare

# An application's own source is the package of its name, and these.
PLUGINS = {"datasette": ("datasette_auth_passwords",)}


@dataclass(frozen=True)
class Bug:
    """Replaces the first `old` that begins on `line` of `file`."""

    kind: str
    file: str
    line: int
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.kind} at {self.file}:{self.line}"

    def applied(self, source: str) -> str:
        lines = source.split("\n")
        start = sum(len(line) + 1 for line in lines[: self.line - 1])
        at = source.find(self.old, start)
        if at < 0 or "\n" in source[start:at]:
            raise HarnessError(f"{self}: the line has no {self.old!r}")
        changed = source[:at] + self.new + source[at + len(self.old) :]
        if self.file.endswith(".py"):
            compile(changed, self.file, "exec")  # Or else a slip in a bug would count as a catch.
        return changed


def copy_source(app: Application, folder: Path) -> Path:
    """Copies the app's own packages out of its environment."""
    [installed] = environment(app).glob("lib/*/site-packages")
    for package in (app.name, *PLUGINS.get(app.name, ())):
        shutil.copytree(installed / package, folder / package)
    return folder


def site_with_source(app: Application, source: Path, folder: Path) -> Site:
    """A fresh site, in place of any earlier one. It holds the source as a checkout does, and imports it from there."""
    shutil.rmtree(folder, ignore_errors=True)
    site = prepare(app, folder)
    shutil.copytree(source, site.folder, copy_function=os.link, dirs_exist_ok=True)
    return site


@contextmanager
def planted(folder: Path, bug: Bug) -> Iterator[None]:
    """Has the bug in the folder's source until the block ends. No file that is linked to it changes."""
    file = folder / bug.file
    original = file.read_text(encoding="utf-8")
    _replace(file, bug.applied(original))
    try:
        yield
    finally:
        _replace(file, original)


def _replace(file: Path, text: str) -> None:
    for stale in (file, *file.parent.glob(f"__pycache__/{file.stem}.*")):
        stale.unlink()
    file.write_text(text, encoding="utf-8")
