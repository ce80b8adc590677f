"""Rate-limit policies, and the live limiter that enforces them."""

from rewound.limiter.decision import Decision
from rewound.limiter.fields import PolicyError
from rewound.limiter.grammar import Policy, build_strategy, parse_spec
from rewound.limiter.limiter import Limiter
from rewound.limiter.model import Spec, Strategy
from rewound.limiter.stores import StoreError
from rewound.limiter.stores.memory import MemoryStore
from rewound.limiter.stores.redis import RedisStore

__all__ = [
    "Decision",
    "Limiter",
    "MemoryStore",
    "Policy",
    "PolicyError",
    "RedisStore",
    "Spec",
    "StoreError",
    "Strategy",
    "build_strategy",
    "parse_spec",
]
