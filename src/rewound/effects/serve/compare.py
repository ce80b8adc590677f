"""Did the replay do what the recording did?"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Literal

import msgspec
from msgspec import UNSET, Struct

from rewound.effects.codec import Tree
from rewound.effects.codec.arguments import by_name
from rewound.effects.codec.diff import changes, clip, show
from rewound.effects.queries.syntax import PORTS
from rewound.effects.reasons import EffectReason
from rewound.effects.recording import Call, Digest, Outcome, Recording
from rewound.effects.secrets.masking import CONFIGURED
from rewound.effects.serve.order import reorderings
from rewound.effects.serve.result import ShadowRunResult
from rewound.refusal import ReplayRefusedError

MAX_DIFFERENCES = 100  # Of each kind.


class Difference(Struct, frozen=True, omit_defaults=True):
    """`path` is a place in the outcome or in a request, or a call's name. `site` is the app's line."""

    kind: Literal["outcome", "unserved", "reordered", "answer-missing", "answers-exhausted"]
    path: str
    message: str
    recorded: Tree = UNSET
    replayed: Tree = UNSET
    site: str = ""
    code: str = ""
    port: str = ""


class Comparison(Struct, frozen=True, omit_defaults=True):
    differences: tuple[Difference, ...] = ()
    ignored: int = 0  # Differences that `ignore` hid.
    uncompared: int = 0  # Secrets from configuration, which match any other such secret.
    unseen: dict[str, int] = {}  # Whatever else could not be compared, to how often.

    @property
    def matches(self) -> bool:
        return not self.differences


def compare(recording: Recording, result: ShadowRunResult, ignore: str | Iterable[str] = ()) -> Comparison:
    """Raises if `result` is not replayable. `ignore` has paths in the outcome, such as `items[*].id`."""
    ending = result.redacted_ending or result.ending
    if refusal := result.refusal:
        raise ReplayRefusedError(refusal.reason, f"the run was {result.status}: {refusal.message}")
    answered = len(result.served) + len(result.unserved) + result.excused
    if not result.replayable or ending is None or answered != len(recording.calls):
        raise ReplayRefusedError(
            EffectReason.NOT_REPLAYABLE,
            "the result is no replay of this recording; get one from ReplayRunner.replay",
        )
    found = [*_outcome_differences(recording.outcome, ending), *_argument_differences(recording, ending)]
    hidden = ignore_pattern([ignore] if isinstance(ignore, str) else ignore) if found else None
    kept = [difference for difference in found if not (hidden and hidden.match(difference.path))]
    differences = (
        *islice(map(_unserved, result.unserved), MAX_DIFFERENCES),
        *islice(map(_unchecked, result.unused_digests), MAX_DIFFERENCES),
        *islice(_reordered(recording, result), MAX_DIFFERENCES),
        *kept[:MAX_DIFFERENCES],
    )
    leaving = msgspec.json.encode(
        [recording.outcome, recording.digests, [call.request for call in recording.calls]]
    )
    unseen = result.unseen if recording.version > 1 else {"what version 1 did not record": 1}
    return Comparison(differences, len(found) - len(kept), leaving.count(CONFIGURED[:-1].encode()), unseen)


def ignore_pattern(paths: Iterable[str]) -> re.Pattern[str] | None:
    """A path hides everything below it too. `*` stands for one key or index, and `outcome.` may be left out."""
    patterns = []
    for path in paths:
        path = re.sub(
            r"\.(\d+|\*)(?=[.\[]|$)", r"[\1]", "." + re.sub(r"^(\$|outcome)(?=[.\[]|$)\.?", "", path)
        )
        pattern = re.escape(path.replace(".[", "[").rstrip(".")).replace(r"\*", r"[^.\[\]]*")
        patterns.append(re.sub(r"\\\[(.+?)\\\](?!\])", r"(?:\\[\1\\]|\\.\1)", pattern))
    return re.compile(rf"outcome(?:{'|'.join(patterns)})(?:[.\[]|$)") if patterns else None


def _outcome_differences(recorded: Outcome, replayed: Outcome) -> Iterator[Difference]:
    old, new = (side.returned if side.raised is None else side.raised for side in (recorded, replayed))
    if (recorded.raised is None) != (replayed.raised is None):
        verbs = ["returned" if side.raised is None else "raised" for side in (recorded, replayed)]
        message = f"outcome: {verbs[0]} {clip(show(old))}, now {verbs[1]} {clip(show(new))}"
        yield Difference("outcome", "outcome", message, old, new)
        return
    for change in changes(old, new, "outcome"):
        yield Difference("outcome", change.path, str(change), change.recorded, change.replayed)


def _argument_differences(recording: Recording, replayed: Outcome) -> Iterator[Difference]:
    given, sides = by_name(recording.invocation.input), (recording.outcome.arguments, replayed.arguments)
    for name in sides[0] | sides[1]:
        old, new = (side.get(name, given.get(name)) for side in sides)
        for change in changes(old, new, f"outcome.arguments.{name}"):
            yield Difference("outcome", change.path, str(change), change.recorded, change.replayed)


def _unserved(call: Call) -> Difference:
    return Difference(
        "unserved",
        call.name,
        f"{call.name} is no longer called",
        call.request,
        site=call.site,
        port=call.port,
    )


def is_dropped_read(difference: Difference) -> bool:
    """Given that every SQL call that is no longer made was a read."""
    return difference.kind == "unserved" and difference.port in PORTS


def _unchecked(digest: Digest) -> Difference:
    message = f"{digest.name} is no longer called with what production gave it"
    return Difference("unserved", digest.name, message, site=digest.site)


def _reordered(recording: Recording, result: ShadowRunResult) -> Iterator[Difference]:
    if all(first < second for first, second in pairwise(result.served)):
        return
    recorded = [recording.calls[index] for index in result.served]
    reported = set()
    for earlier, later in reorderings(recorded, recording.tasks, result.calls, result.tasks):
        if earlier not in reported:
            reported.add(earlier)
            moved, overtaken = result.calls[earlier], result.calls[later]
            message = f"{moved.name} now comes before {overtaken.name}"
            yield Difference("reordered", moved.name, message, overtaken.request, moved.request, moved.site)
