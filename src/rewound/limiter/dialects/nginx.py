"""`nginx`: the `limit_req` module, proven against 1.22.1."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from math import floor, inf

from rewound.limiter.dialects.nginx_zone import LIMIT_REQ, MINUTE, REQUEST, cold, time_to_drain
from rewound.limiter.fields import (
    Field,
    PolicyError,
    Values,
    duration,
    exact,
    flag,
    positive,
    whole,
    write_duration,
)
from rewound.limiter.model import Bucket, Model, Params, Reach, Spec, Strategy

_UNITS = {1000: "s", 60_000: "m"}
_VARIABLES = {
    "client": "$binary_remote_addr",
    "user": "$remote_user",
    "host": "$host",
    "method": "$request_method",
    "url": "$request_uri",
    "user_agent": "$http_user_agent",
    "referer": "$http_referer",
}
_MOST = 10**9  # keeps every product that nginx forms exact in a double


def rate_text(limit: Values) -> str:
    return f"{limit['limit']}r/{_UNITS.get(limit['period']) or write_duration(limit['period'])}"


def _rate(limit: Values) -> int:
    """Thousandths of a request per second, rounded down as nginx does."""
    count, period = limit["limit"], limit["period"]
    if period in _UNITS and isinstance(count, int) and count <= _MOST:
        return int(count * 1_000_000 // period)
    per_minute = exact(count) * 60_000 / exact(period)
    nearest = sorted({min(max(each, 1), _MOST) for each in (floor(per_minute), -floor(-per_minute))})
    choices = " or ".join(f"rate={n // 60}r/s" if n % 60 == 0 else f"rate={n}r/m" for n in nearest)
    raise PolicyError(
        f"nginx takes a whole number of requests per second or per minute, up to {_MOST:,}, "
        f"not {rate_text(limit)}; write {choices}",
        "rate",
    )


def _undelayed(limit: Values) -> float:
    if limit["nodelay"] and limit["delay"]:
        raise PolicyError("delay has no effect with nodelay; set nodelay=false or delay=0", "delay")
    return inf if limit["nodelay"] else limit["delay"] * REQUEST


def _sweep_matters(limit: Values) -> bool:
    """The sweep takes only keys that were idle for a minute, so it forgives nothing where that drains any."""
    return bool((limit["burst"] + 1) * REQUEST > _rate(limit) * MINUTE / 1000)


def _params(spec: Spec) -> Params:
    each = ((_rate(limit), limit["burst"] * REQUEST, _undelayed(limit)) for limit in spec.limits)
    head = (len(spec.limits), any(map(_sweep_matters, spec.limits)))
    return tuple(float(value) for values in (head, *each) for value in values)


def _build(spec: Spec) -> Strategy:
    limits = spec.limits
    sweeps = any(map(_sweep_matters, limits))
    return Strategy(
        spec,
        LIMIT_REQ,
        _params(spec),
        cold(len(limits), sweeps),
        limit=min(limit["burst"] for limit in limits) + 1,
        window_ms=spec.period,
        ttl_ms=max(time_to_drain((limit["burst"] + 1) * REQUEST, _rate(limit)) for limit in limits),
        reports_remaining=False,
        delays=not all(limit["nodelay"] for limit in limits),
        keys_interact=sweeps,
        skips_empty_key=True,
        ignores_cost=True,
        bucket=Bucket("burst", 0, Fraction(_rate(limits[0]), 1_000_000)) if len(limits) == 1 else None,
        notes=tuple(dict.fromkeys(_notes(spec))),
    )


def sweeping(strategy: Strategy) -> Strategy:
    """The policy with the idle sweep modelled, as it must be in a zone where the sweep matters to another."""
    count, _, *limits = strategy.params
    return replace(strategy, params=(count, 1.0, *limits), cold=cold(int(count), True), keys_interact=True)


def _notes(spec: Spec) -> Iterator[str]:
    for limit in spec.limits:
        rate, text = _rate(limit), rate_text(limit)
        gap = time_to_drain(REQUEST, rate)
        if rate * limit["period"] < limit["limit"] * 999_000:  # by more than one in 1,000
            yield f"nginx rounds {text} down to one request per {gap / 1000:g} s."
        if not limit["burst"]:
            yield (
                f"With no burst, {text} rejects parallel requests: any that comes less than "
                f"{gap:,} ms after the key's last admitted one."
            )
    yield "nginx's zone size is not modelled: a full zone (about 8,000 keys per megabyte) forgets keys."


def options_text(limit: Values) -> list[str]:
    words = [f"{name}={limit[name]}" for name in ("burst", "delay") if limit.get(name)]
    return [*words, "nodelay"] if limit.get("nodelay") else words


def _write(limit: Values) -> str:
    no_burst = ["burst=0"] if limit.get("burst") == 0 else []
    return " ".join((f"rate={rate_text(limit)}", *no_burst, *options_text(limit)))


def _configure(spec: Spec, reach: Reach | None = None) -> str | None:
    parts = reach.key if reach else ("client",)
    variables = [
        f"${part}" if re.fullmatch(r"http_\w+", part, re.ASCII) else _VARIABLES.get(part) for part in parts
    ]
    if None in variables:
        return None
    key = ",".join(map(str, variables)) or "all"
    zones = {f"limit{number}": limit for number, limit in enumerate(spec.limits, 1)}
    uses = [" ".join((f"limit_req zone={name}", *options_text(limit))) + ";" for name, limit in zones.items()]
    uses += ["limit_req_status 429;"] if reach else []
    if reach and reach.path:
        opening = f"location {'^~' if reach.is_prefix else '='} {reach.path} {{"
        uses = [opening, *(f"    {line}" for line in uses), "    # and what serves these requests", "}"]
    return "\n".join(
        (
            "# In the http block:",
            *(
                f"limit_req_zone {key} zone={name}:10m rate={rate_text(limit)};"
                for name, limit in zones.items()
            ),
            "# In the server block:" if reach else "# In the server or location block:",
            *uses,
        )
    )


# Nothing is monotone for certain: each admission rounds away part of what has drained, and keys can interact.
NGINX = Model(
    "nginx",
    {
        "limit": Field(positive, loosens=1),
        "period": Field(duration, write=write_duration),
        "burst": Field(whole(0, _MOST), 0, loosens=1),
        "delay": Field(whole(0, _MOST), 0),
        "nodelay": Field(flag, False),
    },
    _build,
    stacks=True,
    write=_write,
    configure=_configure,
    meaning=_params,
)
