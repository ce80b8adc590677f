"""One pinned virtual environment for each application, kept between runs."""

import hashlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from apps.application import Application, run

CHECKOUT = Path(__file__).resolve().parent.parent
SLIM = CHECKOUT / "slim"
UV = "uv==0.14.0"


def home() -> Path:
    """The folder of environments and seeded sites."""
    return Path(os.environ.get("REWOUND_APPS_HOME") or CHECKOUT / ".apps").resolve()


def environment(app: Application) -> Path:
    """Installs the app's pins and this checkout's rewound, unless they are there. Variants share them."""
    folder, pins = home() / app.folder.name / "venv", app.folder / "requirements.txt"
    stamp, wanted = folder / "installed", digest([pins, SLIM / "pyproject.toml"], CHECKOUT, sys.version)
    if not is_current(stamp, wanted):
        uv = _uv()
        run([uv, "venv", "--clear", "--python", sys.executable, folder])
        install = [uv, "pip", "install", "--python", folder / "bin" / "python"]
        run([*install, "--no-deps", "--requirements", pins])
        run([*install, "--constraints", pins, "--editable", SLIM])
        stamp.write_text(wanted)
    return folder


def digest(files: Iterable[Path], *facts: object) -> str:
    return hashlib.sha256(repr([[file.read_bytes() for file in files], facts]).encode()).hexdigest()


def is_current(stamp: Path, wanted: str) -> bool:
    return stamp.exists() and stamp.read_text() == wanted


def _uv() -> Path:
    folder = home() / UV.replace("==", "-")
    if not (folder / "bin" / "uv").exists():
        run([sys.executable, "-m", "venv", folder])
        run([folder / "bin" / "python", "-m", "pip", "install", UV])
    return folder / "bin" / "uv"
