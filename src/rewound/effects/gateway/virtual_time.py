"""A harness does not wait out sleeps: when no thread is working, the monotonic clock jumps to the next timer.

Zeroing sleeps instead would lose timeouts and spin heartbeats. Every timed wait goes through `_wait`, so that the
earliest of them fires first, as it did in production. An answer that is held back takes its place among the timers.
The clock stands still while one is held, so that a slow machine cannot change who wins a race.

Only the present run's timers count. Those of start-up and of earlier runs sleep on, unless the run is stuck.
"""

import _thread
import queue
import selectors
import sys
import threading
import time
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any, TypeVar

from rewound.effects.gateway.idleness import others_are_idle
from rewound.effects.gateway.process import Process
from rewound.effects.gateway.scope import Interrupted, Run, scope_var
from rewound.effects.patching import put

T = TypeVar("T")
live_monotonic, _live_sleep = time.monotonic, time.sleep
_SLICE_SECONDS, _UNTIMED_SLICE_SECONDS, _LONGEST_SLICE_SECONDS = 0.0001, 0.01, 0.05
_CALM_LOOKS, _DOUBTFUL_STEPS = 2, 100
# How long an answer waits for a process that is never idle. It is halved each time that it runs out.
_PATIENCE_SECONDS = 0.5


class _Clock:
    installed = conducting = roused = False
    spoiled = False  # An earlier run was refused, which may have killed a task that this one waits for.
    skipped = stood = loop_offset = 0.0
    stopped_at: float | None = None
    first_step = 0  # Of the present run, or of its part since it was roused.
    driver = 0  # The thread that runs the body.
    patience, stepped_at, steps = _PATIENCE_SECONDS, 0.0, 0


_lock = _thread.RLock()
_timers: dict[int, tuple[float, Run | None]] = {}  # By thread.
_held: dict[int, tuple[float, Callable[[], object]]] = {}  # By ticket: when it is due, and what releases it.
_turns: list[tuple[int, int]] = []  # A heap of ranks and tickets.
_tickets = count()


def skipped() -> float:
    """Seconds jumped over so far."""
    return _Clock.skipped


def skip(seconds: float) -> None:
    """Moves the clock on, as between two invocations."""
    _Clock.skipped += seconds


def monotonic() -> float:
    return (_Clock.stopped_at or live_monotonic()) - _Clock.stood + _Clock.skipped


def loop_time(loop: object = None) -> float:
    """An event loop's `time` method."""
    return monotonic() + _Clock.loop_offset


def set_loop_time(now: float) -> None:
    """Sets the clock of loops and libraries to production's, so that a deadline made from a taped reading holds."""
    _Clock.loop_offset = now - monotonic()


def begin_run() -> None:
    """The calling thread is about to run a body. Answers that the last one left held are never given."""
    _Clock.driver, _Clock.patience, _Clock.roused = _thread.get_ident(), _PATIENCE_SECONDS, False
    _Clock.first_step = _Clock.steps
    _Clock.spoiled |= bool((last := _present_run()) and last.is_refused)
    for ticket in list(_held):
        withdraw(ticket)


def rouse() -> None:
    """Lets the timers of start-up and of earlier runs fire during this one."""
    if not _Clock.roused:
        _Clock.roused, _Clock.first_step = True, _Clock.steps


def sleep(seconds: float) -> None:
    if _Clock.installed and seconds > 0:
        _wait(_live_sleep, seconds)
    else:
        _live_sleep(seconds)


def idle(seconds: float) -> None:
    """Really waits, without holding the clock back for other threads."""
    _live_sleep(seconds)


def advance() -> bool:
    """Goes on to the next timer or held answer, once the caller has seen every thread idle. False if none."""
    if found := bool(_held) or _next_timer() < inf:
        _step(_Clock.steps)
    return found


def hold(rank: int, seconds: float, release: Callable[[], object], *, in_loop: bool) -> int:
    """Calls `release` once nothing is working, `seconds` have passed, and every lower rank has been released.

    Gives a ticket for `withdraw`. An asyncio loop looks for that moment itself; otherwise one more thread does.
    """
    with _lock:
        if not _held:
            _Clock.stopped_at = _Clock.stepped_at = live_monotonic()
        _held[ticket := next(_tickets)] = monotonic() + seconds, release
        heappush(_turns, (rank, ticket))
        if not (in_loop or _Clock.conducting):
            _Clock.conducting = True
            _thread.start_new_thread(_conduct, ())
    return ticket


def wait_for_turn(rank: int, seconds: float, released: Callable[[], object]) -> None:
    """Blocks the calling thread in a `hold`."""
    gate = _thread.allocate_lock()
    gate.acquire()

    def release() -> None:
        released()
        gate.release()

    hold(rank, seconds, release, in_loop=False)
    gate.acquire()


def withdraw(ticket: int) -> None:
    with _lock:
        if _held.pop(ticket, None) and not _held and (since := _Clock.stopped_at):
            _Clock.stood, _Clock.stopped_at = _Clock.stood + live_monotonic() - since, None
            _turns.clear()


def _present_run() -> Run | None:
    return Process.ambient.run if Process.ambient else None


def _is_between_runs() -> bool:
    return (present := _present_run()) is not None and present.responded


