"""What a worker's child does with one recording: load it, replay it, compare."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rewound.effects.codec import Tree
from rewound.effects.guard import audit
from rewound.effects.reasons import EffectReason
from rewound.effects.recording import Recording
from rewound.effects.serve.app import body_for, entry_of
from rewound.effects.serve.compare import Comparison, compare
from rewound.effects.serve.responders import RecordedResponder
from rewound.effects.serve.result import ShadowRunResult, stopped
from rewound.effects.serve.rules import Rules
from rewound.effects.serve.run import perform, preflight
from rewound.refusal import ReplayRefusedError


class Examined(Struct, frozen=True, omit_defaults=True):
    """The result has no served calls, and its ending is redacted. The parent has yet to add the guard's findings."""

    result: ShadowRunResult
    comparison: Comparison | None = None
    calls: int = 0


def examine(
    path: str, substitutes: Mapping[int, Tree], app: Any, app_name: str, rules: Rules, ignore: tuple[str, ...]
) -> Examined:
    try:
        recording = Recording.load(path)
        invocation = recording.invocation
        result = preflight(recording, rules.guard) or perform(
            body_for(invocation, entry_of(app, app_name, invocation.kind)),
            RecordedResponder(recording, substitutes),
            rules,
        )
    except ReplayRefusedError as refused:
        return Examined(stopped(rules.guard, EffectReason(refused.reason), refused.message))
    result = result.with_attempts(list(audit.attempts))
    comparison = compare(recording, result, ignore) if result.replayable else None
    brief = ShadowRunResult(
        rules.guard,
        result.ran,
        result.refusals,
        result.attempts,
        unserved=tuple(replace(call, answer=None, error=None) for call in result.unserved),
        ending=None if comparison and comparison.matches else result.redacted_ending or result.ending,
    )
    return Examined(brief, comparison, len(result.calls))
