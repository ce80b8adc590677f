"""Replaces the secrets of a whole recording before it is written."""

from base64 import b64encode, urlsafe_b64encode
from collections import deque
from collections.abc import Callable, Iterator
from hashlib import shake_128
from itertools import islice
from uuid import UUID

from msgspec.structs import replace

from rewound.effects.codec import Tree, canonical
from rewound.effects.recording import (
    SECRET_BYTES,
    SECRET_DRAW,
    UUID_SOURCE,
    Call,
    Outcome,
    Recording,
    TapedValue,
)
from rewound.effects.secrets.masking import CONFIGURED, Masker, startup_secrets
from rewound.effects.secrets.rules import answers_with_a_secret, is_card, is_uuid, stand_in

_MAX_HANDED_ON = 256
_TELLING_DRAWS = 8
_FIRST_STARTUP_NUMBER = 901  # A start-up's stand-ins must not be taken for an invocation's.
_BYTE_SPELLINGS: tuple[Callable[[bytes], str], ...] = (
    bytes.hex,
    lambda data: data.hex().upper(),
    lambda data: urlsafe_b64encode(data).decode().rstrip("="),
    lambda data: b64encode(data).decode().rstrip("="),
    lambda data: data.decode("latin-1"),
)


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

    def _secret_bytes(self, reading: TapedValue) -> TapedValue:
        if reading.source != SECRET_BYTES:
            return reading
        data = bytes.fromhex(str(reading.value))
        other = shake_128(b"stand-in %d" % self._number).digest(len(data))
        self._number += 1
        for spell in _BYTE_SPELLINGS if len(data) >= 3 else ():
            self._pair(spell(data), spell(other))
        return replace(reading, value=other.hex()) if len(data) >= 3 else reading

    def _readings(self, readings: list[TapedValue]) -> Iterator[TapedValue]:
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
