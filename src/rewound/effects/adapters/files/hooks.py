"""Takes over the functions through which Python reaches files.

`open` itself stays as it is. Every way of opening a file makes an `io.FileIO`, so that type is changed in place.
"""

import errno
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rewound.effects.adapters.files import paths
from rewound.effects.adapters.files.entries import Entries, Entry
from rewound.effects.adapters.files.notes import is_pipe, status
from rewound.effects.adapters.files.overlay import Overlay, is_admitted
from rewound.effects.adapters.files.tracker import PORT, Change, opened, still_open
from rewound.effects.adapters.files.uses import RMTREE, USES, Describe, Look, describe_open, flags_of
from rewound.effects.adapters.files.witness import StartupWitness, Witness, note_unrecorded
from rewound.effects.adapters.intercepting import intercept
from rewound.effects.adapters.runtime.taps import replace_function
from rewound.effects.gateway import Interrupted, Process, Run, Scope, current
from rewound.effects.gateway.boundary import MUTED, Watch, Watching, guest, safely, tap
from rewound.effects.gateway.spies import within
from rewound.effects.patching import Function, put, wrap
from rewound.effects.reasons import EffectReason
from rewound.effects.recording import Call

_NAME_BYTES = 100
_live = partial(within, None)


def _adopt(run: Run, kind: type) -> Any:
    fresh = _live(kind, run)
    run.files = run.files or fresh  # Another thread may have been faster.
    return run.files


def _witness(run: Run) -> Witness:
    witness: Witness = run.files or _adopt(run, StartupWitness if run.starting_up else Witness)
    return witness


def _overlay(run: Run) -> Overlay | None:
    """None where no recording says anything about files."""
    if not (run.has_recording and run.version > 1):
        return None
    overlay: Overlay = run.files or _adopt(run, Overlay)
    return None if overlay.finished else overlay


def _serving() -> tuple[Scope, Overlay] | None:
    scope = current()
    overlay = None if scope is None or scope.housekeeping else _overlay(scope.run)
    return (scope, overlay) if scope and overlay else None


def finish(run: Run) -> Callable[[Call], bool]:
    """Ends the run's use of files. Gives a test for the recorded calls that a replay need not have made."""
    if not run.replaying:
        if run.files and not (run.over or run.files.finished):
            safely(run, _live, run.files.finish)
        return lambda call: False
    overlay = None
    with suppress(Interrupted):
        if overlay := _overlay(run):
            _live(overlay.finish)
    return lambda call: call.port == PORT and overlay is not None and _live(overlay.excuses, call)


def _watch_use(scope: Scope | None, use: Look | Change | None) -> Watching | None:
    if scope is None:
        note_unrecorded(use)
    elif type(use) is Change:
        return _watch_change(scope, use)
    elif type(use) is Look:
        witness = _witness(scope.run)
        if not witness.is_ignored(use.path):
            _live(witness.look, use.path, reading=use.reading)
        elif not use.reading and witness.is_temporary(use.path) and (found := _live(status, use.path)):
            witness.temporary_time(scope, use.path, found)
    return None


def _watch_change(scope: Scope, change: Change, descriptor_of: Function | None = None) -> Watching:
    witness = _witness(scope.run)
    if _live(witness.before, change):
        result, error = yield MUTED
        _live(witness.after, scope, change, descriptor_of() if descriptor_of and not error else result, error)


def _spare_pipe(path: str) -> None:
    """Reading a named pipe takes a message from its real reader. The guard sees that only where C code does it."""
    if (scope := current()) is None or paths.is_code(path) or not is_pipe(_live(status, path)):
        return
    if not (paths.is_under(path, paths.temporary_folder()) or _live(is_admitted, scope.run, path)):
        message = f"blocked an effect outside every port: read the named pipe {path}; put it behind a @port"
        scope.run.refuse(EffectReason.UNPORTED_EFFECT, message)


