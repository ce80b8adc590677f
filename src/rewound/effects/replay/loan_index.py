"""The parent's side of `serve.loans`: it writes the index of calls when the first recording needs it."""

import glob
import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from rewound.effects.serve.loans import write_index

_MAX_NEIGHBOURS = 2000


class LoanIndex(ExitStack):
    """Covers `files`, and the recordings beside them, so that one file replays as it does in its folder."""

    def __init__(self, files: list[str]) -> None:
        super().__init__()
        self._paths = list(map(os.path.abspath, files))
        self._written: Future[None] | None = None

    def prepare(self) -> Future[None]:
        """Begins in the background, while the workers import the app."""
        if self._written is None:
            self._path = os.path.join(self.enter_context(TemporaryDirectory(prefix="rewound-")), "calls")
            self._written = self.enter_context(ThreadPoolExecutor(1)).submit(self._write)
        return self._written

    def path(self) -> str:
        self.prepare().result()
        return self._path

    def _write(self) -> None:
        folders = dict.fromkeys(map(os.path.dirname, self._paths))
        beside = {
            path for folder in folders for path in glob.glob(os.path.join(glob.escape(folder), "*.json"))
        }
        write_index([*self._paths, *sorted(beside.difference(self._paths))[:_MAX_NEIGHBOURS]], self._path)
