"""What a call of one of Python's file functions means: a look at a path, or a change to one."""

import os
from typing import Any, NamedTuple

from rewound.effects.adapters.files import paths
from rewound.effects.adapters.files.tracker import Change
from rewound.effects.patching import Function

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NAMELESS = getattr(os, "O_TMPFILE", -1)
_MODES = {"w": os.O_CREAT | os.O_TRUNC, "x": os.O_CREAT | os.O_EXCL, "a": os.O_CREAT | os.O_APPEND}
_Options = dict[str, Any]


class Look(NamedTuple):
    path: str
    reading: bool = False


def flags_of(mode: Any) -> int:
    """The flags with which `io.FileIO` opens a file."""
    letters = mode if isinstance(mode, str) else ""
    flags = next((flags for letter, flags in _MODES.items() if letter in letters), 0)
    return flags | (os.O_RDWR if "+" in letters else os.O_WRONLY if flags else os.O_RDONLY)


def describe_open(path: str | None, flags: Any, mode: int | None = None) -> Look | Change | None:
    if path is None or not isinstance(flags, int):
        return None
    if flags & _NAMELESS == _NAMELESS:
        return Change("nameless", path, {}, quiet=True)
    return Change("open", path, {"flags": flags, "mode": mode}) if flags & _WRITING else Look(path, True)


class Describe(NamedTuple):
    """A function's operation, or None if it only looks, and the names of its first parameters."""

    operation: str | None
    paths: tuple[str, ...] = ("path",)
    details: tuple[str, ...] = ()

    def given(self, args: tuple[Any, ...], options: _Options) -> tuple[Any, ...]:
        return (*args[: len(self.paths)], *map(options.get, self.paths[len(args) :]))

    def __call__(self, args: tuple[Any, ...], options: _Options) -> Look | Change | None:
        path = paths.absolute(args[0] if args else options.get(self.paths[0]), options.get(self._folder(0)))
        if path is None or self.operation is None:
            return Look(path) if path else None
        if len(self.paths) > 1:
            target = paths.absolute(self.given(args, options)[1], options.get(self._folder(1)))
            return Change(self.operation, target, {}, path) if target else None
        details = {name: options[name] for name in self.details if name in options}
        details.update(zip(self.details, args[1:], strict=False))
        if self.operation == "open":
            return describe_open(path, details.get("flags"), details.get("mode"))
        # What a copy takes over from its source depends on how that was checked out.
        is_copied = self.operation in ("chmod", "touch") and paths.called_from("shutil")
        return Change(self.operation, path, details, quiet=is_copied)

    def _folder(self, index: int) -> str:
        return "dir_fd" if len(self.paths) == 1 else f"{self.paths[index]}_dir_fd"

    def call(self, live: Function, real: tuple[str, ...], args: tuple[Any, ...], options: _Options) -> Any:
        """Calls the function with other paths."""
        rest = {name: value for name, value in options.items() if name not in self.paths}
        return live(*real, *args[len(real) :], **rest)


_MOVE, _REMOVE = Describe("rename", ("src", "dst")), Describe("remove")
# By their names in `os`.
USES = {
    **dict.fromkeys(("stat", "lstat", "access", "listxattr"), Describe(None)),
    "open": Describe("open", details=("flags", "mode")),
    "mkdir": Describe("mkdir", details=("mode",)),
    "rmdir": Describe("rmdir"),
    "remove": _REMOVE,
    "unlink": _REMOVE,
    "rename": _MOVE,
    "replace": _MOVE,
    "link": Describe("link", ("src", "dst")),
    "truncate": Describe("truncate", details=("length",)),
    "chmod": Describe("chmod", details=("mode",)),
    "chown": Describe("chown", details=("uid", "gid")),
    "utime": Describe("touch"),
}
RMTREE = Describe("rmtree")
