"""Which of the app's lines a replay ran, and which changed lines it did not."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from fnmatch import fnmatch
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from rewound.effects.gateway import unrecorded
from rewound.effects.gateway.call_sites import app_file
from rewound.effects.guard.writable import is_under

Lines = dict[str, set[int]]  # By each file's real path.
_NOT_THE_APP = ("node_modules", "site-packages", "__pycache__", "tests", "migrations")
_TESTS = ("test_*.py", "*_test.py", "tests.py", "conftest.py")


class Tracer(dict[str, Any]):
    """Notes the lines that run in the app's files under `paths`. As a dict, it has each file's trace function."""

    def __init__(self, paths: tuple[str, ...]) -> None:
        self._paths = paths
        self._run: Lines = defaultdict(set)
        if paths:
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, event: str, value: object) -> Any:
        return self[frame.f_code.co_filename]

    def __missing__(self, filename: str) -> Any:
        self[filename] = None
        with unrecorded():
            path = os.path.realpath(filename) if app_file(filename) and filename.endswith(".py") else ""
        if path and is_under(path, self._paths):
            add = self._run[path].add

            def on_line(frame: FrameType, event: str, value: object) -> Any:
                if event == "line":
                    add(frame.f_lineno)
                return on_line

            self[filename] = on_line
        return self[filename]

    def take(self) -> Lines:
        """Those that have run since the last time."""
        taken = {path: set(lines) for path, lines in list(self._run.items()) if lines}
        for path, lines in taken.items():
            self._run[path] -= lines
        return taken


def joined(parts: Iterable[Mapping[str, set[int]]]) -> Lines:
    whole: Lines = {}
    for part in parts:
        for path, lines in part.items():
            whole.setdefault(path, set()).update(lines)
    return whole


def changed_lines(folder: str, baseline: str) -> Lines:
    """The lines of code in `folder` that `baseline` lacks. Where code was only deleted, the line that follows."""
    changed = {}
    for path in _sources(folder, baseline):
        before = Path(baseline, path.relative_to(folder))
        try:
            old, new = before.read_bytes() if before.is_file() else b"", path.read_bytes()
            if old != new and (lines := _changed(old, new)):
                changed[os.path.realpath(path)] = lines
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue  # Python could not run it either.
    return changed


def _sources(folder: str, baseline: str) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        if parent == baseline or (parent != folder and {"pyvenv.cfg", "conda-meta"} & {*files, *folders}):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NOT_THE_APP)
        for name in sorted(files):
            if name.endswith(".py") and not any(fnmatch(name, pattern) for pattern in _TESTS):
                yield Path(parent, name)


def _changed(old: bytes, new: bytes) -> set[int]:
    code, changed = _with_code(compile(new, "<app>", "exec", dont_inherit=True)), set()
    before, after = ([line.rstrip() for line in text.splitlines()] for text in (old, new))
    for kind, old_start, old_end, start, end in SequenceMatcher(None, before, after).get_opcodes():
        if kind == "equal":
            continue
        found = code.intersection(range(start + 1, end + 1))
        touched = (*before[old_start:old_end], *after[start:end])
        if not found and any(line.strip()[:1] not in (b"", b"#") for line in touched):
            found = _neighbour(code, after, start, touched[0]) if start == end else _continued(code, start)
        changed |= found
    return changed


def _neighbour(code: set[int], lines: list[bytes], at: int, deleted: bytes) -> set[int]:
    """The next line of code, or else the one before if the deleted one ended its block."""
    following = min((line for line in code if line > at), default=None)
    if following is not None and _indent(lines[following - 1]) >= _indent(deleted):
        return {following}
    return _continued(code, at)


def _continued(code: set[int], at: int) -> set[int]:
    """A line with no code of its own, such as the middle of a text, belongs to the last that has some."""
    return set(sorted(line for line in code if line <= at)[-1:])


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def _with_code(code: CodeType) -> set[int]:
    lines = {line for _, _, line in code.co_lines() if line}
    return lines.union(*(_with_code(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def write_coverage(path: str, lines: Lines) -> None:
    from coverage import CoverageData

    data = CoverageData(path)
    data.erase()
    data.add_lines(lines)
    data.write()
