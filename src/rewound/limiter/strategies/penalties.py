"""`ban` and `count_denied`: what a denial costs a key, under any of our own strategies.

One step wraps the strategy's own, which it runs in three ways: to decide, to count a request whatever the limit,
and to ask without charging. A policy with neither field keeps its own step, script and digest.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

from rewound.limiter.decision import MAX, MAX_FLOAT
from rewound.limiter.fields import Field, Values, duration, flag, write_duration
from rewound.limiter.model import FULL, Model, Params, Spec, State, Strategy, Transition, Verdict
from rewound.limiter.strategies.bucket import BUCKET
from rewound.limiter.strategies.bucket import step as bucket_step
from rewound.limiter.strategies.counter import COUNTER
from rewound.limiter.strategies.counter import step as counter_step
from rewound.limiter.strategies.ledger import BANNED_UNTIL, END, HEAD
from rewound.limiter.strategies.sliding_log import SLIDING_LOG
from rewound.limiter.strategies.sliding_log import step as log_step
from rewound.limiter.strategies.sliding_window import SLIDING
from rewound.limiter.strategies.sliding_window import step as window_step

_KINDS = (BUCKET, COUNTER, SLIDING_LOG, SLIDING)
_BUCKET, _COUNTER, _LOG, _WINDOW = range(4)
# Params: five places for the strategy's own, of which the first is its limit, then these.
KIND, BAN, COUNTS, LIFE = range(5, 9)
_NO_LIMIT = 2.0**200


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    is_banned, counts = now < state[BANNED_UNTIL], params[COUNTS] > 0.0
    if counts or not is_banned:
        verdict = decide(params, params[0], state, now, cost)
        if verdict[0]:
            if not is_banned:
                return verdict
        elif verdict[3] == 0 or (counts and not count(params, state, now, cost)):
            return FULL
    if params[BAN] > 0.0 and not is_banned:
        state[BANNED_UNTIL] = now + params[BAN]
    # With no room, a ledger is left as it is. The other strategies write only these two slots.
    size, first, second = state[0], state[1], state[2]
    state[0] = 0.0
    wait = float(decide(params, params[0], state, now, cost)[3])
    state[0], state[1], state[2] = size, first, second
    wait = min(max(wait, state[BANNED_UNTIL] - now, 1.0), MAX_FLOAT)
    return False, 0, min(ceil(now + wait), MAX), ceil(wait), 0


def decide(params: Params, limit: float, state: State, now: float, cost: float) -> Verdict:
    """The strategy's own step, under `limit`."""
    own, kind = (limit, params[1], params[2], params[3], params[4]), params[KIND]
    if kind == _BUCKET:
        return bucket_step(own, state, now, cost)
    if kind == _COUNTER:
        return counter_step(own, state, now, cost)
    if kind == _LOG:
        return log_step(own, state, now, cost)
    return window_step(own, state, now, cost)


def count(params: Params, state: State, now: float, cost: float) -> bool:
    """Charges a denied request: a window takes its cost, and a bucket is emptied. False if the state is full."""
    empties = params[KIND] == _BUCKET
    if not decide(params, 0.0 if empties else _NO_LIMIT, state, now, 0.0 if empties else cost)[0]:
        return False
    if params[KIND] == _LOG:  # only the newest hits can decide, and a flood must not grow the log
        head, needless = int(state[HEAD]), state[int(state[END]) - 1] - params[0]
        while state[head + 1] < needless:
            head += 2
        state[HEAD] = head
    return True


def cold_at(params: Params, state: State) -> float:
    return max(_KINDS[int(params[KIND])].cold_at(params, state), state[BANNED_UNTIL])


def _read_ban(value: Any) -> float:
    with suppress(ValueError):
        if not flag(value):
            return 0
    return duration(value)


_FIELDS = {
    "ban": Field(_read_ban, write=write_duration, loosens=-1),
    "count_denied": Field(flag, write=lambda on: str(on).lower()),
}


def is_penalised(spec: Spec) -> bool:
    return any(map(spec.get, _FIELDS))


def _build(model: Model, spec: Spec) -> Strategy:
    own = model.build(spec)
    if not is_penalised(spec):
        return own
    ban = spec.get("ban", 0)
    added = (_KINDS.index(own.transition), ban, spec.get("count_denied", 0), own.ttl_ms)
    before, after = own.cold[: BANNED_UNTIL - 1], own.cold[BANNED_UNTIL:]
    return replace(
        own,
        transition=Transition(step, cold_at, ("penalty_opening", *own.transition.lua, "penalty")),
        params=(*own.params, *(0.0,) * (KIND - len(own.params)), *map(float, added)),
        cold=(*before, -MAX_FLOAT, *after),
        ttl_ms=max(own.ttl_ms, ban),
        bucket=None,
        unpenalised=own,
        counts_denied=spec.get("count_denied", False),
    )


def _uses(model: Model, values: Values) -> tuple[str, ...]:
    return (*(model.uses(values) if model.uses else model.fields), *filter(values.__contains__, _FIELDS))


def _meaning(spec: Spec) -> object:
    return [sorted(item for item in spec.limits[0].items() if item[1] or item[0] not in _FIELDS)]


def with_penalties(model: Model) -> Model:
    fields = {**model.fields, **_FIELDS}
    return replace(
        model, fields=fields, build=partial(_build, model), uses=partial(_uses, model), meaning=_meaning
    )
