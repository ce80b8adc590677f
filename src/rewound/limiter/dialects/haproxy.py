"""`haproxy`: a stick table's `http_req_rate`, denied where it is `gt` the limit. Proven against 2.6.12."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil, floor, inf

from rewound.limiter.decision import MAX_FLOAT
from rewound.limiter.dialects.counters import AMOUNT, period_of
from rewound.limiter.fields import PERIOD, PolicyError, Values, whole, write_duration
from rewound.limiter.model import BY_CLIENT, Model, Params, Reach, Spec, State, Strategy, Transition, Verdict

# Params: these two, then the amount, the period and the expiry of each table.
COUNT, LIFE, TABLES = range(3)
# State: the key's latest instant, then for each table the current period's start and count, and the last one's.
LATEST, ENTRIES = 1, 2
START, CURRENT, PREVIOUS = range(3)
_LONGEST = 2**31 - 1
_MOST_TABLES = 3  # sc0, sc1 and sc2


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    """Every table counts the request, denied or not. The rate adds the part of the last period still in view."""
    now = float(floor(now))
    at = max(now, state[LATEST])
    idle, state[LATEST] = at - state[LATEST], at
    remaining, reset_at, passes_at = inf, at, at
    for index in range(int(params[COUNT])):
        table, entry = TABLES + 3 * index, ENTRIES + 3 * index
        limit, period, expire = params[table], params[table + 1], params[table + 2]
        start, current, previous = state[entry + START], state[entry + CURRENT], state[entry + PREVIOUS]
        if idle >= expire or at - start >= 2.0 * period:
            start, current, previous = even(at), 0.0, 0.0
        elif at - start >= period:
            start, current, previous = even(start + period), 0.0, current
        if cost > 0.0:
            current += 1.0
        state[entry + START], state[entry + CURRENT], state[entry + PREVIOUS] = start, current, previous
        left = limit - current - floor(previous * max(start + period - at, 0.0) / period)
        remaining = min(remaining, left)
        reset_at = max(reset_at, min(start + 2.0 * period, at + expire))
        if left < 1.0:
            if current < limit:
                end, room, fading = start + period, limit - current, previous
            else:
                end, room, fading = even(start + period) + period, limit, max(current, 1.0)
            passes_at = max(passes_at, min(end + 1.0 - ceil(room * period / fading), at + expire))
    if remaining < 0.0:
        return False, 0, int(min(reset_at, MAX_FLOAT)), int(min(max(passes_at - now, 1.0), MAX_FLOAT)), 0
    return True, int(remaining), int(min(reset_at, MAX_FLOAT)), 0, 0


def even(instant: float) -> float:
    """HAProxy uses the lowest bit of a period's start as a lock."""
    return 2.0 * floor(instant / 2.0)


STICK_TABLES = Transition(step, lambda params, state: state[LATEST] + params[LIFE])


def _build(spec: Spec) -> Strategy:
    tables = [(limit["limit"], limit["period"], limit["expire"]) for limit in spec.limits]
    if len(tables) > _MOST_TABLES:
        raise PolicyError(f"HAProxy tracks a request in at most {_MOST_TABLES} tables; drop a limit", "limit")
    life = 2 * max(period for _, period, _ in tables)
    limit, period, _ = min(tables)
    return Strategy(
        spec,
        STICK_TABLES,
        tuple(map(float, (len(tables), life, *(value for table in tables for value in table)))),
        (-MAX_FLOAT, *(-2 * MAX_FLOAT, 0.0, 0.0) * len(tables)),
        limit=limit,
        window_ms=period,
        ttl_ms=life,
        reports_remaining=False,
        skips_empty_key=True,
        ignores_cost=True,
        counts_denied=True,
        notes=tuple(dict.fromkeys(_notes(spec))),
    )


def _notes(spec: Spec) -> Iterator[str]:
    yield "HAProxy counts denied requests too, so a key that stays over the rate gets nothing through."
    if any(limit["expire"] < _harmless_expiry(limit) for limit in spec.limits):
        yield "An expire of under two periods forgets an idle key while its requests would still count."
    yield "A stick table of `type ip` does not track IPv6 clients, and a full one forgets keys; neither is modelled."


def _harmless_expiry(limit: Values) -> int:
    return int(min(2 * limit["period"], _LONGEST))


def _configure(spec: Spec, reach: Reach = BY_CLIENT) -> str | None:
    if reach.key and not reach.ipv6_bits:
        return None
    key = (
        "src" if reach.ipv6_bits == 128 else f"src,ipmask(32,{reach.ipv6_bits})" if reach.key else "ipv6(::)"
    )
    scope = f" if {{ {'path_beg' if reach.is_prefix else 'path'} {reach.path} }}" if reach.path else ""
    tracks, denials, tables = [], [], []
    for number, limit in enumerate(spec.limits):
        name, period, expire = (
            f"limit{number + 1}",
            *(write_duration(limit[each]) for each in ("period", "expire")),
        )
        tracks.append(f"    http-request track-sc{number} {key} table {name}{scope}")
        denials.append(
            f"    http-request deny deny_status 429 if {{ sc_http_req_rate({number}) gt {limit['limit']} }}"
        )
        tables.append(
            f"backend {name}\n    stick-table type ipv6 size 1m expire {expire} store http_req_rate({period})"
        )
    return "\n".join(("# In the frontend:", *tracks, *denials, "# After it:", *tables))


_TIME = replace(PERIOD, read=period_of(1, _LONGEST))
HAPROXY = Model(
    "haproxy",
    {
        "limit": replace(AMOUNT, read=whole(0, _LONGEST)),
        "period": _TIME,
        "expire": replace(_TIME, default=_harmless_expiry, loosens=0),
    },
    _build,
    stacks=True,
    configure=_configure,
)
