"""An item put on a work queue is a task of the invocation that put it there, until its worker asks for the next.

A work queue is one that a *worker* reads: a thread or task whose own function, or one that this calls, takes items
in a loop. Other queues hold results or idle connections, and are left alone.
"""

import dis
import inspect
import queue
import sys
import threading
import weakref
from collections import deque
from contextvars import ContextVar
from functools import lru_cache, partial
from os import getpid
from types import CodeType, FrameType
from typing import Any, NamedTuple

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.adapters.runtime.threads import POOLS, TELEMETRY
from rewound.effects.gateway import Process, Run, Scope, scope_var, spawning_scope
from rewound.effects.gateway.boundary import WATCH, Watching
from rewound.effects.gateway.spies import within
from rewound.effects.patching import Function

_PASSING_ON = {__name__, "rewound.effects.gateway.boundary", "queue", "asyncio.queues", "asyncio.tasks"}
_RUNNERS = ("threading", "asyncio.", "concurrent.", "uvloop", "rewound.effects.gateway.")
_NO_WORKERS = (*POOLS, *TELEMETRY, "asyncio.", "aiosqlite", "kombu.", "psycopg_pool", "rewound")
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_MAX_UNCLAIMED = 1000


class _Line:
    """What is known of one queue."""

    def __init__(self) -> None:
        self.has_worker = self.is_pool = False
        self.pid = getpid()
        # By an item's id: its task and True or, until a worker is seen, the task that put it there and False.
        self.items: dict[int, deque[tuple[Scope, bool]]] = {}
        self.threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()  # Its workers.
        self.restarts: dict[threading.Thread, Function] = {}  # In a harness: what would start each again.
        self.last_run: Run | None = None


class _Errand(NamedTuple):
    """What a worker has in hand, and the scope that it has otherwise."""

    worker: object
    line: _Line
    item: int
    job: Scope | None
    home: Scope | None


_lines: dict[int, _Line] = {}
_errand: ContextVar[_Errand | None] = ContextVar("rewound_errand", default=None)


def install() -> None:
    for cls in (queue.Queue, queue.SimpleQueue):
        intercept(cls, "put", _put, WATCH, always=True)
        intercept(cls, "get", _get, WATCH, always=True)
    intercept(queue.SimpleQueue, "put_nowait", _put, WATCH, always=True)
    intercept(queue.SimpleQueue, "get_nowait", partial(_get, block=False), WATCH, always=True)


def install_asyncio() -> None:
    cls = sys.modules["asyncio"].Queue
    intercept(cls, "put_nowait", _put, WATCH, always=True)
    intercept(cls, "get", _get, WATCH, always=True)
    intercept(cls, "get_nowait", _get_nowait, WATCH, always=True)


def _line_of(channel: object) -> _Line:
    if (line := _lines.get(key := id(channel))) is None:
        line = _lines.setdefault(key, _Line())
        weakref.finalize(channel, _lines.pop, key, None).atexit = False
    return line


def _worker() -> Any:
    asyncio = sys.modules.get("asyncio")
    return (asyncio and asyncio._get_running_loop() and asyncio.current_task()) or threading.current_thread()


def _follows_queues(scope: Scope) -> bool:
    return scope.run.version > 1 or scope.run.starting_up


def _put(scope: Scope | None, channel: Any, item: object, *_: object, **__: object) -> Watching | None:
    errand = _errand.get()
    if (
        errand
        and errand.item == id(item)
        and errand.line is _lines.get(id(channel))
        and errand.worker is _worker()
    ):
        errand.line.is_pool = True  # It puts back what it took.
    return _hand_over(scope, channel, item) if scope and spawning_scope() else None


def _hand_over(scope: Scope, channel: Any, item: object) -> Watching:
    line = _line_of(channel)
    if line.is_pool or scope.housekeeping or not _follows_queues(scope):
        return
    if scope.replaying:
        _restart_workers(scope, channel, line)
    if not line.has_worker and (
        len(line.items) >= _MAX_UNCLAIMED or _module(_caller()).startswith(_NO_WORKERS)
    ):
        return
    entry = (scope.spawn_job(), True) if line.has_worker else (scope, False)
    line.items.setdefault(id(item), deque(maxlen=None if line.has_worker else _MAX_UNCLAIMED)).append(entry)
    _, error = yield None
    if error is not None and (job := _claim(line, item, take_up=False)):
        job.end()


def _claim(line: _Line, item: object, *, take_up: bool) -> Scope | None:
    """The item's task. With `take_up`, one that was put before any worker was seen gets its task now."""
    if not (entries := line.items.get(id(item))):
        return None
    scope, is_job = entries.popleft()
    if not entries:
        line.items.pop(id(item), None)
    return scope if is_job else scope.spawn_job() if take_up and not scope.run.over else None


