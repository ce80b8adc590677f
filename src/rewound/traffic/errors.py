"""The refusals that reading can end in."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from enum import StrEnum

from rewound.refusal import Reason, ReplayRefusedError


class QuotingError(ReplayRefusedError):
    """A refusal that knows which parts of its message come from the traffic, and so may hold a key."""

    def __init__(self, reason: StrEnum, message: str, quotes: Sequence[str] = ()) -> None:
        super().__init__(reason, message)
        self.quotes = quotes

    def without_quotes(self) -> ReplayRefusedError:
        message = self.message
        for quote in sorted(filter(None, self.quotes), key=len, reverse=True):
            message = message.replace(quote, "(hidden)")
        return ReplayRefusedError(self.reason, message)


def misused(message: str, *quotes: str) -> ReplayRefusedError:
    return QuotingError(Reason.USAGE, message, quotes)


def unreadable(message: str, *quotes: str) -> ReplayRefusedError:
    return QuotingError(Reason.TRAFFIC_UNREADABLE, message, quotes)


def ambiguous(message: str) -> ReplayRefusedError:
    return ReplayRefusedError(Reason.TRAFFIC_AMBIGUOUS, message)


def quoted(text: str, most: int = 160) -> str:
    return repr(clipped(text, most))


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
