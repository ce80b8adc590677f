"""Lets the work that a body leaves behind run on under the guard."""

import sys
import threading
from itertools import count

from rewound.effects.gateway import Interrupted, Scope, virtual_time
from rewound.effects.gateway.idleness import others_are_idle
from rewound.effects.serve.ledger import Ledger

_THREAD_SECONDS = 2.0
# Turns are counted, not timed, so that a daemon gets its moment on a busy machine too.
_DAEMON_TURNS, _QUIET_TURNS, _TURN_SECONDS = 200, 3, 0.0005


def settle(ledger: Ledger) -> list[str]:
    """Names the threads that would not end. The clock is then put back, as the next invocation did not wait."""
    skipped = virtual_time.skipped()
    try:
        left = _run_on(ledger)
    except Interrupted:
        left = []
    ledger.responded = True
    virtual_time.skip(skipped - virtual_time.skipped())
    return [f"leave a thread running ({getattr(scope.worker, 'name', 'in a pool')})" for scope in left]


def _run_on(ledger: Ledger) -> list[Scope]:
    recorded = ledger.responder.recording.tasks if ledger.responder.recording else {}
    event_loop = sys.modules.get("rewound.effects.serve.event_loop")
    deadline = virtual_time.live_monotonic() + _THREAD_SECONDS
    quiet = 0
    for turn in count():
        if event_loop and (not turn or event_loop.has_work()):
            event_loop.finish(lambda: [scope.worker for scope in list(ledger.unfinished)])
        busy = [scope for scope in list(ledger.unfinished) if _is_on_a_thread(scope)]
        awaited = [scope for scope in busy if scope.holds_the_exit]
        if not busy or virtual_time.live_monotonic() > deadline:
            break
        quiet = quiet + 1 if others_are_idle() else 0
        if quiet >= _QUIET_TURNS and virtual_time.advance():
            quiet = 0
        if quiet == _QUIET_TURNS and any(scope.worker is None for scope in busy):
            virtual_time.rouse()  # Its worker may poll the queue.
        # A daemon may serve for ever, and an exiting process drops it too. It gets a moment, unless it only waits.
        ends = any(recorded.get(scope.task, (0, None))[1] for scope in busy)
        if quiet > _QUIET_TURNS and ledger.is_refused:
            return []
        if not awaited and (quiet > _QUIET_TURNS or (turn > _DAEMON_TURNS and not ends)):
            break
        virtual_time.idle(_TURN_SECONDS)
    return awaited


def _is_on_a_thread(scope: Scope) -> bool:
    return scope.is_working and not hasattr(scope.worker, "get_loop")


def end_start_up(ledger: Ledger) -> None:
    """Gives the threads that start-up began a moment to reach their first wait. They then stay asleep."""
    ledger.responded, calm = True, 0
    for _ in range(_DAEMON_TURNS if threading.active_count() > 1 else 0):
        if (calm := calm + 1 if others_are_idle() else 0) == _QUIET_TURNS:
            return
        virtual_time.idle(_TURN_SECONDS)
