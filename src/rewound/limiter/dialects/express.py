"""`express-rate-limit` with its memory store, proven against 8.7.6."""

from dataclasses import replace

from rewound.limiter.dialects import counters
from rewound.limiter.fields import PERIOD
from rewound.limiter.model import BY_CLIENT, Model, Reach, Spec

_LONGEST_TIMER = 2**31 - 1  # past this the store's cleaner runs every millisecond, and forgets every key
_SUBNETS = range(32, 65)  # the library warns of any other
_NOTES = (
    "express-rate-limit counts in each process, unless it is given a store; --replicas replays several.",
    "By default express-rate-limit counts each IPv6 /56 as one client, which is the key network(client, 32, 56). "
    "Behind a proxy, all clients share one count until `trust proxy` is set.",
)


def _configure(spec: Spec, reach: Reach = BY_CLIENT) -> str | None:
    if not reach.key:
        key = 'keyGenerator: () => "all"'
    elif reach.ipv6_bits == 128 or reach.ipv6_bits in _SUBNETS:
        key = f"ipv6Subnet: {'false' if reach.ipv6_bits == 128 else reach.ipv6_bits}"
    else:
        return None
    # Mounting on the path would match whole segments only, and ignore case.
    others = (
        f'!request.path.startsWith("{reach.path}")' if reach.is_prefix else f'request.path !== "{reach.path}"'
    )
    skip = f", skip: (request) => {others}" if reach.path else ""
    return "\n".join(
        f"app.use(rateLimit({{ windowMs: {limit['period']}, limit: {limit['limit']}, {key}{skip} }}));"
        for limit in spec.limits
    )


EXPRESS = Model(
    "express-rate-limit",
    {
        "limit": replace(counters.AMOUNT, default=5),
        "period": replace(PERIOD, read=counters.period_of(1, _LONGEST_TIMER), default=60_000),
    },
    lambda spec: counters.build(spec, counters.AT_FIRST_HIT, _NOTES),
    stacks=True,
    configure=_configure,
)
