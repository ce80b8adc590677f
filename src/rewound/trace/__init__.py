"""Decision traces: record what a limiter decided, store it, and check that it can be replayed."""

from rewound.limiter.catalog import is_rebuildable_strategy
from rewound.trace.codec import parse_trace, serialize_trace
from rewound.trace.guards import assert_replayable, assert_replayable_trace, assert_well_formed_trace
from rewound.trace.model import TRACE_FORMAT_VERSION, Fingerprint, Step, Trace
from rewound.trace.recorder import TraceRecorder, record_limiter

__all__ = [
    "TRACE_FORMAT_VERSION",
    "Fingerprint",
    "Step",
    "Trace",
    "TraceRecorder",
    "assert_replayable",
    "assert_replayable_trace",
    "assert_well_formed_trace",
    "is_rebuildable_strategy",
    "parse_trace",
    "record_limiter",
    "serialize_trace",
]