def _get_nowait(scope: Scope | None, channel: Any) -> Watching | None:
    """asyncio's `get` ends in a call of this, and is watched already."""
    return None if _module(sys._getframe(3)) == "asyncio.queues" else _get(scope, channel, False)


def _get(
    scope: Scope | None, channel: Any, block: bool = True, timeout: float | None = None
) -> Watching | None:
    own, line = scope_var.get(None), _lines.get(id(channel))
    is_a_task = own is None or own.run.starting_up or (own is not own.run.root and _follows_queues(own))
    if is_a_task and not (line and line.is_pool) and _is_a_workers(_caller()):
        return _take_next(_line_of(channel), block, timeout)
    return _take(line) if line and line.items else None


def _take(line: _Line) -> Watching:
    item, error = yield None
    if error is None and (job := _claim(line, item, take_up=False)):
        job.end()


def _take_next(line: _Line, block: bool, timeout: float | None) -> Watching:
    worker, errand = _worker(), _errand.get()
    if errand is None or errand.worker is not worker:
        errand = _Errand(worker, line, 0, None, scope_var.get(Process.ambient))
        if isinstance(worker, threading.Thread):
            _enlist(worker, line)
    line.has_worker = True
    home = errand.home
    if block:
        _finish(errand)
        _errand.set(errand._replace(item=0, job=None))
        if home and timeout is None and home in home.run.unfinished:
            home.end()
    item, error = yield None
    if error is not None:
        return
    if not block:
        _finish(errand)
    job = _claim(line, item, take_up=True)
    _errand.set(_Errand(worker, line, id(item), job, home))
    if job:
        job.worker = worker
        scope_var.set(job)
    elif home and home.run.responded and not home.replaying:
        scope_var.set(None)  # The item comes from an invocation that is not being recorded.


def _finish(errand: _Errand) -> None:
    if errand.job:
        errand.job.end()
    if errand.job or errand.home:
        scope_var.set(errand.home)


def _enlist(thread: threading.Thread, line: _Line) -> None:
    if not (getattr(vars(thread).get("_target"), "__module__", None) or "").startswith(POOLS):
        line.threads.add(thread)
        if Process.replaying:
            line.restarts[thread] = _work_of(thread)


def _work_of(thread: threading.Thread) -> Function:
    own = vars(thread)
    if own.get("_target"):
        return partial(own["_target"], *own["_args"], **own["_kwargs"])
    return thread.run if "_target" in own else object  # One that ran to its end has dropped its target.


def _restart_workers(scope: Scope, channel: Any, line: _Line) -> None:
    """Replaces the threads that a fork left behind or a refusal killed. Their preparations count as start-up's."""
    forked, last_run = line.pid != getpid(), line.last_run
    line.pid, line.last_run = getpid(), scope.run
    if forked and hasattr(channel, "not_empty"):
        channel.not_empty._waiters.clear()
    if forked or (last_run and last_run is not scope.run and last_run.is_refused):
        for thread in [thread for thread in line.threads if not thread.is_alive()]:
            line.threads.discard(thread)
            if not forked and getattr(channel, "unfinished_tasks", False):
                channel.task_done()  # For the item that killed it.
            work = partial(within, _preparing(scope), line.restarts.pop(thread, _work_of(thread)))
            within(None, threading.Thread(target=work, daemon=True).start)


def _preparing(scope: Scope) -> Scope:
    inner = Scope(getattr(scope.run, "startup", None) or scope.run, f"{scope.task}.worker")
    inner.housekeeping = True
    return inner


def _module(frame: FrameType | None) -> str:
    return frame.f_globals.get("__name__") or "" if frame else ""


def _caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe(2)
    while frame and _module(frame) in _PASSING_ON:
        frame = frame.f_back
    return frame


def _is_a_workers(frame: FrameType | None) -> bool:
    looping = False
    for _ in range(3):
        if frame is None or frame.f_code.co_flags & _GENERATOR or _module(frame).startswith(_NO_WORKERS):
            return False
        looping = looping or _is_in_a_loop(frame.f_code, frame.f_lasti)
        if _module(frame := frame.f_back).startswith(_RUNNERS):
            return looping
    return False


@lru_cache(maxsize=1024)
def _is_in_a_loop(code: CodeType, offset: int) -> bool:
    """`while (item := get()):` is compiled to two calls, one before the loop, so it is lines that are compared."""
    steps = list(dis.get_instructions(code))
    line_of = {step.offset: (step.positions and step.positions.lineno) or 0 for step in steps}
    here = line_of[max(at for at in line_of if at <= offset)]
    loops = (
        [line for at, line in line_of.items() if step.argval <= at <= step.offset]
        for step in steps
        if "JUMP_BACKWARD" in step.opname and "NO_INTERRUPT" not in step.opname
    )
    return any(here in lines for lines in loops)
