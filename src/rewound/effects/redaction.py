"""The one choke point for secrets. It must neither hide a change nor break a replay.

A secret that arrives, in the input or in an answer, becomes a numbered stand-in everywhere, and so flows on to
later requests in a replay as the real one did. A secret that first shows on the way out came from configuration:
it becomes `CONFIGURED`, in the recording and in the replay alike.
"""

import json
from base64 import b64encode, urlsafe_b64encode
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import shake_128
from itertools import islice
from urllib.parse import quote, quote_plus
from uuid import UUID

from msgspec.structs import replace

from rewound.effects.codec import Tree, canonical
from rewound.effects.recording import Call, Outcome, Reading, Recording
from rewound.effects.secret_rules import answers_with_a_secret, is_card, is_secret_name, is_uuid, stand_in
from rewound.effects.secret_search import Search

CONFIGURED = "<configured-secret>"
WITHHELD = "<withheld: it has no secret's name yet>"
SECRET_BYTES, SECRET_DRAW, UUID_SOURCE = "secret-bytes", "secret-draw", "uuid"
_TAIL = 6  # Shorter secrets are replaced only where they are a whole value.
_SHORTEST_CONFIGURED = 8
_FEW = 32
_MAX_HANDED_ON = 256
_TELLING_DRAWS = 8
_FIRST_STARTUP_NUMBER = 901  # A start-up's stand-ins must not be taken for an invocation's.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    quote_plus,
    lambda text: quote(text, safe=""),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: text.encode().decode("latin-1"),
)
_BYTE_SPELLINGS: tuple[Callable[[bytes], str], ...] = (
    bytes.hex,
    lambda data: data.hex().upper(),
    lambda data: urlsafe_b64encode(data).decode().rstrip("="),
    lambda data: b64encode(data).decode().rstrip("="),
    lambda data: data.decode("latin-1"),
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
        if not (self._mentions_one(written) or self._search.sieve.catches(written)):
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


class Redactor(Masker):
    """Reads a whole recording in order to learn where each secret came from, and then rewrites it."""

    def __init__(self) -> None:
        super().__init__()
        self._number = 1
        self._arriving = False
        self._given = b""
        self._recent_answers: deque[bytes] = deque(maxlen=64)

    def redact(self, recording: Recording) -> Recording:
        if recording.invocation.kind == "startup":
            self._number = _FIRST_STARTUP_NUMBER
        self._inherit(recording)
        readings = [self._secret_bytes(reading) for reading in recording.readings]
        generated = [str(reading.value) for reading in readings if reading.source == UUID_SOURCE]
        self._given = self._read(recording.invocation.input, arriving=True)[0]
        self._given += canonical([generated, [value.replace("-", "") for value in generated]])
        drafts = [(len(self._known), self._read_call(call)) for call in recording.calls]
        outcome = recording.outcome
        self._read([outcome.returned, outcome.raised, recording.notes], arriving=False)
        if not self._known and not self._elsewhere:
            return recording
        mask = self.mask
        return replace(
            recording,
            invocation=replace(
                recording.invocation,
                entry=self._spread(recording.invocation.entry),
                input=mask(recording.invocation.input),
            ),
            # A draft is final unless a secret has come to light since.
            calls=[
                draft
                if known == len(self._known)
                else replace(
                    call, request=mask(call.request), answer=mask(call.answer), error=mask(call.error)
                )
                for call, (known, draft) in zip(recording.calls, drafts, strict=True)
            ],
            outcome=Outcome(mask(outcome.returned), mask(outcome.raised)),
            readings=list(self._readings(readings)),
            notes=mask(recording.notes),
            incomplete=mask(recording.incomplete),
            stand_ins=list(self.stand_ins),
        )

    def handed_on(self) -> dict[str, str]:
        """The secrets that arrived, to their stand-ins. Short ones would be found where they are not."""
        arrived = (
            (secret, other)
            for secret, other in self._elsewhere.items()
            if len(secret) >= 12 and not other.startswith(CONFIGURED)
        )
        return dict(islice(arrived, _MAX_HANDED_ON))

    def _inherit(self, recording: Recording) -> None:
        """A replayed app gets stand-ins at start-up, and passes them on."""
        if inherited := startup_secrets.get(recording.startup or ""):
            text = canonical([recording.invocation.input, recording.calls, recording.outcome])
            self._replace_everywhere(
                {s: other for s, other in inherited.items() if canonical(s)[1:-1] in text}
            )

    def _read(self, tree: Tree, *, arriving: bool) -> tuple[bytes, Tree]:
        """The tree as JSON, and masked by what is known so far."""
        self._arriving = arriving
        text = canonical(tree)
        return text, self.mask(tree, text)

    def _read_call(self, call: Call) -> Call:
        _, request = self._read(call.request, arriving=False)
        if answers_with_a_secret(call.operation, call.answer):
            self._read({"$secret": call.answer}, arriving=True)
        text, (answer, error) = self._read([call.answer, call.error], arriving=True)
        self._recent_answers.append(text)
        return replace(call, request=request, answer=answer, error=error)

    def _meet(self, secret: str) -> None:
        if not self._arriving and not self._arrived_unnamed(secret):
            super()._meet(secret)
            return
        other = secret
        while other == secret or other in self.stand_ins or other in self._known:
            other = stand_in(secret, self._number)
            self._number += 1
        self._pair(secret, other)
        if is_card(secret) or is_uuid(secret):
            self._pair(*(text.replace(" ", "").replace("-", "") for text in (secret, other)))
        if is_uuid(secret):
            self._pair(str(UUID(secret)), str(UUID(other)))

    def _pair(self, secret: str, other: str) -> None:
        if secret not in self._known:
            self._learn(secret, other, everywhere=len(secret) >= 3)
            self._add_stand_in(other)

    def _arrived_unnamed(self, secret: str) -> bool:
        """`login(user, word)` shows that `word` is a secret only when it passes it on as `password`."""
        needle = canonical(secret)
        if len(secret) >= 8 and not secret.isalpha():
            needle = needle[1:-1]
        return needle in self._given or any(needle in answer for answer in self._recent_answers)

    def _secret_bytes(self, reading: Reading) -> Reading:
        if reading.source != SECRET_BYTES:
            return reading
        data = bytes.fromhex(str(reading.value))
        other = shake_128(b"stand-in %d" % self._number).digest(len(data))
        self._number += 1
        for spell in _BYTE_SPELLINGS if len(data) >= 3 else ():
            self._pair(spell(data), spell(other))
        return replace(reading, value=other.hex()) if len(data) >= 3 else reading

    def _readings(self, readings: list[Reading]) -> Iterator[Reading]:
        # Draws that went into a masked secret, as `secrets.choice` makes a password, would give it away.
        drawn = "".join(str(reading.value) for reading in readings if reading.source == SECRET_DRAW)
        runs = {drawn[at : at + _TELLING_DRAWS] for at in range(len(drawn) - _TELLING_DRAWS + 1)}
        telling = drawn and any(
            secret.lstrip("0") in drawn
            or any(secret[at : at + _TELLING_DRAWS] in runs for at in range(len(secret)))
            for secret in self._known
        )
        for reading in readings:
            if reading.source == UUID_SOURCE:
                other = self._spread(str(reading.value))
                yield replace(reading, value=other if is_uuid(other) else str(UUID(int=0)))
            elif not (telling and reading.source == SECRET_DRAW):
                yield reading
