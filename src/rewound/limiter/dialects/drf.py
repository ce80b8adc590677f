"""`drf`: Django REST framework's `SimpleRateThrottle`, proven against 3.18.3."""

from collections.abc import Iterator
from contextlib import suppress
from math import floor, inf
from typing import Any

from rewound.limiter.decision import MAX, MAX_FLOAT
from rewound.limiter.dialects.history import FIRST, HEAD, LATEST, NEEDED, SLOTS, cold, expire, remember
from rewound.limiter.fields import Field, Spelled, Values, duration, whole
from rewound.limiter.model import FULL, Model, Params, Reach, Spec, State, Strategy, Transition, Verdict

_BY_ADDRESS = """

    def get_cache_key(self, request, view):
        return self.cache_format % {"scope": self.scope, "ident": request.META["REMOTE_ADDR"]}"""
_UNITS = {1000: "second", 60_000: "minute", 3_600_000: "hour", 86_400_000: "day"}


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    """Every throttle runs, and each that admits is charged. A hit exactly one period old has expired."""
    if state[NEEDED] > state[0]:
        return FULL
    count = int(params[0])
    now = float(floor(now))
    at = state[LATEST] = max(now, state[LATEST])
    remaining, reset_at, retry = inf, at, 0.0
    for index in range(count):
        period, limit = params[1 + 2 * index], params[2 + 2 * index]
        used = expire(state, index, count, at - period + 1.0)
        frees_at = (state[int(state[FIRST + SLOTS * index + HEAD])] if used > 0.0 else at) + period
        if used >= limit:
            retry = max(retry, frees_at - now)
        elif cost > 0.0:
            remember(state, index, count, at, 1.0)
            used += 1.0
        if limit - used <= remaining:
            remaining, reset_at = limit - used, frees_at
    return retry == 0.0, int(remaining), int(min(reset_at, MAX_FLOAT)), int(min(retry, MAX_FLOAT)), 0


THROTTLES = Transition(step, lambda params, state: state[LATEST] + params[-2])


def _read_period(value: Any) -> int:
    """DRF reads only a word's first letter. Where the word means something else, it is kept for the note."""
    if isinstance(value, Spelled):
        value = value.spelling if value.spelling.isalpha() else int(value)
    meant = None
    with suppress(ValueError):
        meant = duration(value)
    word = str(value).strip().lower()
    if word.isascii() and word.isalpha() and len(word) <= 20:
        for period, unit in _UNITS.items():
            if word[0] == unit[0]:
                return period if meant == period else Spelled.of(period, word)
    if meant not in _UNITS:
        raise ValueError("second, minute, hour or day, the only periods that DRF has")
    return int(meant)


def _write_period(period: int) -> str:
    return period.spelling if isinstance(period, Spelled) else _UNITS[period]


def _write(limit: Values) -> str:
    return f"{limit['limit']}/{_write_period(limit['period'])}"


def _params(spec: Spec) -> Params:
    throttles = sorted((limit["period"], limit["limit"]) for limit in spec.limits)
    return (float(len(throttles)), *(float(value) for throttle in throttles for value in throttle))


def _build(spec: Spec) -> Strategy:
    limit, period = min((limit["limit"], int(limit["period"])) for limit in spec.limits)
    params = _params(spec)
    return Strategy(
        spec,
        THROTTLES,
        params,
        cold(len(spec.limits)),
        limit=limit,
        window_ms=period,
        ttl_ms=int(params[-2]),
        reports_remaining=False,
        skips_empty_key=True,
        ignores_cost=True,
        notes=tuple(_notes(spec)),
    )


def _notes(spec: Spec) -> Iterator[str]:
    for limit in spec.limits:
        if isinstance(period := limit["period"], Spelled):
            yield f"DRF reads only a period's first letter, so {_write(limit)} is per {_UNITS[period]}."
    if len(spec.limits) > 1:
        yield "DRF charges every throttle that admits a request, even when another denies it."
    yield (
        "Django's default cache counts per worker process (--replicas replays several) and holds 300 keys; "
        "this replay is of a cache that forgets nothing."
    )


def _configure(spec: Spec, reach: Reach | None = None) -> str | None:
    by_address = reach is not None and reach.key == ("client",)
    if reach and (reach.path or not (by_address or reach.key == ("coalesce(user,client)",))):
        return None
    rates = [f"{limit['limit']}/{_UNITS[limit['period']]}" for limit in spec.limits]
    if len(rates) == 1 and not by_address:
        return (
            "REST_FRAMEWORK = {\n"
            '    "DEFAULT_THROTTLE_CLASSES": ["rest_framework.throttling.UserRateThrottle"],\n'
            f'    "DEFAULT_THROTTLE_RATES": {{"user": "{rates[0]}"}},\n'
            "}"
        )
    classes = {
        f"Throttle{number}": f'    scope = "limit{number}"\n    rate = "{rate}"' + _BY_ADDRESS * by_address
        for number, rate in enumerate(rates, 1)
    }
    definitions = "".join(f"class {name}(UserRateThrottle):\n{body}\n\n" for name, body in classes.items())
    return f"{definitions}throttle_classes = [{', '.join(classes)}]"


DRF = Model(
    "drf",
    {
        "limit": Field(whole(0, MAX), loosens=1, monotone=True),
        "period": Field(_read_period, write=_write_period),
    },
    _build,
    stacks=True,
    write=_write,
    configure=_configure,
    meaning=_params,
)
