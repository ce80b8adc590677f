"""Which invocations are recorded, and each one's number in its process."""

import os
import re
from collections import Counter
from itertools import count
from random import Random

_FIRST_OF_A_PROCESS, _FIRST_OF_A_ROUTE = 10, 2
_MOST_FIRSTS, _MOST_FIRSTS_OF_A_SECTION = 500, 200
_MAX_REMEMBERED_ENTRIES = 10_000
_IDENTIFIER = re.compile(r"(?<=/)(?!v\d+(?:/|$))[^/]*\d[^/]*")
_chance = Random()  # Its own, so that sampling does not disturb an app that seeds `random`.
_draw = _chance.random
_urandom = os.urandom
# It runs on across a fork and from one recorder to the next, since the process's state does too.
_next_number = count(1).__next__


def route_of(entry: str) -> str:
    """`GET /orders/17` is `GET /orders/*`."""
    return _IDENTIFIER.sub("*", entry)


def section_of(route: str) -> str:
    """`GET /orders/*/lines` is in `GET /orders`."""
    return "/".join(route.split("/", 2)[:2])


class Sampler:
    """Takes a share of the invocations, and beside it the first ones: they fill the caches that later ones rely on."""

    def __init__(self, share: float) -> None:
        self._share = share
        self.restart()

    def restart(self) -> None:
        """Begins a new process's recordings."""
        _chance.seed(_urandom(16))
        self.process = _urandom(4).hex()
        self._firsts_left = _MOST_FIRSTS if self._share else 0
        self._seen: Counter[str] = Counter()
        self._usual: set[tuple[str, str]] = set()

    def take(self, verb: str, path: str) -> int:
        """Counts an invocation. Gives its number if it is to be recorded, and else 0."""
        number = _next_number()
        is_first = self._firsts_left and (verb, path) not in self._usual and self._is_first(verb, path)
        return number if is_first or _draw() < self._share else 0

    def _is_first(self, verb: str, path: str) -> bool:
        route = route_of(f"{verb} {path}"[:200])
        section = f"in {section_of(route)}"
        seen, is_early = self._seen, self._firsts_left > _MOST_FIRSTS - _FIRST_OF_A_PROCESS
        if is_early or (seen[route] < _FIRST_OF_A_ROUTE and seen[section] < _MOST_FIRSTS_OF_A_SECTION):
            seen.update((route, section))
            self._firsts_left = max(self._firsts_left - 1, 0)
            return True
        if len(self._usual) < _MAX_REMEMBERED_ENTRIES and len(path) < 200:
            self._usual.add((verb, path))
        return False
