"""Compares how a call is made with how production made it. What neither side can vouch for is counted."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import UNSET

from rewound.effects.codec import Tree, canonical
from rewound.effects.codec.diff import Change
from rewound.effects.reasons import EffectReason
from rewound.effects.recording import Call
from rewound.effects.secrets import settings
from rewound.effects.secrets.fitting import Fitter
from rewound.effects.secrets.masking import PLACEHOLDER
from rewound.effects.serve.responders import UnansweredError

_SLACK_SECONDS = 1
# What no recording holds of these ports' calls, since it is another wherever they are replayed.
_NEVER_COMPARED = {
    **dict.fromkeys(("postgresql", "mysql"), "server, login and set-up"),
    **dict.fromkeys(("redis", "celery", "rq"), "server and login"),
    "smtp": "server",
    "grpc": "credentials and options",
}
_SCHEME = re.compile(r"^\w+://")
# Whether two facts agree. None if nobody can tell.
Agreement = bool | None


class _Fact(msgspec.Struct):
    """One that says where it came from. A recording is untrusted input."""

    sources: list[tuple[str, str]] = msgspec.field(name="from")
    value: str | None = msgspec.field(name="is", default=None)
    key: str | None = None

    @property
    def text(self) -> str | None:
        return self.key or self.value

    @property
    def origin(self) -> str:
        """The source that accounts for the most of it."""
        sources = [source for source in self.sources if source[0] != ".."]
        return min(sources, key=lambda source: (len(source[1]), source[0][0] == "$"), default=("",))[0]


class Manners:
    def __init__(self, fitter: Fitter, map_hosts: Mapping[str, str]) -> None:
        self._unseen: Counter[str] = Counter()  # Each fact that could not be compared, to its calls.
        self._fitter = fitter
        self._pairs = [*map_hosts.items(), *((second, first) for first, second in map_hosts.items())]
        self._settled: dict[tuple[bytes, str], list[str]] = {}

    def check(self, recorded: Call, text: str) -> None:
        """`text` is the manner of the call that `recorded` answers. Raises if the two differ."""
        pair = canonical(recorded.manner), text
        if (unseen := self._settled.get(pair)) is None:
            old = recorded.manner if type(recorded.manner) is dict else {}
            new = msgspec.json.decode(text or "{}")
            changes, unseen = [], []
            for name in sorted(old | new):
                if not name.startswith(tuple(f"{whole}." for whole in unseen)):  # Nor then are its parts.
                    fact = name, old.get(name, UNSET), new.get(name, UNSET)
                    if (same := self._agree(*fact, recorded.seconds)) is None:
                        unseen.append(name)
                    elif not same:
                        changes.append(self._change(*fact))
            if changes:
                message = f"{recorded.name} is made in another way: {'; '.join(map(str, changes))}"
                error = UnansweredError(EffectReason.ANSWER_MISSING, message)
                error.request, error.changes = recorded.request, tuple(changes)
                raise error
            if "timeout" not in unseen:  # That depends on how long the call took.
                self._settled[pair] = unseen
        for name in unseen:
            self._unseen[f"{recorded.port} {name}"] += 1

    def not_compared(self, calls: Iterable[Call]) -> dict[str, int]:
        ports = Counter(call.port for call in calls)
        return {
            f"{port} {what}": ports[port] for port, what in _NEVER_COMPARED.items() if port in ports
        } | self._unseen

    def _agree(self, name: str, old: Tree, new: Tree, seconds: float) -> Agreement:
        if _has(old, "from") or _has(new, "from"):
            if UNSET in (old, new) and name.startswith(("self.", "cls.")):
                return None  # An attribute may have been renamed.
            return self._agree_by_source(_sourced(old), _sourced(new))
        before, now = (None if side is UNSET else _plain(side) for side in (old, new))
        if canonical(before) == canonical(now):
            return True
        if all(side is UNSET or _has(side, "default") for side in (old, new)):
            return False if name == "timeout" and type(now) is float and now <= seconds else None
        return _is_what_is_left(before, now) if name == "timeout" else False

    def _agree_by_source(self, old: _Fact, new: _Fact) -> Agreement:
        if old.text is None or new.text is None:
            return None
        if old.key is None and self._is_same_text(old.text, new.text):
            return True
        if old.key is not None and not PLACEHOLDER.search(old.key):
            return self._fitter.fits_key(old.key, new.text)
        if shared := {name for name, _ in set(old.sources) & set(new.sources)}:
            return any(name[0] != "$" for name in shared) or None
        if old.origin.startswith("$"):
            return False if settings.is_set(old.origin[1:]) else None
        if old.key is not None:
            return self._fitter.fits_key(old.key, new.text) and None
        is_alike = new.origin in (old.origin, *(name for name, _ in old.sources)) or "" in (
            old.text,
            new.text,
        )
        return False if is_alike and not new.origin.startswith("$") else None

    def _is_same_text(self, recorded: str, text: str) -> bool:
        if self._fitter.fit_any([recorded], text) == recorded:
            return True
        recorded, text = _SCHEME.sub("", recorded), _SCHEME.sub("", text)
        return any(first in text and text.replace(first, second) == recorded for first, second in self._pairs)

    def _change(self, name: str, old: Tree, new: Tree) -> Change:
        is_key = _has(old, "key") or _has(new, "key")
        if is_key and _has(new, "from"):
            origin = _sourced(new).origin
            shown = (
                f"<configured-secret:{origin}>" if origin else self._fitter.mask_key(_sourced(new).text or "")
            )
            return Change(name, _plain(old), shown if shown != _plain(old) else "<another secret>")
        return Change(name, _plain(old), new if new is UNSET else self._fitter.mask(_plain(new)))


def _has(fact: Tree, part: str) -> bool:
    return type(fact) is dict and part in fact


def _sourced(fact: Tree) -> _Fact:
    """A fact that is missing is an empty text."""
    try:
        return _Fact([], "") if fact is UNSET else msgspec.convert(fact, _Fact)
    except msgspec.ValidationError:
        return _Fact([], str(fact))


def _plain(fact: Tree) -> Any:
    return next((fact[part] for part in ("default", "is", "key") if _has(fact, part)), fact)


def _is_what_is_left(before: Tree, now: Tree) -> bool:
    """What is left of a deadline is no whole number of milliseconds, and a replay's clock may have run less."""
    return (
        type(before) is type(now) is float
        and round(before, 3) != before
        and abs(now - before) <= _SLACK_SECONDS
    )
