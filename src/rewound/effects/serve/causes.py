"""Why a recording does not match, where the difference alone does not say: each cause with its remedy."""

import inspect
import logging
import os
import re
import traceback
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from msgspec import UNSET

from rewound.effects.codec import Tree
from rewound.effects.codec.diff import clip, show
from rewound.effects.gateway.call_sites import app_file
from rewound.effects.patching import Function, wrap
from rewound.effects.recording import SECRET_BYTES, SECRET_DRAW, Recording
from rewound.effects.secrets.blame import stand_in_involved
from rewound.effects.secrets.masking import Masker
from rewound.effects.serve.compare import Comparison
from rewound.effects.serve.result import ShadowRunResult

_SHORT_CHARACTERS = 400
_CODE = re.compile(r"\d{6,20}|(?=.{8,200}$)(?=.*\d)(?=.*[A-Za-z])[\w+/=-]+")
_WORDS = re.compile(r"[\w.-]+")
# The exceptions that the app has raised, logged or been handling in this run, as far as they were seen.
exceptions: list[BaseException] = []


def watch_logging() -> None:
    """Frameworks turn an exception into a response, and only their log still tells of it."""

    def noting(live: Function) -> Function:
        def handle(logger: logging.Logger, record: logging.LogRecord) -> Any:
            if isinstance(record.exc_info, tuple) and record.exc_info[1] and record.levelno >= logging.ERROR:
                exceptions.append(record.exc_info[1])
            return live(logger, record)

        return handle

    wrap(logging.Logger, "handle", noting)


def watched(body: Callable[[], Any]) -> Callable[[], Any]:
    """`body`, noting the exception that leaves it."""

    async def awaiting(work: Awaitable[Any]) -> Any:
        try:
            return await work
        except Exception as error:
            exceptions.append(error)
            raise

    def call() -> Any:
        exceptions.clear()
        try:
            result = body()
        except Exception as error:
            exceptions.append(error)
            raise
        return awaiting(result) if inspect.iscoroutine(result) else result

    return call


def describe_exception(error: BaseException, masker: Masker) -> str:
    """With the app's last line, or else the last of any library."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(app_file(frame.filename), frame) for frame in frames if app_file(frame.filename)]
    installed = [(frame.filename.partition(f"-packages{os.sep}")[2], frame) for frame in frames]
    installed = [(name, frame) for name, frame in installed if name and not name.startswith("rewound")]
    place = "".join(f" at {name}:{frame.lineno}" for name, frame in (places or installed)[-1:])
    try:
        text = str(error)
    except Exception:
        text = ""
    return clip(str(masker.mask(f"{type(error).__name__}{place}: {text}".encode(errors="replace").decode())))


def raised(recording: Recording) -> str | None:
    """The first of `exceptions`, unless production raised one of that class too."""
    recorded = show([recording.outcome.raised, [call.error for call in recording.calls]])
    new = (error for error in exceptions if f"{type(error).__name__}(" not in recorded)
    error = next(new, None)
    return None if error is None else describe_exception(error, Masker(recording.stand_ins))


def causes(
    recording: Recording, result: ShadowRunResult, comparison: Comparison | None, exception: str | None
) -> Iterator[str]:
    changes = [(each.recorded, each.replayed) for each in comparison.differences] if comparison else []
    refusal = result.refusals[0] if result.refusals else None
    if refusal:
        changes = [(change.recorded, change.replayed) for change in refusal.changes]
    unported = (call.request for call in recording.calls if call.port == "unported")
    for library in sorted(
        {str(each["library"]) for each in unported if type(each) is dict and "library" in each}
    ):
        yield f"Production used {library} here, which has no adapter. Put the code that calls it behind a @port."
    if changes and _is_reordering(changes):
        yield "Only the order of the same values differs. If it is a set's order, sort the set."
    elif stand_in := stand_in_involved(recording, exception, *_shown_sides(changes)):
        yield f"{stand_in} is a stand-in for a secret. If the app checks it in a way of its own, make that a @port."
    elif comparison and _may_derive_from_a_stand_in(recording, comparison):
        yield (
            "This invocation handles a secret, and a replay has its stand-in. What is worked out from that, such as a "
            "checksum or a picture, differs on unchanged code too; --baseline shows whether this does."
        )
    elif changes and _may_derive_from_a_draw(recording, changes):
        yield (
            "This invocation draws a secret, and a replay draws its stand-in. What is worked out from that, such as a "
            "checksum, differs on unchanged code too; --baseline shows whether this does. If so, make it a @port."
        )
    if refusal and refusal.call and not refusal.changes and result.unserved:
        call = result.unserved[0]
        place = f", at {call.site}" if call.site else ""
        yield f"The code took another path before this. Production's next call was {call.name}{place}."


def _shown_sides(changes: list[tuple[Tree, Tree]]) -> list[Tree]:
    """Both sides of the short changes. A whole page has a stand-in somewhere, whatever changed in it."""
    sides = (side for change in changes for side in change if side is not UNSET)
    return [side for side in sides if len(show(side)) <= _SHORT_CHARACTERS]


def _may_derive_from_a_stand_in(recording: Recording, comparison: Comparison) -> bool:
    """Only the outcome differs, and it or the request's body holds a stand-in."""
    if any(difference.kind != "outcome" for difference in comparison.differences):
        return False
    given = recording.invocation.input
    recorded = [each.recorded for each in comparison.differences if each.recorded is not UNSET]
    return bool(
        stand_in_involved(recording, given.get("body") if isinstance(given, dict) else None, *recorded)
    )


def _may_derive_from_a_draw(recording: Recording, changes: list[tuple[Tree, Tree]]) -> bool:
    """A secret was drawn, and one random-looking code has taken the place of another."""
    return any(reading.source in (SECRET_BYTES, SECRET_DRAW) for reading in recording.readings) and any(
        all(_CODE.fullmatch(str(side)) for side in change) for change in changes
    )


def _is_reordering(changes: list[tuple[Tree, Tree]]) -> bool:
    if any(side is UNSET for change in changes for side in change):
        return False
    recorded, replayed = (_WORDS.findall(show(list(side))) for side in zip(*changes, strict=True))
    return recorded != replayed and sorted(recorded) == sorted(replayed)
