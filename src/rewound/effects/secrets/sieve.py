"""Rules out the texts that hold no secret, many times faster than searching them.

No secret's name or shape holds a double quote, so a text is judged by its pieces between them. In JSON those
repeat, within a document and from one call to the next, and each distinct piece is looked at once.
"""

import re

from rewound.effects.secret_names import is_secret_name
from rewound.effects.secrets.rules import HINT, SHAPES

_NAME = re.compile(r"[\w-]++")


class Sieve:
    def __init__(self) -> None:
        self._clear: set[str] = set()
        self._suspect: set[str] = set()

    def catches(self, text: str) -> bool:
        unseen = set(text.split('"')) - self._clear
        if not self._suspect.isdisjoint(unseen):
            return True
        if HINT.search('"'.join(unseen).lower()) and (found := next(filter(_is_suspect, unseen), None)):
            self._suspect.add(found)
            return True
        self._clear |= unseen
        return False


def _is_suspect(piece: str) -> bool:
    """`author` and `max_tokens` are hints and no more. Behind an escape, a name may begin anywhere."""
    if not HINT.search(piece.lower()):
        return False
    if "\\" in piece or is_secret_name(piece) or SHAPES.search(piece):
        return True
    return any(HINT.search(name.lower()) and is_secret_name(name) for name in set(_NAME.findall(piece)))
