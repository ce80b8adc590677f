"""Record real invocations, and replay them against changed code with every effect stubbed."""

from rewound.effects.comparison import Comparison, compare
from rewound.effects.harness import ReplayRunner, ShadowHarness
from rewound.effects.invocations import recorded
from rewound.effects.ports import opaque, port
from rewound.effects.reasons import EffectReason
from rewound.effects.recorder import Recorder
from rewound.effects.recording import RECORDING_FORMAT_VERSION, Recording
from rewound.effects.responders import RecordedResponder
from rewound.effects.result import ShadowRunResult, ShadowStatus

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
