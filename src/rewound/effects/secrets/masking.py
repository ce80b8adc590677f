"""Replaces the secrets in a tree. It must neither hide a change nor break a replay.

A secret that arrives, in the input or in an answer, becomes a numbered stand-in everywhere, and so flows on to
later requests in a replay as the real one did. A secret that first shows on the way out came from configuration:
it becomes `CONFIGURED`, in the recording and in the replay alike.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import quote, quote_plus

from rewound.effects.codec import Tree, canonical
from rewound.effects.secret_names import is_secret_name
from rewound.effects.secrets.search import Search
from rewound.effects.secrets.sieve import catches

CONFIGURED = "<configured-secret>"
WITHHELD = "<withheld: it has no secret's name yet>"
_TAIL = 6  # Shorter secrets are replaced only where they are a whole value.
_SHORTEST_CONFIGURED = 8
_FEW = 32
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    quote_plus,
    lambda text: quote(text, safe=""),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: text.encode().decode("latin-1"),
)

# For each start-up that this process recorded, by its file's name: the secrets that arrived, to their stand-ins.
startup_secrets: dict[str, dict[str, str]] = {}


class _Needles:
    """Texts to look for, in time that does not grow with their number."""

    def __init__(self) -> None:
        self._by_tail: dict[str, list[str]] = {}

    def add(self, needle: str) -> None:
        if len(needle) >= _TAIL:
            self._by_tail.setdefault(needle[-_TAIL:], []).append(needle)

    def within(self, text: str) -> list[str]:
        """Longest first."""
        tails: Iterable[str] = self._by_tail
        if len(self._by_tail) > 64:
            tails = self._by_tail.keys() & (text[at : at + _TAIL] for at in range(len(text) - _TAIL + 1))
        found = [needle for tail in tails if tail in text for needle in self._by_tail[tail] if needle in text]
        return sorted(found, key=lambda needle: (-len(needle), needle)) if len(found) > 1 else found


class Masker:
    """Redacts what leaves a replay, so that it equals what left the recorded invocation."""

    def __init__(self, stand_ins: Iterable[str] = (), startup: str | None = None) -> None:
        self.stand_ins: dict[str, None] = {}
        self._stand_in_needles = _Needles()
        self._known: dict[str, str] = {}
        self._elsewhere: dict[str, str] = {}
        self._as_json: list[str] = []
        self._needles = _Needles()
        self._search = Search(self._swap, self._spread)
        for value in stand_ins:
            self._add_stand_in(value)
        if (
            startup in startup_secrets
        ):  # A harness forks the app that was recorded, and that holds the real ones.
            self._replace_everywhere(startup_secrets[startup])

    def mask(self, tree: Tree, text: bytes | None = None) -> Tree:
        """`text` is the tree as JSON, if the caller has it. A tree with no secret comes back as the same object."""
        written = (text or canonical(tree)).decode()
        if not (self._mentions_one(written) or catches(written)):
            return tree
        known = len(self._known)
        masked = self._search.tree(tree)
        return masked if len(self._known) == known else self._search.tree(tree)

    def withhold(self, recorded: Tree, replayed: Tree) -> bool:
        """Hides what a replay has where the recording has a configured secret. It still differs: it may be none."""
        if isinstance(recorded, dict) and isinstance(replayed, dict) and len(recorded) == len(replayed) == 1:
            (recorded,), (replayed,) = recorded.values(), replayed.values()  # Tagged text, such as bytes.
        if not (isinstance(recorded, str) and isinstance(replayed, str)):
            return False
        if recorded.count(CONFIGURED) <= replayed.count(CONFIGURED):
            return False
        before, *_, after = recorded.split(CONFIGURED)
        value = replayed.removeprefix(before).removesuffix(after)
        if len(value) < _SHORTEST_CONFIGURED:
            return False
        self._replace_everywhere({value: WITHHELD})
        return True

    def _mentions_one(self, written: str) -> bool:
        """Whether JSON may hold a secret known from elsewhere. Past a few, walking its tree is quicker."""
        return len(self._as_json) > _FEW or any(secret in written for secret in self._as_json)

    def _swap(self, secret: str) -> str:
        if secret in self.stand_ins or secret.startswith(CONFIGURED):
            return secret
        if secret not in self._known:
            self._meet(secret)
        return self._known[secret]

    def _meet(self, secret: str) -> None:
        carried = self._stand_in_needles.within(self._spread(secret))
        # A development key such as "test" must not be replaced wherever that word occurs.
        self._learn(secret, "+".join([CONFIGURED, *carried]), everywhere=len(secret) >= _SHORTEST_CONFIGURED)

    def _learn(self, secret: str, other: str, *, everywhere: bool) -> None:
        self._known[secret] = other
        if not everywhere or (secret.isalpha() and len(secret) <= 10 and is_secret_name(secret)):
            return
        spellings = {secret: other}
        if not (secret.isascii() and secret.isalnum()):
            for spell in _SPELLINGS:
                spellings.setdefault(spell(secret), other if other.startswith(CONFIGURED) else spell(other))
        self._replace_everywhere(spellings)

    def _replace_everywhere(self, spellings: Mapping[str, str]) -> None:
        for spelling, replacement in spellings.items():
            self._elsewhere[spelling] = replacement
            self._as_json.append(canonical(spelling).decode()[1:-1])
            self._needles.add(spelling)

    def _add_stand_in(self, value: str) -> None:
        self.stand_ins[value] = None
        self._stand_in_needles.add(value)

    def _spread(self, text: str) -> str:
        if not self._elsewhere:
            return text
        if text in self._elsewhere:
            return self._elsewhere[text]
        for secret in self._needles.within(text):
            text = text.replace(secret, self._elsewhere[secret])
        return text
