"""What can be said of a path without looking at the disk."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

SHADOW_PREFIX = ".rewound-files-"
_IN_SHADOW = re.compile(rf".*/{SHADOW_PREFIX}[^/]+")
_NO_FILES = re.compile(r"/(dev(?!/shm/)|proc|sys)(/|$)")
_CACHES = re.compile(r"/__pycache__(/|$)|/__jinja2_\w+\.cache")
_CODE = (".py", ".pyc", ".so")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
USER_CACHE = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


def absolute(path: Any, dir_fd: int | None = None) -> str | None:
    """None for a descriptor, a device, and whatever the real function would reject."""
    try:
        text = path if type(path) is str else os.fsdecode(path)
        if not text or "\0" in text:
            return None
        if dir_fd is not None and not os.path.isabs(text):
            text = os.path.join(_IN_SHADOW.sub("", os.readlink(f"/proc/self/fd/{dir_fd}")), text)
        text = os.path.abspath(text)
    except (TypeError, OSError):
        return None
    return None if _NO_FILES.match(text) else text


def is_code(path: str) -> bool:
    """Whether the path is a module, or any file of Python's or of an installed package."""
    return (
        path.endswith(_CODE)
        or "site-packages" in path
        or "dist-packages" in path
        or path.startswith(_STANDARD_LIBRARY)
    )


def is_cache(path: str) -> bool:
    return _CACHES.search(path) is not None


def is_under(path: str, folder: str) -> bool:
    """An empty `folder` stands for none."""
    return bool(folder) and (path == folder or path.startswith(folder.rstrip(os.sep) + os.sep))


def parents(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def temporary_folder() -> str:
    """As `tempfile.gettempdir`, without the file that it writes to try the folder."""
    return os.path.abspath(os.fsdecode(tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp"))


def media_folder(root: str) -> str:
    """Django's MEDIA_ROOT, unless that holds the app itself."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    folder = absolute(settings.MEDIA_ROOT) if settings is not None and settings.configured else None
    return "" if folder is None or is_under(root, folder) else folder


def called_from(*packages: str) -> bool:
    """Whether the nearest caller outside rewound is in one of `packages`."""
    frame: Any = sys._getframe(1)
    while frame and (package := str(frame.f_globals.get("__name__")).partition(".")[0]) == "rewound":
        frame = frame.f_back
    return package in packages
