"""The guard's second form: a clean process that confines itself, and then imports the app.

It replays its recordings itself, one after the other, or else each in a fork.
"""

import gc
import os
import select
import signal
import socket
import sys
import threading
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rewound.effects.gateway import virtual_time
from rewound.effects.gateway.call_sites import app_file
from rewound.effects.guard import audit, channel, confine
from rewound.effects.guard.confine import Confinement
from rewound.effects.guard.writable import is_under
from rewound.effects.patching import put
from rewound.effects.queries.findings import Queries
from rewound.effects.reasons import EffectReason
from rewound.effects.replay.examine import Examined, Examiner, Job
from rewound.effects.replay.lines import Lines, Tracer
from rewound.effects.replay.warming import Warming
from rewound.effects.secrets.masking import Masker
from rewound.effects.serve import causes
from rewound.effects.serve.app import load_app, start_up
from rewound.effects.serve.result import Refusal, stopped
from rewound.effects.serve.rules import Rules
from rewound.effects.serve.run import enter_harness
from rewound.refusal import ReplayRefusedError


class Setup(Struct, frozen=True):
    confinement: Confinement
    forks: bool
    rules: Rules
    app: str
    search_path: list[str]
    must_be_under: str | None  # A baseline's folder: the installed candidate must not be taken for it.
    kinds: list[str]
    startup: str | None
    ignore: tuple[str, ...]
    database: int | None = None  # The descriptor on which the scratch database answers.


class Started(Struct, frozen=True):
    refusals: list[Refusal]
    attempts: list[str]
    failure: str | None
    threads: list[str]
    queries: Queries = Queries()
    lines: Lines = {}


_decode_job = msgspec.json.Decoder(Job).decode
_encode = msgspec.json.Encoder().encode


def main() -> None:
    confine.die_with_parent()
    parent = socket.socket(fileno=int(sys.argv.pop()))
    inbox = channel.Inbox(parent.fileno())
    setup = msgspec.json.decode(inbox.receive(), type=Setup)
    confine.confine(setup.confinement, parent)
    enter_harness()
    causes.watch_logging()
    sys.path[:0] = setup.search_path
    _distrust_older_bytecode()
    tracer = Tracer(setup.rules.traced)
    app, started = _start(setup)
    confine.flush_output()
    channel.send(parent.fileno(), _encode(replace(started, lines=tracer.take())))
    examiner = Examiner(app, setup.app, setup.rules, setup.ignore, tracer, setup.database)
    serve = partial(_in_a_fork, examiner, parent, Warming(setup.app)) if setup.forks else _InOrder(examiner)
    gc.freeze()
    try:
        while True:
            channel.send(parent.fileno(), serve(_decode_job(inbox.receive())))
    except (EOFError, ConnectionError):
        os._exit(0)  # The app's exit handlers are no part of any replay.
    except BaseException:
        confine.crash()


class _InOrder:
    def __init__(self, examiner: Examiner) -> None:
        self._examiner = examiner
        self._last_began = virtual_time.monotonic()

    def __call__(self, job: Job) -> bytes:
        virtual_time.skip(max(0, self._last_began + job.pause - virtual_time.monotonic()))
        self._last_began = virtual_time.monotonic()
        examined = self._examiner.examine(job)
        confine.flush_output()
        return _encode(examined)


def _in_a_fork(examiner: Examiner, parent: socket.socket, warming: Warming, job: Job) -> bytes:
    examined, loaded = _fork(job, examiner, parent, warming)
    if loaded:
        warming.learn(loaded)
    return examined


def _distrust_older_bytecode() -> None:
    """Python checks a .pyc by size and whole seconds, and so runs the old code after a quick edit of one digit."""
    path_stats = SourceFileLoader.path_stats

    def checked(loader: SourceFileLoader, path: str) -> Any:
        if app_file(path) and os.stat(path).st_mtime_ns >= os.stat(cache_from_source(path)).st_mtime_ns:
            raise OSError  # The loader then compiles the source.
        return path_stats(loader, path)

    put(SourceFileLoader, "path_stats", checked)


def _start(setup: Setup) -> tuple[Any, Started]:
    try:
        app, refusals, error, queries = start_up(
            partial(load_app, setup.app), setup.kinds, setup.startup, setup.rules, goes_on=True
        )
    except ReplayRefusedError as refused:
        app, refusals, error = None, [Refusal(EffectReason(refused.reason), refused.message)], refused
        queries = Queries()
    failure = None if error is None else causes.describe_exception(error, Masker())
    if failure is None and setup.must_be_under:
        found = getattr(sys.modules[setup.app.partition(":")[0]], "__file__", None) or ""
        if not is_under(os.path.realpath(found), [setup.must_be_under]):
            failure = f"it was found at {found}, outside {setup.must_be_under}"
    threads = [thread.name for thread in threading.enumerate() if thread is not threading.main_thread()]
    started = Started(refusals, list(audit.attempts), failure, threads, queries)
    audit.attempts.clear()
    return app, started


def _fork(job: Job, examiner: Examiner, parent: socket.socket, warming: Warming) -> tuple[bytes, bytes]:
    """Returns the result, and the child's report for `warming`."""
    reading, writing = os.pipe()
    audit.Trust.granted = True
    pid = os.fork()
    audit.Trust.granted = False
    if pid == 0:
        try:
            confine.die_with_parent()
            os.close(parent.detach())
            virtual_time.install()
            examined = examiner.examine(job)
            confine.flush_output()
            channel.send(
                writing, _encode(examined) + b"\n" + (warming.report() if examined.comparison else b"")
            )
            os._exit(0)
        except BaseException:
            confine.crash()
    os.close(writing)
    rules = examiner.rules
    try:
        poller = select.poll()
        poller.register(reading, select.POLLIN)
        if poller.poll(rules.timeout_seconds * 1000):
            message, _, loaded = channel.Inbox(reading).receive().rpartition(b"\n")
            os.waitpid(pid, 0)
            return message, loaded
        reason = EffectReason.WORKER_TIMEOUT
    except EOFError:
        reason = EffectReason.WORKER_CRASHED
    finally:
        os.close(reading)
    audit.Trust.granted = True
    os.kill(pid, signal.SIGKILL)
    audit.Trust.granted = False
    why = confine.describe_exit(os.waitpid(pid, 0)[1])
    if reason is EffectReason.WORKER_TIMEOUT:
        why = confine.describe_timeout(rules.timeout_seconds)
    return _encode(Examined(stopped(rules.guard, reason, why))), b""
