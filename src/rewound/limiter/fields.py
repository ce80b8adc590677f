"""The values that a policy's fields take, and how people spell them."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from difflib import get_close_matches
from fractions import Fraction
from typing import Any, TypeAlias

from rewound.limiter.decision import MAX
from rewound.refusal import Reason, ReplayRefusedError

Values: TypeAlias = Mapping[str, Any]

_NUMBER = r"(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e[+-]?\d{1,2})?"
_UNITS = {
    "d": (86_400_000, "day"),
    "h": (3_600_000, "hr", "hour"),
    "m": (60_000, "min", "minute"),
    "s": (1000, "sec", "second"),
    "ms": (1, "msec", "milli", "millisecond"),
}
_UNIT_MS = {name: int(ms) for unit, (ms, *long) in _UNITS.items() for name in (unit, *long)}
_UNIT_MS |= {f"{name}s": ms for name, ms in _UNIT_MS.items() if len(str(name)) > 1}
_SMALLEST = Fraction(1, 10**9)


class PolicyError(ReplayRefusedError, ValueError):
    """A policy that cannot be read or built. `field` names the culprit, where there is one."""

    def __init__(self, message: str, field: str | None = None, reason: Reason = Reason.CANDIDATE_INVALID):
        super().__init__(reason, message)
        self.args = (message, field, reason)
        self.field = field


class Spelled(int):
    """A period whose spelling matters to the software that reads it, and so is stored as it was written."""

    spelling: str

    @classmethod
    def of(cls, ms: int, spelling: str) -> "Spelled":
        period = cls(ms)
        period.spelling = spelling
        return period


@dataclass(frozen=True)
class Field:
    read: Callable[[Any], Any]  # raises ValueError with what it expected
    default: Any = None  # a value, or a function of the other values; None makes the field required
    write: Callable[[Any], str] = str
    shared: bool = False  # one value for all of a stack's limits
    loosens: int = 0  # 1 if a larger value admits more, -1 if less, 0 if the field is no dial
    # Proven: loosening never denies more of a key's unit-cost requests, in a policy of one limit.
    monotone: bool = False


def fold(name: str) -> str:
    """Names match whatever their case or separator."""
    return re.sub(r"[-_ ]", "", name).lower()


def suggestion(name: str, known: Iterable[str]) -> str:
    spellings = {fold(each): each for each in known}
    nearest = get_close_matches(fold(name), spellings, n=1, cutoff=0.5)
    choices = f"choose from {', '.join(spellings.values())}" if spellings else "it takes none"
    return f"did you mean {spellings[nearest[0]]}? ({choices})" if nearest else choices


def exact(value: Any) -> Fraction:
    """A number as the decimal that was written: 0.29 is 29/100."""
    if isinstance(value, Fraction):
        return value
    if not isinstance(value, bool):
        with suppress(ValueError):  # an int with thousands of digits has no str
            text = str(value).strip().lower().replace("_", "")
            if re.fullmatch(f"[+-]?{_NUMBER}", text):
                return Fraction(text)
    raise ValueError("a number")


def plain(value: Fraction) -> float:
    return int(value) if value.denominator == 1 else float(value)


def positive(value: Any) -> float:
    number = exact(value)
    if not _SMALLEST <= number <= MAX:
        raise ValueError("a positive number, from 1e-9 to 2^53")
    return plain(number)


def whole(lowest: int, highest: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        number = exact(value)
        if number.denominator != 1 or not lowest <= number <= highest:
            raise ValueError(f"a whole number from {lowest:,} to {highest:,}")
        return int(number)

    return read


def one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        for choice in choices:
            if isinstance(value, str) and fold(value) == fold(choice):
                return choice
        raise ValueError(f"one of {', '.join(choices)}")

    return read


def flag(value: Any) -> bool:
    word = one_of("true", "yes", "on", "1", "false", "no", "off", "0")(str(value))
    return word in ("true", "yes", "on", "1")


def duration(value: Any) -> float:
    """Milliseconds, from a number of them or from text such as 1.5s, 10m or `minute`."""
    if isinstance(value, timedelta):
        value = value / timedelta(milliseconds=1)
    expected = ValueError("milliseconds, or a duration such as 500ms, 30s, 1m, 2h or 1d")
    if isinstance(value, str):
        parts = re.fullmatch(rf"({_NUMBER})? ?([a-z]*)", value.strip().lower())
        if not parts or not any(parts.groups()) or (parts[2] or "ms") not in _UNIT_MS:
            raise expected
        value = Fraction(parts[1] or 1) * _UNIT_MS[parts[2] or "ms"]
    if not Fraction(1, 1000) <= exact(value) <= MAX:
        raise expected
    return plain(exact(value))


def write_duration(ms: float) -> str:
    if not ms:
        return "0"
    return next((f"{ms // _UNIT_MS[u]}{u}" for u in _UNITS if ms % _UNIT_MS[u] == 0), f"{ms}ms")


def read_rate(text: str) -> dict[str, Any]:
    limit, _, period = text.partition("/")
    if re.fullmatch(_NUMBER, period):
        raise PolicyError(f"the rate {text!r} has no unit; write {text}s, {text}m or {text}ms", "rate")
    return {"limit": limit.lower().removesuffix("r"), "period": period}


DURATIONS = ("period", "ban")  # the dials that are lengths of time
LIMIT = Field(positive, loosens=1)
MONOTONE_LIMIT = Field(positive, loosens=1, monotone=True)
PERIOD = Field(duration, write=write_duration, loosens=-1)
MONOTONE_PERIOD = Field(duration, write=write_duration, loosens=-1, monotone=True)
