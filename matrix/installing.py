"""Finds or installs each Python, and builds each environment. Both are kept between runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from apps.application import run
from apps.environments import CHECKOUT, SLIM, UV, digest, is_current
from matrix.catalog import Environment


class NoPythonError(Exception):
    pass


def home() -> Path:
    return Path(os.environ.get("REWOUND_MATRIX_HOME") or CHECKOUT / ".matrix").resolve()


def find_python(version: str) -> Path:
    """This one, one on PATH, one of pyenv's, or else conda-forge's."""
    name, prefix = f"python{version}", home() / f"python-{version}"
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    installed = prefix / "bin" / name
    for candidate in (
        sys.executable,
        shutil.which(name),
        *pyenv.glob(f"versions/{version}.*/bin/{name}"),
        installed,
    ):
        if candidate and _is_version(candidate, version):
            return Path(candidate)
    if not shutil.which("micromamba"):
        raise NoPythonError(f"there is no {name} on PATH or in pyenv, and no micromamba to install it with")
    run(
        ["micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", f"python={version}"]
    )
    return installed


def _is_version(python: str | Path, version: str) -> bool:
    """pyenv puts a `python3.13` on PATH that fails unless that version is selected."""
    if not os.path.exists(python):
        return False
    return subprocess.run([python, "-V"], capture_output=True, text=True).stdout.startswith(
        f"Python {version}."
    )


def build(name: str, environment: Environment) -> Path:
    """Gives the environment's Python."""
    python, folder = find_python(environment.python), home() / name
    projects = [CHECKOUT / "pyproject.toml", SLIM / "pyproject.toml"]
    stamp, wanted = (
        folder / "installed",
        digest(projects, CHECKOUT, python, environment.project, environment.packages),
    )
    if not is_current(stamp, wanted):
        uv = _uv()
        run([uv, "venv", "--clear", "--python", python, folder])
        install = [uv, "pip", "install", "--python", folder / "bin" / "python"]
        run([*install, "--editable", environment.project, *environment.packages], cwd=CHECKOUT)
        stamp.write_text(wanted)
    return folder / "bin" / "python"


def _uv() -> Path:
    folder = home() / UV.replace("==", "-")
    if not (folder / "bin" / "uv").exists():
        run([sys.executable, "-m", "venv", folder])
        run([folder / "bin" / "python", "-m", "pip", "install", UV])
    return folder / "bin" / "uv"
