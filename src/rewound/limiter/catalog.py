"""Every strategy and dialect, by name."""

from rewound.limiter.dialects import (
    django_ratelimit,
    drf,
    express,
    haproxy,
    limits,
    nginx,
    rack_attack,
    throttlekit,
)
from rewound.limiter.fields import PolicyError, fold, suggestion
from rewound.limiter.model import Model
from rewound.limiter.strategies import bucket, counter, sliding_log, sliding_window, unlimited
from rewound.limiter.strategies.penalties import with_penalties
from rewound.refusal import Reason

_OWN = (
    bucket.GCRA,
    bucket.TOKEN_BUCKET,
    counter.FIXED_WINDOW,
    counter.QUOTA,
    sliding_window.SLIDING_WINDOW,
    sliding_log.SLIDING_WINDOW_LOG,
)
MODELS = {
    fold(model.name): model
    for model in (
        unlimited.NONE,
        *map(with_penalties, _OWN),
        nginx.NGINX,
        *limits.MODELS,
        drf.DRF,
        django_ratelimit.DJANGO_RATELIMIT,
        express.EXPRESS,
        haproxy.HAPROXY,
        rack_attack.RACK_ATTACK,
        *throttlekit.MODELS,
    )
}

_UNREBUILDABLE = {
    "leakybucket": "it shapes traffic by queueing; gcra admits the same requests, and nginx models the delays",
    **dict.fromkeys(("composite", "all", "any", "multi"), "replay each of its limits as a policy of its own"),
}


def find_model(name: str) -> Model:
    if model := MODELS.get(fold(name)):
        return model
    if advice := _UNREBUILDABLE.get(fold(name)):
        message = f"{name} cannot be rebuilt: {advice}"
    else:
        message = (
            f"unknown strategy {name[:60]!r}; {suggestion(name[:60], (m.name for m in MODELS.values()))}"
        )
    raise PolicyError(message, "strategy", Reason.UNREBUILDABLE_STRATEGY)


def is_rebuildable_strategy(name: str) -> bool:
    return isinstance(name, str) and fold(name) in MODELS
