"""When SQLAlchemy's session forgets an object, and so has to query for it again.

A session holds its objects weakly. One that is in a reference cycle lasts until the garbage collector runs, which is
at other moments in a replay. So a recording notes when each object left that was loaded again later, counting in looks
into the session. A replay holds the collector back, and lets it take just those, unless the code still uses them.
"""

import gc
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, ref

from sqlalchemy.orm import Session, identity, loading

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Run, Scope
from rewound.effects.gateway.boundary import WATCH, safely
from rewound.effects.patching import Function, wrap

_NOTE, _ATTRIBUTE = "sqlalchemy.forgotten", "_rewound_departures"
_MAX_REMEMBERED, _NOTE_BYTES = 10_000, 200
# In a replay, the net allocations after which the collector runs: before a run's first look, and at any time.
_TIDY_AFTER, _COLLECT_AFTER = 100_000, 2_000_000
_looks: WeakKeyDictionary[Run, Counter[str]] = WeakKeyDictionary()  # By task.


@dataclass
class _Departures:
    """Of one session, in one recorded run."""

    run: ref[Run]
    next_look: tuple[str, int] = ("", 0)
    left: dict[Any, tuple[str, int]] = field(default_factory=dict)


def _name(key: Any) -> str:
    return " ".join([key[0].__name__, *map(str, key[1])])


def _leaving(live: Function) -> Function:
    def discard(objects: Any, state: Any) -> None:
        if (departures := vars(objects).get(_ATTRIBUTE)) and len(departures.left) < _MAX_REMEMBERED:
            departures.left[state.key] = departures.next_look
        live(objects, state)

    return discard


def _entering(live: Function) -> Function:
    def add(objects: Any, state: Any, key: Any) -> None:
        if (departures := vars(objects).get(_ATTRIBUTE)) and (look := departures.left.pop(key, None)):
            safely(run := departures.run(), _note, run, look, key)
        live(objects, state, key)

    return add


def _note(run: Run | None, look: tuple[str, int], key: Any) -> None:
    if run and not run.over and run.grow(_NOTE_BYTES):
        run.notes.setdefault(_NOTE, {}).setdefault("{} {}".format(*look), []).append(_name(key))


def _look(scope: Scope, session: Session | None, /, *args: Any, **kwargs: Any) -> None:
    run = scope.run
    if run.starting_up or session is None:  # A start-up's notes are handed on to every invocation.
        return
    if (looks := _looks.get(run)) is None:
        looks = _looks[run] = Counter()
        if scope.replaying:
            _hold_the_collector_back()
    looks[scope.task] += 1
    objects = session.identity_map
    if not scope.replaying:
        if not (departures := vars(objects).get(_ATTRIBUTE)) or departures.run() is not run:
            departures = vars(objects)[_ATTRIBUTE] = _Departures(ref(run))
        departures.next_look = scope.task, looks[scope.task] + 1
    elif names := run.notes.get(_NOTE, {}).get(f"{scope.task} {looks[scope.task]}"):
        _forget(objects.all_states(), set(names))


def _hold_the_collector_back() -> None:
    gc.set_threshold(_COLLECT_AFTER)
    if gc.get_count()[0] > _TIDY_AFTER:
        gc.collect()


def _forget(states: list[Any], names: set[str]) -> None:
    """Other garbage is found but not freed, since it may be all that holds another of the session's objects."""
    held = [state.obj() for state in states if _name(state.key) not in names]
    if len(held) < len(states):
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        gc.set_debug(0)
        gc.garbage.clear()


def install() -> None:
    objects = getattr(identity, "_WeakInstanceDict", None) or vars(identity)["WeakInstanceDict"]
    wrap(objects, "_fast_discard", _leaving)
    wrap(objects, "_add_unpresent", _entering)
    intercept(Session, "_identity_lookup", _look, WATCH)
    intercept(loading, "instances", lambda scope, cursor, context: _look(scope, context.session), WATCH)
