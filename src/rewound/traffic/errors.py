"""The refusals that reading can end in."""

from collections.abc import Iterable
from difflib import get_close_matches

from rewound.refusal import Reason, ReplayRefusedError


def misused(message: str) -> ReplayRefusedError:
    return ReplayRefusedError(Reason.USAGE, message)


def unreadable(message: str) -> ReplayRefusedError:
    return ReplayRefusedError(Reason.TRAFFIC_UNREADABLE, message)


def ambiguous(message: str) -> ReplayRefusedError:
    return ReplayRefusedError(Reason.TRAFFIC_AMBIGUOUS, message)


def clipped(text: str, most: int = 160) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def first_line(error: BaseException) -> str:
    return clipped(str(error).strip().split("\n")[0], 200)


def listed(names: Iterable[str], most: int = 40) -> str:
    shown = [clipped(name, 60) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def choices(wrong: str, names: Iterable[str]) -> str:
    names = list(names)
    nearest = get_close_matches(wrong, names, 1)
    return (f"Did you mean {nearest[0]}? " if nearest else "") + f"Choose from {listed(names)}"
