"""What the harness needs to know about an application, and about one installed copy of it."""

import json
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal


class HarnessError(Exception):
    """An application could not be installed, seeded, started or driven."""


@dataclass(frozen=True)
class Application:
    name: str
    # Holds requirements.txt, and site/, whose plain.py has the unwrapped app as `application`.
    folder: Path
    protocol: Literal["wsgi", "asgi"]
    # Fills a new site's database. It runs once, with the services up, and its result is copied.
    seed: Callable[["Site"], None]
    # Each chapter is a function of a `Visit`. They run in order.
    journey: Sequence[Callable[..., None]]
    # The passwords and keys that the site and the journey are given.
    secrets: Mapping[str, str]
    # Servers that it needs beside the mail sink, started in this order.
    services: Sequence[Callable[["Site"], AbstractContextManager[Any]]] = ()
    # Writes configuration that cannot be read from site.json. It runs in every copy.
    configure: Callable[["Site"], None] = lambda site: None
    # Whether a Celery worker runs beside the server. The site's plain_worker.py then has the Celery app as `app`.
    worker: bool = False


@dataclass(frozen=True)
class Site:
    """A folder with an application's settings and data, and the environment that runs it."""

    app: Application
    folder: Path
    environment: Path

    @property
    def ports(self) -> dict[str, int]:
        return json.loads((self.folder / "site.json").read_text())["ports"]

    @property
    def recordings(self) -> Path:
        return self.folder / "recordings"

    @property
    def options(self) -> dict[str, Any]:
        """Options for a process of this site. It inherits no proxy, credential or import path."""
        inherited = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
        return {"cwd": self.folder, "env": {**inherited, "HOME": str(self.folder), "LANG": "C.UTF-8"}}

    def program(self, name: str) -> str:
        return str(self.environment / "bin" / name)

    def run(self, program: str, *args: str) -> str:
        """Runs one of the environment's programs in the site's folder, and returns what it printed."""
        return run([self.program(program), *args], **self.options)


def run(command: Sequence[object], **options: Any) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, **options)
    if done.returncode:
        raise HarnessError(f"{' '.join(words)} failed:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout
