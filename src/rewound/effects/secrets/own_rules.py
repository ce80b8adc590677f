"""A user's own rules about what to mask and what to keep. They hold for the whole process."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from rewound.effects import secret_names

_EMAIL = (
    r"(?<![\w.+-])(?:%[23][A-F\d])?([\w.+-]{1,64}+(?:@|%40)[A-Za-z\d-]++(?:\.[A-Za-z\d-]+)*\.[A-Za-z]{2,}\b)"
)
_FORMS = '"name:ssn", "path:/share/*", "pattern:ACME-\\d+" or "emails"'


@dataclass(frozen=True)
class OwnRules:
    mask: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()

    @classmethod
    def checked(cls, mask: Iterable[str], keep: Iterable[str]) -> "OwnRules":
        rules = cls(*((given,) if isinstance(given, str) else tuple(given) for given in (mask, keep)))
        _patterns(rules.mask + rules.keep)
        return rules

    @cached_property
    def masked(self) -> list[re.Pattern[str]]:
        """What each finds is its first group, or else all of it."""
        return _patterns(self.mask)

    @cached_property
    def _kept(self) -> list[re.Pattern[str]]:
        return _patterns(self.keep)

    def keeps(self, value: str) -> bool:
        return any(pattern.fullmatch(value) for pattern in self._kept)

    def kept_in(self, text: str) -> list[str]:
        return [found[found.re.groups and 1] for pattern in self._kept for found in pattern.finditer(text)]


def _patterns(rules: Iterable[str]) -> list[re.Pattern[str]]:
    patterns = []
    for rule in rules:
        kind, _, text = rule.partition(":")
        if kind == "path" and text.count("*") == 1:
            text = re.escape(text).replace(r"\*", r"([\w.~%:=+-]+)")
        elif rule == "emails":
            text = _EMAIL
        elif kind not in ("name", "pattern") or not text:
            raise ValueError(f"a rule about secrets is written like {_FORMS}, not {rule!r}")
        try:
            patterns += [re.compile(text)] if kind != "name" else []
        except re.error as error:
            raise ValueError(f"the rule {rule!r} has no regular expression: {error}") from None
    return patterns


_in_force = OwnRules()


def in_force() -> OwnRules:
    return _in_force


def enforce(*all_rules: OwnRules) -> None:
    global _in_force
    rules = OwnRules(*(sum((getattr(each, kind) for each in all_rules), ()) for kind in ("mask", "keep")))
    if rules != _in_force:
        _in_force = rules
        names = ([rule[5:] for rule in each if rule.startswith("name:")] for each in (rules.mask, rules.keep))
        secret_names.use_own(*names)
