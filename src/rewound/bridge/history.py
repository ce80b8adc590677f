"""Every use of a named limiter in a set of recordings, in the order of the decisions, and decided again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal, TypeAlias

import msgspec

from rewound.clock import ManualClock
from rewound.effects.adapters.limiter import PORT, Answer, Stamp
from rewound.effects.codec import decode
from rewound.effects.reasons import EffectReason
from rewound.effects.recording import Recording
from rewound.limiter import Decision, MemoryStore, Spec, build_strategy, parse_spec
from rewound.limiter.decision import MAX_FLOAT, valid_instant
from rewound.limiter.stores import Keys, peek
from rewound.refusal import ReplayRefusedError

Place: TypeAlias = tuple[str, int]  # a file, and a call's index in it
KeyState: TypeAlias = tuple[object, str]  # a `Use.state`, and a key in it


class BridgeReason(StrEnum):
    RECORDINGS_SAMPLED = "recordings-sampled"
    SEQUENCE_GAP = "sequence-gap"
    POLICY_FEEDBACK = "policy-feedback"


class _Request(msgspec.Struct):
    name: str
    cost: Annotated[float, msgspec.Meta(gt=0, le=MAX_FLOAT)]


@dataclass(frozen=True)
class Use:
    place: Place
    name: str
    operation: Literal["check", "peek", "reset"]
    cost: float
    spec: Spec
    stamp: Stamp
    decisions: list[Decision]

    @property
    def file(self) -> str:
        return self.place[0]

    @property
    def state(self) -> tuple[object, ...]:
        """Uses with the same value met the same limiter state."""
        return self.name, self.spec, self.stamp.state and (self.stamp.stream, self.stamp.state)

    @property
    def keys(self) -> set[KeyState]:
        return {(self.state, ref) for ref in self.stamp.refs}

    @property
    def order(self) -> tuple[float, ...]:
        if self.stamp.state or not self.stamp.at:
            return (self.stamp.sequence or 0,)
        # Processes that share a store tie within a millisecond; what was left tells who came first.
        left = self.decisions[0].remaining + self.decisions[0].allowed if self.decisions else -1
        return self.stamp.at[0], -left, self.stamp.sequence or 0


def read_uses(recordings: Iterable[tuple[str, Recording]]) -> list[Use]:
    uses, specs = [], dict[str, Spec]()
    for file, recording in recordings:
        for index, call in enumerate(recording.calls):
            if call.port != PORT or call.error is not None:
                continue
            try:
                request = msgspec.convert(decode(call.request), _Request)
                answer = msgspec.convert(decode(call.answer), Answer)
                operation = msgspec.convert(call.operation, Literal["check", "peek", "reset"])
                stamp = answer.stamp
                if stamp is None or len(list(map(valid_instant, stamp.at))) != len(stamp.refs):
                    raise ValueError("its instants are missing")
                if len(answer.decisions) != (0 if operation == "reset" else len(stamp.refs)):
                    raise ValueError("its decisions are missing")
                spec = specs.get(stamp.policy) or specs.setdefault(stamp.policy, parse_spec(stamp.policy))
            except (msgspec.ValidationError, ValueError) as error:
                message = f"{file}: call {index} is no limiter's decision ({error}); restore the file, or record again"
                raise ReplayRefusedError(EffectReason.RECORDING_MALFORMED, message) from None
            uses.append(
                Use((file, index), request.name, operation, request.cost, spec, stamp, answer.decisions)
            )
    return sorted(uses, key=lambda use: use.order)


def assert_unbroken(uses: Iterable[Use]) -> None:
    """A missing check would leave the limiter in another state than production's."""
    streams = defaultdict(list)
    for use in uses:
        if use.stamp.sampled:
            raise ReplayRefusedError(
                BridgeReason.RECORDINGS_SAMPLED,
                f"{use.file} was recorded with sampling, so checks of the limiter {use.name} are missing; "
                "record with sample=1.0",
            )
        streams[use.stamp.stream].append(use)
    for stream in streams.values():
        for expected, use in enumerate(sorted(stream, key=lambda use: use.stamp.sequence or 0)):
            if use.stamp.sequence != expected:
                problem = "is in no recording" if (use.stamp.sequence or 0) > expected else "is there twice"
                raise ReplayRefusedError(
                    BridgeReason.SEQUENCE_GAP,
                    f"use {min(expected, use.stamp.sequence or 0):,} of the limiter {use.name} {problem}, next to "
                    f"the one in {use.file}; replay the whole folder, once, and make every check inside a "
                    "recorded invocation and outside any @port",
                )


def decide(
    uses: Iterable[Use], policies: Mapping[str, Spec], unreached: Collection[Place] = ()
) -> Iterator[tuple[Use, list[Decision]]]:
    """From cold, under `policies` or else the recorded ones. A use that is `unreached` changes no state."""
    clock, store, states = ManualClock(), MemoryStore(forget=False), dict[object, Keys]()
    for use in uses:
        if use.state not in states:
            states[use.state] = store.open(
                build_strategy(policies.get(use.name, use.spec)), str(len(states)), clock
            )
        keys, decisions, reached = states[use.state], list[Decision](), use.place not in unreached
        for key, at in zip(use.stamp.refs, use.stamp.at, strict=True):
            clock.set(at)
            if use.operation == "peek":
                decisions.append(peek(keys, key))
            elif use.operation == "check":
                decisions += [keys.check(key, use.cost)] if reached else keys.try_out(key, [use.cost])
            elif reached:
                keys.reset(key)
        yield use, decisions


def unstable_keys(uses: Iterable[Use]) -> set[KeyState]:
    """The keys whose recorded decisions do not reproduce from cold."""
    return {
        (use.state, ref)
        for use, decisions in decide(uses, {})
        for ref, recorded, again in zip(use.stamp.refs, use.decisions, decisions, strict=False)
        if recorded != again
    }
