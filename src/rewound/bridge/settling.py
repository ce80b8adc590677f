"""Replays invocations with a candidate's answers, until those answers hold still."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import msgspec

from rewound.bridge.history import BridgeReason, KeyState, Place, Use, assert_unbroken, decide, unstable_keys
from rewound.effects.adapters.limiter import PORT, Answer
from rewound.effects.codec import Tree, encode
from rewound.effects.recording import Recording
from rewound.effects.replay.verdicts import BatchResult, Replayed
from rewound.limiter import Decision, Spec
from rewound.refusal import ReplayRefusedError

MAX_ROUNDS = 20

Decided: TypeAlias = tuple[Use, list[Decision]]
Substitutes: TypeAlias = dict[str, dict[int, Tree]]  # by file, then by the call's index


@dataclass(frozen=True)
class Settled:
    replayed: dict[str, Replayed]  # by file: the invocations that got another answer
    decided: list[Decided]  # the uses that are still made, on stable keys
    unstable: set[KeyState]


def settle(
    uses: list[Use], candidates: Mapping[str, Spec], matched: set[str], replay: Callable[..., BatchResult]
) -> Settled:
    """A request that is newly denied skips its later checks, which changes later answers: so go round until none do.

    Only the `matched` files, which reproduce as recorded, are replayed with other answers.
    """
    replayed: dict[str, Replayed] = {}
    given: Substitutes = {}
    unreached: set[Place] = set()
    names = set(candidates)
    for _ in range(MAX_ROUNDS):
        names |= {use.name for use in uses if use.place in unreached}
        moved = [use for use in uses if use.name in names]
        assert_unbroken(moved)
        unstable = unstable_keys(moved)
        decided = [(use, new) for use, new in decide(moved, candidates, unreached) if not use.keys & unstable]
        substitutes = _substitutes(each for each in decided if each[0].file in matched)
        replayed = {file: replayed[file] for file in replayed if file in substitutes}
        if stale := [file for file in substitutes if substitutes[file] != given.get(file)]:
            again = replay(stale, substitutes=substitutes, baseline=None)
            replayed |= {each.file: each for each in again.recordings}
        skipped = {place for each in replayed.values() for place in _skipped_uses(each)}
        if skipped == unreached:
            return Settled(
                replayed, [(use, new) for use, new in decided if use.place not in skipped], unstable
            )
        given, unreached = substitutes, skipped
    raise ReplayRefusedError(
        BridgeReason.POLICY_FEEDBACK,
        f"after {MAX_ROUNDS} rounds, new denials still change which later checks are made; replay a shorter stretch",
    )


def _substitutes(decided: Iterable[Decided]) -> Substitutes:
    substitutes: Substitutes = defaultdict(dict)
    for use, decisions in decided:
        if decisions != use.decisions:
            file, index = use.place
            substitutes[file][index] = encode(msgspec.to_builtins(Answer(decisions)))
    return substitutes


def _skipped_uses(replayed: Replayed) -> list[Place]:
    ticks = {call.began for call in replayed.unserved if call.port == PORT}
    if not ticks or replayed.outcome is None:
        return []
    return [
        (replayed.file, index)
        for index, call in enumerate(Recording.load(replayed.file).calls)
        if call.began in ticks
    ]
