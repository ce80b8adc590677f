"""`rack-attack`: Rack::Attack's throttles, proven against 6.6.1."""

from dataclasses import replace

from rewound.limiter.dialects import counters
from rewound.limiter.fields import PERIOD
from rewound.limiter.model import BY_CLIENT, Model, Reach, Spec, Strategy

_NOTES = (
    "Rack::Attack's windows start on the clock, so a key can send twice the limit across an edge.",
    "Rack::Attack counts in Rails.cache: a memory or file store counts in each process or on each machine "
    "(--replicas replays several), and the null store limits nothing.",
    "Rack::Attack strips and lower-cases keys; this replay takes them as they were logged.",
)


def _build(spec: Spec) -> Strategy:
    return replace(counters.build(spec, counters.ON_THE_CLOCK, _NOTES), skips_empty_key=True)


def _configure(spec: Spec, reach: Reach = BY_CLIENT) -> str | None:
    if not (key := {(): '"all"', ("client",): "request.ip"}.get(reach.key)):
        return None
    test = f'.start_with?("{reach.path}")' if reach.is_prefix else f' == "{reach.path}"'
    block = f"{key} if request.path{test}" if reach.path else key
    return "\n".join(
        f'Rack::Attack.throttle("limit{number}", limit: {limit["limit"]}, period: {limit["period"] // 1000}) '
        f"{{ |request| {block} }}"
        for number, limit in enumerate(spec.limits, 1)
    )


RACK_ATTACK = Model(
    "rack-attack",
    {"limit": counters.AMOUNT, "period": replace(PERIOD, read=counters.period_of(1000))},
    _build,
    stacks=True,
    configure=_configure,
)
