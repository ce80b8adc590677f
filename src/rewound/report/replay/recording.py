"""One recording, for `rewound show`."""

from collections.abc import Iterator
from typing import Any

import msgspec

from rewound.effects.codec.diff import clip, show
from rewound.effects.recording import ROOT_TASK, Recording
from rewound.report.escape import printable


def recording_document(recording: Recording) -> dict[str, Any]:
    return msgspec.json.decode(recording.to_json(), type=dict[str, Any])


def recording_text(recording: Recording) -> str:
    return "\n".join(map(printable, _lines(recording)))


def _lines(recording: Recording) -> Iterator[str]:
    invocation, outcome = recording.invocation, recording.outcome
    yield f"{invocation.entry} ({invocation.kind}), recorded {invocation.at}"
    if invocation.kind != "startup":
        yield f"  input    {clip(show(invocation.input))}"
    for number, call in enumerate(recording.calls, 1):
        task = "" if call.task == ROOT_TASK else f" in task {call.task}"
        yield f"  {number:>3}. {call.name}{task}" + (f", at {call.site}" if call.site else "")
        yield f"       > {clip(show(call.request))}"
        if call.manner:
            yield f"       with {clip(show(call.manner))}"
        yield (
            f"       < {clip(show(call.answer))}"
            if call.error is None
            else f"       ! {clip(show(call.error))}"
        )
    if outcome.raised is not None:
        yield f"  raised   {clip(show(outcome.raised))}"
    elif invocation.kind != "startup":
        yield f"  returned {clip(show(outcome.returned))}"
    if outcome.arguments:
        yield f"  changed  {clip(show(outcome.arguments))}"
    yield from (f"Not replayable: it reaches the opaque extension {name}." for name in recording.opaque)
    yield from (f"Not replayable: {why}." for why in recording.incomplete)
    yield (
        f"Recording: {len(recording.calls):,} calls, {len(recording.readings):,} readings of time or randomness, "
        f"{len(recording.stand_ins):,} stand-ins for secrets."
    )