def _serve_use(use: Look | Change | None, make: Function, given: tuple[Any, ...]) -> Any:
    """`make` takes the paths to use, or none for those that the code has `given`."""
    if isinstance(use, Look) and use.reading:
        _spare_pipe(use.path)
    if use is None or (serving := _serving()) is None:
        return make()
    scope, overlay = serving
    try:
        if isinstance(use, Look):
            real = _live(overlay.look, use.path, reading=use.reading)
            if not use.reading and overlay.is_temporary(use.path):
                return overlay.with_temporary_time(scope, use.path, _live(make, real))
            if real != use.path:
                return _live(make, real)
            return (
                overlay.with_recorded_time(real, found) if type(found := make()) is os.stat_result else found
            )
        return _live(overlay.change, scope, use, make) if _live(overlay.covers, use) else _live(make)
    except OSError as error:
        if error.filename is not None:
            error.filename = os.fspath(given[0]) if isinstance(given[0], os.PathLike) else given[0]
            if len(given) > 1:
                error.filename2 = os.fspath(given[1])
        raise


def _hook(describe: Describe) -> tuple[Watch, Function]:
    def watch(scope: Scope | None, /, *args: Any, **options: Any) -> Watching | None:
        return _watch_use(scope, describe(args, options)) if scope or Witness.writing else None

    def serve(live: Function, /, *args: Any, **options: Any) -> Any:
        def make(*real: str) -> Any:
            return describe.call(live, real, args, options) if real else live(*args, **options)

        return _serve_use(describe(args, options), make, describe.given(args, options))

    return watch, serve


def _watch_file(
    scope: Scope | None,
    raw: io.FileIO,
    /,
    file: Any = None,
    mode: Any = "r",
    closefd: Any = True,
    opener: Any = None,
) -> Watching | None:
    """An opener is seen when it calls `os.open`."""
    if scope is None and (mode == "r" or not Witness.writing):
        return None
    use = None if opener else describe_open(paths.absolute(file), flags_of(mode))
    return _watch_change(scope, use, raw.fileno) if scope and type(use) is Change else _watch_use(scope, use)


def _serve_file(
    live: Function, raw: io.FileIO, /, file: Any, mode: Any = "r", closefd: Any = True, opener: Any = None
) -> None:
    flags = flags_of(mode)
    use = describe_open(paths.absolute(file), flags) if closefd else None

    def make(real: str | None = None) -> int:
        if real or not (opener and use and _serving()):
            live(raw, real or file, mode, closefd, opener)
        else:  # The process guard would take the name for the file that is opened.
            live(raw, opener(file, flags | os.O_CLOEXEC), mode)
        raw.name = file
        return raw.fileno()

    _serve_use(None if opener else use, make, (file,))


def _descriptor(file: Any) -> int | None:
    if isinstance(file, io.FileIO):
        return None if file.closed else file.fileno()
    return file if type(file) is int else None


def _closing(scope: Scope | None, file: Any = None, /, *_: Any, **__: Any) -> None:
    if not opened or (descriptor := _descriptor(file)) not in opened or not getattr(file, "closefd", True):
        return
    tracker = opened.pop(descriptor or 0).owner()
    if tracker and not (tracker.finished or tracker.run.over) and tracker.run.replaying == Process.replaying:
        run = tracker.run
        closing = partial(
            _live, tracker.closing, scope if scope and scope.run is run else run.root, descriptor
        )
        closing() if run.replaying else safely(run, closing)


def _serve_close(live: Function, /, *args: Any, **options: Any) -> None:
    with suppress(Interrupted):  # A finalizer could not pass it on. The run stays refused.
        _closing(current(), *args)
    live(*args, **options)


def _left_open(scope: Scope, file: Any) -> str | None:
    """The path of a file that the start-up or an earlier invocation opened, unless a log is being written to it."""
    found = opened.get(descriptor := _descriptor(file) or 0)
    if found is None or scope.run.starting_up or not still_open(descriptor, found):
        return None
    owner = found.owner()
    is_own = owner is not None and owner.run is scope.run
    return None if is_own or found.is_scratch or paths.called_from("logging", "loguru") else found.path


def _watch_write(scope: Scope, file: Any, data: Any, /) -> Watching | None:
    return _watch_append(scope, path, data) if opened and (path := _left_open(scope, file)) else None


def _watch_append(scope: Scope, path: str, data: Any) -> Watching:
    count, _ = yield MUTED
    if count:
        _witness(scope.run).effect(scope, "append", path, {}, (count, lambda: bytes(data)[:count]))


