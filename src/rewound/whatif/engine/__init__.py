"""Runs a strategy over arrivals: group them by key once, then run each key's arrivals in a row."""

from rewound.whatif.engine.distribution import Distribution
from rewound.whatif.engine.groups import Groups, group
from rewound.whatif.engine.runner import Decisions, run

__all__ = ["Decisions", "Distribution", "Groups", "group", "run"]
