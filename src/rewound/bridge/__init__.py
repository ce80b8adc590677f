"""A change of rate limit, replayed through the application: which responses and effects would have differed."""

from rewound.bridge.consequences import BridgeResult, replay_with_policies

__all__ = ["BridgeResult", "replay_with_policies"]
