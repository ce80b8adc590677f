"""A change of rate limit, replayed through the application: which responses and effects would have differed."""

import rewound.limiter  # noqa: F401  (before its adapter, which this import installs in a recording process)
from rewound.bridge.consequences import BridgeResult, replay_with_policies

__all__ = ["BridgeResult", "replay_with_policies"]
