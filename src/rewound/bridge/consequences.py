"""Replays each invocation with the answers that a candidate policy would have given it."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from rewound.bridge.history import BridgeReason, Place, Use, assert_unbroken, decide, read_uses, unstable_keys
from rewound.effects.adapters.limiter import PORT, Answer
from rewound.effects.codec import Tree, encode
from rewound.effects.recording import Call, Outcome, Recording
from rewound.effects.replay import find_recordings, replay_recordings
from rewound.effects.verdicts import Replayed, ReplayResult, Verdict
from rewound.limiter import Decision, Policy, PolicyError, Spec, parse_spec
from rewound.limiter.fields import suggestion
from rewound.refusal import Reason, ReplayRefusedError

MAX_ROUNDS = 20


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
    replay: ReplayResult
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

    def replay(files: list[str], **changes: Any) -> ReplayResult:
        return replay_recordings(files, app, **(options | changes))

    plain = replay(files)
    verdicts = {replayed.file: replayed for replayed in plain.recordings}
    changed, decided, unreached, unstable = _settle(uses, candidates, verdicts, replay)
    for file in {use.place[0] for use in uses if use.keys & unstable}:
        changed.pop(file, None)
        if verdicts[file].verdict is Verdict.MATCHED:
            message = "its key's decisions do not reproduce from cold: recording began on a warm limiter"
            reason = Reason.IDENTITY_DIVERGENCE.value
            verdicts[file] = replace(verdicts[file], verdict=Verdict.UNSTABLE, reason=reason, message=message)
    result = replace(plain, recordings=tuple((verdicts | changed).values()))
    stable = [(use, new) for use, new in decided if use.place not in unreached and not use.keys & unstable]
    summaries = tuple(_summary(name, spec, uses, stable, unstable) for name, spec in candidates.items())
    diverged = [replayed for replayed in changed.values() if replayed.verdict is Verdict.DIVERGED]
    vanished = [call for each in diverged if each.outcome for call in each.unserved if call.port != PORT]
    effects = Counter(_effect(call) for call in vanished if not call.reads)
    responses = Counter(map(_response, diverged)).most_common()
    return BridgeResult(
        result,
        summaries,
        tuple(
            ResponseChange(entry, before, after, count, call)
            for (entry, before, after, call), count in responses
        ),
        dict(effects.most_common()),
        len(vanished) - effects.total(),
    )


def _readable(files: Iterable[str]) -> Iterator[tuple[str, Recording]]:
    for file in files:
        with suppress(ReplayRefusedError, OSError):  # It gets its own verdict, and may show as a gap too.
            recording = Recording.load(file)
            if recording.invocation.kind != "startup":
                yield file, recording


def _settle(
    uses: list[Use],
    candidates: Mapping[str, Spec],
    verdicts: Mapping[str, Replayed],
    replay: Callable[..., ReplayResult],
) -> tuple[dict[str, Replayed], list[tuple[Use, list[Decision]]], set[Place], set[tuple[object, ...]]]:
    """A request that is newly denied skips its later checks, which changes later answers: so go round until none do."""
    changed: dict[str, Replayed] = {}
    given: dict[str, dict[int, Tree]] = {}
    unreached: set[Place] = set()
    names = set(candidates)
    for _ in range(MAX_ROUNDS):
        names |= {use.name for use in uses if use.place in unreached}
        moved = [use for use in uses if use.name in names]
        assert_unbroken(moved)
        unstable, decided = unstable_keys(moved), list(decide(moved, candidates, unreached))
        substitutes: dict[str, dict[int, Tree]] = defaultdict(dict)
        for use, decisions in decided:
            file, index = use.place
            if (
                decisions != use.decisions
                and verdicts[file].verdict is Verdict.MATCHED
                and not use.keys & unstable
            ):
                substitutes[file][index] = encode(msgspec.to_builtins(Answer(decisions)))
        stale = [file for file in substitutes if substitutes[file] != given.get(file)]
        given, changed = substitutes, {file: changed[file] for file in changed if file in substitutes}
        if stale:
            changed |= {
                replayed.file: replayed
                for replayed in replay(stale, substitutes=substitutes, baseline=None).recordings
            }
        skipped = {place for replayed in changed.values() for place in _skipped_uses(replayed)}
        if skipped == unreached:
            return changed, decided, unreached, unstable
        unreached = skipped
    raise ReplayRefusedError(
        BridgeReason.POLICY_FEEDBACK,
        f"after {MAX_ROUNDS} rounds, new denials still change which later checks are made; replay a shorter stretch",
    )


def _skipped_uses(replayed: Replayed) -> list[Place]:
    ticks = {call.began for call in replayed.unserved if call.port == PORT}
    if not ticks or replayed.outcome is None:
        return []
    return [
        (replayed.file, index)
        for index, call in enumerate(Recording.load(replayed.file).calls)
        if call.began in ticks
    ]


def _summary(
    name: str,
    spec: Spec,
    uses: list[Use],
    decided: list[tuple[Use, list[Decision]]],
    unstable: set[tuple[object, ...]],
) -> PolicyChange:
    own = [use for use in uses if use.name == name]
    pairs = [
        (old.allowed, new.allowed)
        for use, decisions in decided
        if use.name == name and use.operation == "check"
        for old, new in zip(use.decisions, decisions, strict=True)
    ]
    recorded = tuple(dict.fromkeys(str(use.spec) for use in own))
    warm = len({key for use in own for key in use.keys} & unstable)
    return PolicyChange(
        name, recorded, str(spec), len(pairs), pairs.count((True, False)), pairs.count((False, True)), warm
    )


def _response(replayed: Replayed) -> tuple[str, str, str | None, str | None]:
    recording = Recording.load(replayed.file)
    ending = partial(_ending, is_request=recording.invocation.kind != "function")
    entry = _without_ids(replayed.entry)
    if replayed.outcome is None:
        call = replayed.differences[0].path.partition(".request")[0] if replayed.differences else None
        return entry, ending(recording.outcome), None, call
    return entry, ending(recording.outcome), ending(replayed.outcome), None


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
