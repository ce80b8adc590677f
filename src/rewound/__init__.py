"""Know what a change would have done before you ship it."""

from rewound.clock import Clock, ManualClock, SystemClock
from rewound.refusal import Reason, ReplayRefusedError

__all__ = ["Clock", "ManualClock", "Reason", "ReplayRefusedError", "SystemClock"]
