"""The one way to say no: a stable reason, the facts and the next step."""

from enum import StrEnum


class Reason(StrEnum):
    # Traces, in the order in which they are checked.
    TRACE_FORMAT_VERSION = "trace-format-version"
    TRACE_MALFORMED = "trace-malformed"
    TRACE_TRUNCATED = "trace-truncated"
    TRACE_EMPTY = "trace-empty"
    NON_MANUAL_CLOCK = "non-manual-clock"
    UNREPLAYABLE_AXIS = "unreplayable-axis"
    UNREPLAYABLE_POLICY = "unreplayable-policy"
    UNREBUILDABLE_STRATEGY = "unrebuildable-strategy"
    STRATEGY_MISMATCH = "strategy-mismatch"
    LUA_SHA1_MISMATCH = "lua-sha1-mismatch"
    IDENTITY_DIVERGENCE = "identity-divergence"
    CANDIDATE_INVALID = "candidate-invalid"
    KEYREF_COLLISION = "keyref-collision"

    # Logs, tables and the command line.
    TRAFFIC_UNREADABLE = "traffic-unreadable"
    TRAFFIC_AMBIGUOUS = "traffic-ambiguous"
    TOO_MANY_BAD_LINES = "too-many-bad-lines"
    IO_ERROR = "io-error"
    USAGE = "usage"


class ReplayRefusedError(Exception):
    """No faithful answer can be given. `reason` equals its text, such as "trace-truncated"."""

    def __init__(self, reason: StrEnum, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"
