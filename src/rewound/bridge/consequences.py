"""Replays each invocation with the answers that a candidate policy would have given it."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from rewound.bridge.history import Use, assert_unbroken, read_uses
from rewound.bridge.settling import Settled, settle
from rewound.effects.adapters.limiter import PORT
from rewound.effects.recording import Call, Outcome, Recording
from rewound.effects.replay.batch import find_recordings, replay_recordings
from rewound.effects.replay.verdicts import BatchResult, Replayed, Verdict
from rewound.limiter import Policy, PolicyError, Spec, parse_spec
from rewound.limiter.fields import suggestion
from rewound.refusal import Reason, ReplayRefusedError


@dataclass(frozen=True)
class PolicyChange:
    name: str
    recorded: tuple[str, ...]
    candidate: str
    checks: int
    newly_denied: int
    newly_allowed: int
    unstable_keys: int


@dataclass(frozen=True)
class ResponseChange:
    """`before` and `after` are statuses for a request, and how it ended for a function."""

    entry: str
    before: str
    after: str | None  # None if it went on to a call that was never recorded
    count: int
    unrecorded_call: str | None = None


@dataclass(frozen=True)
class BridgeResult:
    replay: BatchResult
    policies: tuple[PolicyChange, ...]
    responses: tuple[ResponseChange, ...]
    effects_not_made: Mapping[str, int]
    reads_not_made: int


def replay_with_policies(
    sources: Iterable[str | os.PathLike[str]], app: str, policies: Mapping[str, Policy], **options: Any
) -> BridgeResult:
    """`policies` gives a candidate for each named limiter. `options` are those of `replay_recordings`."""
    if options.get("accept"):
        raise ReplayRefusedError(
            Reason.USAGE, "--accept would record what never happened; leave it out with --policy"
        )
    candidates = {name: parse_spec(policy) for name, policy in policies.items()}
    files = find_recordings(sources)
    uses = read_uses(_readable(files))
    for name in sorted(candidates.keys() - {use.name for use in uses}):
        known = sorted({use.name for use in uses})
        advice = (
            suggestion(name, known) if known else 'give the app\'s Limiter a name="...", and record again'
        )
        raise PolicyError(f"no recording holds a decision of a limiter named {name!r}; {advice}")
    assert_unbroken(use for use in uses if use.name in candidates)

    def replay(files: list[str], **changes: Any) -> BatchResult:
        return replay_recordings(files, app, **(options | changes))

    plain = replay(files)
    verdicts = {replayed.file: replayed for replayed in plain.recordings}
    matched = {file for file, replayed in verdicts.items() if replayed.verdict is Verdict.MATCHED}
    settled = settle(uses, candidates, matched, replay)
    warm = {use.file for use in uses if use.keys & settled.unstable}
    changed = {file: replayed for file, replayed in settled.replayed.items() if file not in warm}
    verdicts |= changed | {file: _as_unstable(verdicts[file]) for file in warm & matched}
    diverged = [replayed for replayed in changed.values() if replayed.verdict is Verdict.DIVERGED]
    vanished = [call for each in diverged if each.outcome for call in each.unserved if call.port != PORT]
    effects = Counter(_effect(call) for call in vanished if not call.reads)
    responses = Counter(map(_response, diverged))
    return BridgeResult(
        replay=replace(plain, recordings=tuple(verdicts.values())),
        policies=tuple(_summary(name, spec, uses, settled) for name, spec in candidates.items()),
        responses=tuple(
            dataclasses.replace(change, count=count) for change, count in responses.most_common()
        ),
        effects_not_made=dict(effects.most_common()),
        reads_not_made=len(vanished) - effects.total(),
    )


def _as_unstable(replayed: Replayed) -> Replayed:
    message = "its key's decisions do not reproduce from cold: recording began on a warm limiter"
    return replace(
        replayed, verdict=Verdict.UNSTABLE, reason=Reason.IDENTITY_DIVERGENCE.value, message=message
    )


def _readable(files: Iterable[str]) -> Iterator[tuple[str, Recording]]:
    for file in files:
        with suppress(ReplayRefusedError, OSError):  # It gets its own verdict, and may show as a gap too.
            recording = Recording.load(file)
            if recording.invocation.kind != "startup":
                yield file, recording


def _summary(name: str, spec: Spec, uses: list[Use], settled: Settled) -> PolicyChange:
    own = [use for use in uses if use.name == name]
    verdicts = Counter(
        (old.allowed, new.allowed)
        for use, decisions in settled.decided
        if use.name == name and use.operation == "check"
        for old, new in zip(use.decisions, decisions, strict=True)
    )
    return PolicyChange(
        name=name,
        recorded=tuple(dict.fromkeys(str(use.spec) for use in own)),
        candidate=str(spec),
        checks=verdicts.total(),
        newly_denied=verdicts[True, False],
        newly_allowed=verdicts[False, True],
        unstable_keys=len({key for use in own for key in use.keys} & settled.unstable),
    )


def _response(replayed: Replayed) -> ResponseChange:
    recording = Recording.load(replayed.file)
    is_request = recording.invocation.kind in ("asgi", "wsgi")
    entry, before = _without_ids(replayed.entry), _ending(recording.outcome, is_request)
    if replayed.outcome is None:
        call = replayed.differences[0].path.partition(".request")[0] if replayed.differences else None
        return ResponseChange(entry, before, after=None, count=1, unrecorded_call=call)
    return ResponseChange(entry, before, after=_ending(replayed.outcome, is_request), count=1)


def _ending(outcome: Outcome, is_request: bool) -> str:
    if outcome.raised is not None:
        error = outcome.raised.get("$error", "") if isinstance(outcome.raised, dict) else ""
        return f"raises {str(error).rpartition(':')[2]}"
    status = outcome.returned.get("status") if isinstance(outcome.returned, dict) else None
    return str(status) if status is not None and (is_request or len(str(status)) < 30) else "returns"


def _effect(call: Call) -> str:
    """A name that tells a charge from a refund: with the URL or the start of the statement, where there is one."""
    request = call.request if isinstance(call.request, dict) else {}
    detail = next((value for name in ("url", "sql") if isinstance(value := request.get(name), str)), "")
    return " ".join([call.name, *_without_ids(re.split(r"[?(]", detail)[0]).split()[:3]])


def _without_ids(path: str) -> str:
    return re.sub(r"(?<=/)(\d+|[\w-]*\d[\w-]{7,}|[\w-]{7,}\d)(?=/|$)", "{id}", path) if "/" in path else path
