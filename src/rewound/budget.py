"""How much of something is tolerated, written N or P%."""

import re
from dataclasses import dataclass
from fractions import Fraction

from rewound.refusal import Reason, ReplayRefusedError


@dataclass(frozen=True)
class Budget:
    """A count, or a share of some total."""

    text: str
    amount: Fraction
    is_share: bool

    @staticmethod
    def read(value: int | str, option: str) -> "Budget":
        text = "".join(str(value).split())
        if re.fullmatch(r"\d{1,18}|\d{1,3}([,_]\d{3}){1,5}", text):
            return Budget(text, Fraction(re.sub("[,_]", "", text)), False)
        if re.fullmatch(r"(\d{1,3}(\.\d{0,18})?|\.\d{1,18})%", text) and Fraction(text[:-1]) <= 100:
            return Budget(text, Fraction(text[:-1]) / 100, True)
        message = f"{option} takes a count or a share, such as 100 or 0.5%, not {text[:40]!r}"
        raise ReplayRefusedError(Reason.USAGE, message)

    def most(self, total: int) -> int:
        return int(self.amount * total if self.is_share else self.amount)
