"""Adapters make a library's calls into ports. Each is one module with an `install()`, and one line below.

An adapter is installed once a `Recorder` or a harness has been started and its library is imported, in either order.
It then stays in place, and passes calls straight through outside a run.
"""

import logging
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module

# The module whose import calls for the adapter, and the adapter's module in this package.
ADAPTERS: tuple[tuple[str, str], ...] = (
    ("threading", "runtime.threads"),
    ("concurrent.futures.thread", "runtime.executors"),
    ("multiprocessing.pool", "runtime.thread_pools"),
    ("asyncio", "runtime.asyncio_tasks"),
    ("uvloop", "runtime.asyncio_tasks:install_uvloop"),
    ("httpx", "http.httpx_transports"),
    ("httpx2", "http.httpx_transports:install_httpx2"),
    ("aiohttp", "http.aiohttp_sessions"),
    ("urllib3", "http.urllib3_pools"),
    ("urllib.request", "http.urllib_handlers"),
    ("sqlite3", "sql.sqlite.statements"),
    ("aiosqlite", "sql.sqlite.aio"),
    ("psycopg", "sql.psycopg"),
    ("psycopg_pool", "sql.psycopg.pools"),
    ("sqlalchemy", "sql.sqlalchemy"),
    ("django.db.backends.base.base", "sql.django"),
    ("redis", "redis"),
    ("smtplib", "smtp"),
    ("subprocess", "subprocesses"),
    ("rewound.limiter", "limiter"),
    ("time", "runtime.clocks"),
    ("random", "runtime.randomness"),
    ("jwt", "credentials.pyjwt"),
    ("itsdangerous", "credentials.itsdangerous"),
    ("django", "credentials.django"),
)

_installed = False
_waiting: list[tuple[str, Callable[[], None]]] = []


def register(library: str, install: Callable[[], None]) -> None:
    """Adds an adapter from outside this package: `install` runs once `library` is imported."""
    if not _installed:
        _waiting.append((library, install))
        return
    from wrapt import register_post_import_hook

    def on_import(module: object) -> None:
        package, _, name = library.rpartition(".")
        if package:  # Python binds a submodule in its package only after this hook.
            vars(sys.modules[package]).setdefault(name, module)
        _attempt(library, install)

    register_post_import_hook(on_import, library)


def install() -> None:
    global _installed
    if not _installed:
        _installed = True
        for library, adapter in ADAPTERS:
            register(library, partial(_install_own, adapter))
        for library, installer in _waiting:
            register(library, installer)


def _install_own(adapter: str) -> None:
    module, _, function = adapter.partition(":")
    getattr(import_module(f"{__name__}.{module}"), function or "install")()


def _attempt(library: str, install: Callable[[], None]) -> None:
    try:
        install()
    except (
        Exception
    ):  # The app must still start. Its calls then go unrecorded, and the guard stops them in a replay.
        logging.getLogger("rewound").exception("The adapter for %s could not be installed", library)
