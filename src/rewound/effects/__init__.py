"""Record real invocations, and replay them against changed code with every effect stubbed."""

from rewound.effects.gateway.ports import opaque, port
from rewound.effects.reasons import EffectReason
from rewound.effects.record.entry_points import recorded
from rewound.effects.record.recorder import Recorder
from rewound.effects.recording import RECORDING_FORMAT_VERSION, Recording
from rewound.effects.replay.harness import ReplayRunner, ShadowHarness
from rewound.effects.serve.compare import Comparison, compare
from rewound.effects.serve.responders import RecordedResponder
from rewound.effects.serve.result import ShadowRunResult, ShadowStatus

__all__ = [
    "RECORDING_FORMAT_VERSION",
    "Comparison",
    "EffectReason",
    "RecordedResponder",
    "Recorder",
    "Recording",
    "ReplayRunner",
    "ShadowHarness",
    "ShadowRunResult",
    "ShadowStatus",
    "compare",
    "opaque",
    "port",
    "recorded",
]
