"""Expands lists and ranges of values, as `--sweep` takes them, into candidates."""

import re
from collections.abc import Sequence
from itertools import product
from math import prod

from rewound.limiter import Policy
from rewound.limiter.fields import duration, exact, plain, write_duration
from rewound.traffic.errors import misused
from rewound.whatif.policies.candidates import Candidate, Edit, SetField

MAX_CANDIDATES = 10_000


def swept(
    policies: Sequence[tuple[str, Policy]], edits: Sequence[Edit], sweeps: Sequence[tuple[str, str]]
) -> list[Candidate]:
    """Each named policy, or else the baseline, with `edits` and each combination of the (field, values) sweeps."""
    if not (policies or edits or sweeps):
        raise misused("there is no candidate; give --to, --sweep, --set or --scale")
    axes = [[SetField(field, value) for value in _values(text)] for field, text in sweeps]
    _check_count(max(1, len(policies)) * prod(map(len, axes)))
    starts = [([name], [policy]) for name, policy in policies] or [([], [])]
    return [
        Candidate(" ".join([*names, *map(str, (*edits, *combination))]), *start, *edits, *combination)
        for names, start in starts
        for combination in product(*axes)
    ]


def _values(text: str) -> list[str]:
    parts = [part.strip() for part in text.split(",")]
    if not all(parts):
        raise misused(f"the sweep {text!r} has an empty value; write it as 1,2,5 or 10..100:10")
    return [value for part in parts for value in (_range(part) if ".." in part else [part])]


def _range(text: str) -> list[str]:
    """Both ends are included. Lengths of time are stepped through too, as in 10s..1m:10s."""
    match = re.fullmatch(r"([^:]+?)\.\.([^:]+)(?::(.+))?", text)
    is_time = bool(re.search("[a-df-z]|e$", text))
    try:
        if not match or (is_time and not match[3]):
            raise ValueError
        first, last, step = (exact(duration(each) if is_time else each) for each in match.groups("1"))
        if step <= 0 or last < first:
            raise ValueError
    except ValueError:
        raise misused(f"{text!r} is no range; write one as LOW..HIGH:STEP, such as 10..100:10") from None
    _check_count(count := (last - first) // step + 1)
    return [(write_duration if is_time else str)(plain(first + step * index)) for index in range(count)]


def _check_count(count: int) -> None:
    if count > MAX_CANDIDATES:
        raise misused(
            f"that makes {count:,} candidates, and the most is {MAX_CANDIDATES:,}; take larger steps"
        )
