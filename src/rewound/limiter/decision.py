"""What a check takes and what it gives."""

import msgspec

# Doubles hold every whole number up to here. Costs and instants past it are invalid; times are capped at it.
MAX = 2**53
MAX_FLOAT = float(MAX)


class Decision(msgspec.Struct, frozen=True, gc=False):
    allowed: bool
    limit: float
    remaining: int
    reset_at: int
    retry_after_ms: int
    delay_ms: int = 0


def valid_cost(cost: float) -> float:
    if not 0 < cost <= MAX:
        raise ValueError(f"a cost must be above 0 and at most 2^53, not {cost!r}")
    return float(cost)


def valid_instant(now: float) -> float:
    if not -MAX <= now <= MAX:
        raise ValueError(f"the clock reads {now!r}; an instant is epoch milliseconds, at most 2^53")
    return float(now)


def valid_key(key: str) -> str:
    if not isinstance(key, str):
        raise TypeError(f"a key must be text, not {type(key).__name__}; pass str(key)")
    return key