def _serve_write(live: Function, file: Any, data: Any, /) -> Any:
    if opened and (serving := _serving()) and (path := _left_open(serving[0], file)):
        scope, overlay = serving
        content = bytes(data)
        if not _live(overlay.is_scratch, path):
            with suppress(Interrupted):  # Or the content would stay in a buffer, to be written later.
                _live(overlay.effect, scope, "append", path, {}, (len(content), lambda: content))
            return len(content)
    return live(file, data)


def _watch_listing(with_status: bool, scope: Scope, /, path: Any = None) -> None:
    if folder := paths.absolute(os.curdir if path is None else path):
        _live(_witness(scope.run).listed, folder, with_status=with_status)


def _serve_listing(with_status: bool, live: Function, /, path: Any = None) -> Any:
    given = os.curdir if path is None else path
    if (folder := paths.absolute(given)) is None or (serving := _serving()) is None:
        return live(path)
    overlay = serving[1]
    if (names := _live(overlay.listed, folder)) is None:
        if _live(os.path.isdir, real := overlay.real(folder)) or real == folder:
            return live(path)
        number = errno.ENOTDIR if _live(os.path.exists, real) else errno.ENOENT
        raise OSError(number, os.strerror(number), os.fspath(given))

    def locate(name: str) -> str:
        real: str = _live(overlay.look, os.path.join(folder, name.rstrip("/")), counts=False)
        return real

    entries = [Entry(os.fspath(given), name, locate) for name in names]
    return Entries(entries) if with_status else [entry.name for entry in entries]


def _random_name(scope: Scope, caller: object, name: str, _: object) -> str:
    tracker = _overlay(scope.run) if scope.replaying else _witness(scope.run)
    if tracker and scope.run.grow(_NAME_BYTES):
        tracker.random_names.append(name)
    return name


def _serve_lock(live: Function, file: Any, /, *args: Any) -> None:
    """Only the run's own copies are locked. It has no business with a lock on this machine's files."""
    serving = _serving()
    found = opened.get(file if isinstance(file, int) else file.fileno())
    if not serving or (found and found.owner() is serving[1]):
        live(file, *args)


def _replace(name: str, watch: Watch, serve: Function, *, always: bool = False) -> None:
    if hasattr(os, name):
        replace_function(os, name, guest(getattr(os, name), watch, serve, always=always))


def install() -> None:
    before = {name: getattr(os, name) for name in ("unlink", "lstat", "scandir")}
    for name, describe in USES.items():
        _replace(name, *_hook(describe), always=describe.operation in ("open", "rename", "remove"))
    for name, with_status in (("listdir", False), ("scandir", True)):
        _replace(name, partial(_watch_listing, with_status), partial(_serve_listing, with_status))
    _replace("close", _closing, _serve_close, always=True)
    _replace("write", _watch_write, _serve_write)
    intercept(io.FileIO, "__init__", _watch_file, _serve_file, always=True)
    intercept(io.FileIO, "close", _closing, _serve_close, always=True)
    intercept(io.FileIO, "write", _watch_write, _serve_write)
    intercept(shutil, "rmtree", *_hook(RMTREE))
    wrap(tempfile._RandomNameSequence, "__next__", partial(tap, through=_random_name))  # type: ignore[attr-defined]
    _replace_copies(before)


def install_locks() -> None:
    for name in ("flock", "lockf"):
        intercept(sys.modules["fcntl"], name, serve=_serve_lock)


def _replace_copies(before: dict[str, Function]) -> None:
    """Some versions of the standard library keep their own references to these functions."""
    for method in vars(tempfile._TemporaryFileCloser).values():  # type: ignore[attr-defined]
        if before["unlink"] in (defaults := getattr(method, "__defaults__", None) or ()):
            put(method, "__defaults__", tuple(os.unlink if v is before["unlink"] else v for v in defaults))
    globber = getattr(sys.modules.get("glob"), "_StringGlobber", None)
    for name in ("lstat", "scandir"):
        if getattr(globber, name, None) is before[name]:
            put(globber, name, getattr(os, name))
