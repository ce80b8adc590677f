"""Installs each adapter whole or not at all. Whoever uses a library that is left without one is not replayed."""

import logging
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pkgutil import resolve_name

from rewound.effects.adapters.intercepting import uncovered
from rewound.effects.adapters.table import ADAPTERS, Adapter
from rewound.effects.gateway import Process, unrecorded
from rewound.effects.gateway.process import protect_contexts
from rewound.effects.patching import all_or_nothing

_waiting: list[tuple[Adapter, Callable[[], None] | None]] = [(adapter, None) for adapter in ADAPTERS]


def register(library: str, install: Callable[[], None]) -> None:
    """Adds an adapter from outside this package: `install` runs once `library` is imported."""
    _waiting.append((Adapter(library, library, library), install))
    if Process.adapting:
        _hook_waiting()


def install() -> None:
    if not Process.adapting:
        protect_contexts()
    Process.adapting = True
    _hook_waiting()


def _hook_waiting() -> None:
    from wrapt import register_post_import_hook

    while _waiting:
        adapter, installer = _waiting.pop(0)
        register_post_import_hook(partial(_on_import, adapter, installer), adapter.library)


def _on_import(adapter: Adapter, installer: Callable[[], None] | None, module: object) -> None:
    package, _, name = adapter.library.rpartition(".")
    if package:  # Python binds a submodule in its package only after this hook.
        vars(sys.modules[package]).setdefault(name, module)
    with unrecorded():
        try:
            with all_or_nothing():
                why = _install(adapter) if installer is None else installer()
        except Exception as error:
            why = f"its adapter could not be installed: {type(error).__name__}: {error}"
        if isinstance(why, str):
            _mark_uses(adapter, f"{adapter.distribution} {_version(adapter)}".strip() + f" ({why})")


def _install(adapter: Adapter) -> str | None:
    """Says why not, if the library has no adapter."""
    if adapter.module is None:
        return "it has no adapter"
    if adapter.oldest and () < _numbers(_version(adapter)) < _numbers(adapter.oldest):
        return None if adapter.fallback else f"its adapter needs {adapter.oldest} or later"
    for name in adapter.needs:
        resolve_name(name)
    module, _, function = adapter.module.partition(":")
    getattr(import_module(f"{__package__}.{module}"), function or "install")()
    return None


def _mark_uses(adapter: Adapter, what: str) -> None:
    marked = [_mark(door, f"a use of {what}") for door in adapter.doors]
    warn = logging.getLogger("rewound").warning
    if adapter.optional:
        warn("Recordings may not match where they use %s", what)
    elif adapter.module is None:
        if not any(marked):
            warn("Recordings do not show where they use %s", what)
    elif any(marked) and False not in marked:
        warn("Recordings are incomplete where they use %s", what)
    else:
        warn("Every recording is incomplete, since any may use %s", what)
        Process.blind_spots.append(f"a possible use of {what}")


def _mark(door: str, what: str) -> bool | None:
    """Whether the door now marks recordings. None if this release lacks its whole module."""
    owner, name = re.split(r"[:.](?=\w+$)", door)
    try:
        import_module(door.partition(":")[0])
        with all_or_nothing():
            uncovered(resolve_name(owner), name, what)
    except ModuleNotFoundError:
        return None
    except Exception:
        return False
    return True


def _version(adapter: Adapter) -> str:
    if adapter.distribution == "Python":
        return f"{sys.version.split()[0]}'s {adapter.library}"
    names = vars(sys.modules[adapter.library.partition(".")[0]])
    found = names.get("VERSION_STRING") or names.get(
        "__version__"
    )  # PyMySQL's `__version__` is mysqlclient's.
    if isinstance(found, str):
        return found.split()[0]
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(adapter.distribution)
    except (PackageNotFoundError, ValueError):
        return ""


def _numbers(version: str) -> tuple[int, ...]:
    """Three of them, so that 3.1 equals 3.1.0. None for a version that is unknown."""
    numbers = [*map(int, re.findall(r"\d+", version))]
    return (*numbers, 0, 0)[:3] if numbers else ()
