"""`django-ratelimit`, proven against 4.1.0."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any
from zlib import crc32

from rewound.limiter.dialects import counters
from rewound.limiter.fields import PERIOD, PolicyError, duration, read_rate, write_duration
from rewound.limiter.model import BY_CLIENT, Model, Reach, Spec, Strategy

_NOTES = (
    "django-ratelimit shifts each key's windows by a checksum of its text, so the replay is exact only where "
    "the key is spelled as the app sees it: not for hashed keys, nor for a user's name in place of the id.",
    "django-ratelimit counts each IPv6 /64 as one client, which is the key network(client, 32, 64), "
    "and each view apart unless they share a group. It answers 403, not 429.",
)
_NETWORK = re.compile(r"([0-9a-f:.]+[:.][0-9a-f]*)/[0-9]{1,3}")


def _seed(key: str) -> int:
    """The library writes a network as its first address. A log writes an empty key as `-`."""
    if "/" in key and (network := _NETWORK.fullmatch(key)):
        key = network[1]
    return 0 if key == "-" else crc32(key.encode("utf-8", "surrogatepass"))


def _read_rate(text: str) -> dict[str, Any]:
    """Refuses a rate that the library reads otherwise than people do."""
    limit, _, period = text.partition("/")
    multiple, unit = re.findall(r"([0-9]{0,15})([smhd]?)", period)[0]
    theirs = f"{multiple}{unit or 's'}"
    with suppress(ValueError):
        if period == multiple or duration(period) == duration(theirs):
            return read_rate(f"{limit}/{theirs}")
    raise PolicyError(
        f"django-ratelimit reads {text[:60]!r} as {limit[:20]}/{theirs}; write that to replay it, "
        "or give the period that you mean in s, m, h or d",
        "rate",
    )


def _build(spec: Spec) -> Strategy:
    if len({(limit["limit"], limit["period"]) for limit in spec.limits}) < len(spec.limits):
        raise PolicyError("a limit is given twice, and both would share one counter; keep one", "limit")
    return replace(counters.build(spec, counters.BY_KEY, _NOTES), seed=_seed, reports_remaining=False)


def _configure(spec: Spec, reach: Reach = BY_CLIENT) -> str | None:
    if reach.key and not reach.ipv6_bits:
        return None
    key = '"ip"' if reach.key else 'lambda group, request: "all"'
    views = f"every view under {reach.path}" if reach.is_prefix else f"the view of {reach.path}"
    rates = (f"{limit['limit']}/{write_duration(limit['period'])}" for limit in spec.limits)
    return "\n".join(
        (
            *(("# In settings.py:", f"RATELIMIT_IPV6_MASK = {reach.ipv6_bits}") if reach.key else ()),
            f"# On {views if reach.path else 'every view'}:",
            *(f'@ratelimit(group="limit", key={key}, rate="{rate}")' for rate in rates),
        )
    )


DJANGO_RATELIMIT = Model(
    "django-ratelimit",
    {"limit": counters.AMOUNT, "period": replace(PERIOD, read=counters.period_of(1000))},
    _build,
    stacks=True,
    read_rate=_read_rate,
    configure=_configure,
)
