"""Output files appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which takes its place if the block succeeds."""
    target = Path(path)
    if target.exists() and not target.is_file():  # /dev/stdout or a pipe must not be replaced
        yield target
        return
    target = target.resolve()
    scratch = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        scratch.touch(mode)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        scratch.unlink(missing_ok=True)