def _is_hopeless() -> bool:
    """Whether an idle run should end. One that may yet get over a refusal first gets some of its timers."""
    present = _present_run()
    is_refused = bool(present and present.is_refused)
    if present and is_refused and not present.starting_up:
        return True
    is_stuck = _Clock.steps - _Clock.first_step > _DOUBTFUL_STEPS or (not _held and _next_timer() == inf)
    return is_stuck and (is_refused or (_Clock.spoiled and _Clock.roused))


def _counts(run: Run | None) -> bool:
    return run is None or ((run is _present_run() or _Clock.roused) and not _is_between_runs())


def _next_timer() -> float:
    return min((deadline for deadline, run in list(_timers.values()) if _counts(run)), default=inf)


def _step(seen: int) -> None:
    """Goes on to the next held answer or timer, unless another thread has done so since step number `seen`."""
    with _lock:
        due, now = _next_timer(), monotonic()
        if seen != _Clock.steps or due <= now:
            return
        _Clock.steps, _Clock.stepped_at = seen + 1, live_monotonic()
        while _turns and _turns[0][1] not in _held:
            heappop(_turns)
        if _turns and _held[ticket := _turns[0][1]][0] <= due:
            due, release = _held[ticket]
            skip(max(0, due - now))
            withdraw(ticket)
            release()
        elif due < inf:
            skip(due - now + 1e-6)
        else:
            rouse()


def _step_if_overdue() -> None:
    if _held and live_monotonic() - _Clock.stepped_at > _Clock.patience:
        _Clock.patience /= 2
        _step(_Clock.steps)


def _conduct() -> None:
    calm = 0
    while True:
        seen = _Clock.steps
        _live_sleep(_SLICE_SECONDS)
        with _lock:
            if not _held:
                _Clock.conducting = False
                return
        calm = calm + 1 if others_are_idle() else 0
        if calm > _CALM_LOOKS:
            _step(seen)
            calm = 0
        _step_if_overdue()


def _wait(attempt: Callable[[float], T], seconds: float) -> T:
    """`attempt` really blocks for as long as it is told to, and returns something true if the wait is over."""
    me = _thread.get_ident()
    drives, scope = me == _Clock.driver, scope_var.get(None)
    run = None if drives or scope is None else scope.run
    deadline = monotonic() + seconds
    _timers[me] = deadline, run
    calm, seen = 0, _Clock.steps
    pause = _SLICE_SECONDS if _held or seconds < inf else _UNTIMED_SLICE_SECONDS
    try:
        while True:
            if not _counts(run):
                if result := attempt(_LONGEST_SLICE_SECONDS):
                    return result
                continue
            left = deadline - monotonic()
            alone = len(sys._current_frames()) == 1 and bool(_held or seconds < inf)
            result = attempt(0 if alone else max(0, min(left, _SLICE_SECONDS if calm else pause)))
            if result or left <= 0:
                return result
            pause = min(pause * 1.2, _LONGEST_SLICE_SECONDS)
            was_idle = alone or calm == _CALM_LOOKS or seen != _Clock.steps
            if drives and was_idle and _is_hopeless():
                raise Interrupted("nothing is working since a refusal")
            # Another thread may have ended this wait just before it fell idle, so one more attempt comes first.
            if alone or calm == _CALM_LOOKS:
                _step(seen)
                calm = 0
            else:
                is_next = not _Clock.conducting and (drives or bool(_held) or deadline <= _next_timer())
                calm = calm + 1 if is_next and seen == _Clock.steps and others_are_idle() else 0
                _step_if_overdue()
            seen = _Clock.steps
    finally:
        _timers.pop(me, None)


def _watched(timeout: float | None) -> float:
    """For how long a wait goes through `_wait`. The driver's always does, since it may never end."""
    if timeout is None or timeout < 0:
        return inf if _thread.get_ident() == _Clock.driver else 0
    return timeout


class _Waiter:
    """The lock on which a `Condition` waits, and so every event, queue and future."""

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._lock.acquire(False):
            return True
        if blocking and (seconds := _watched(timeout)):
            return _wait(lambda seconds: self._lock.acquire(True, seconds), seconds)
        return self._lock.acquire(blocking, timeout)

    def __enter__(self) -> bool:
        return self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lock, name)


def _jumping_select(select: Callable[..., Any]) -> Callable[..., Any]:
    def jumping(selector: Any, timeout: float | None = None) -> Any:
        seconds = (inf if _held else _watched(None)) if timeout is None else timeout
        if seconds > 0:
            return _wait(lambda seconds: select(selector, seconds), seconds)
        _step_if_overdue()
        return select(selector, timeout)

    return jumping


def install() -> None:
    """For a harness's own process only, and again in each of its forks."""
    global _lock
    _lock, _Clock.conducting = _thread.RLock(), False
    _timers.clear()
    if _Clock.installed:
        return
    _Clock.installed = True
    join = threading.Thread.join

    def jumping_join(thread: threading.Thread, timeout: float | None = None) -> None:
        def ended(seconds: float) -> bool:
            join(thread, seconds)
            return not thread.is_alive()

        _wait(ended, seconds) if (seconds := _watched(timeout and max(timeout, 0))) else join(thread, timeout)

    patches: list[tuple[object, str, object]] = [
        (threading, "_time", monotonic),
        (threading, "_allocate_lock", _Waiter),
        (threading.Thread, "join", jumping_join),
        (queue, "time", monotonic),
        *(
            (cls, "select", _jumping_select(cls.select))
            for cls in {selectors.DefaultSelector, selectors.PollSelector}
        ),
    ]
    for owner, name, replacement in patches:
        put(owner, name, replacement)
