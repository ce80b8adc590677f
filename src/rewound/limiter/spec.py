"""A policy as a value: checked, comparable whatever its spelling, and written back as text or a mapping."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from rewound.limiter.fields import Spelled, Values
from rewound.limiter.model import Model, camel_case


class Spec(Mapping[str, Any]):
    """Made by `parse_spec`. `spec.limit` and `spec["limit"]` read a field of its first limit."""

    def __init__(self, model: Model, given: Sequence[Values], limits: Sequence[Values]) -> None:
        self.model = model
        self.strategy = model.name
        # Edits start from what was written, so that a default goes on following the field it copies.
        self.given = tuple(given)
        self.limits = tuple(limits)

    @cached_property
    def digest(self) -> str:
        """A hash of the meaning: `1m` and `60s` agree, as do a default and the same value written out."""
        fields = [sorted(limit.items()) for limit in self.limits]
        meaning = (self.strategy, self.model.meaning(self) if self.model.meaning else fields)
        return hashlib.sha256(repr(meaning).encode()).hexdigest()[:12]

    def to_mapping(self) -> dict[str, Any]:
        """The form in which a trace stores it."""
        first, *rest = (
            {camel_case(name): v.spelling if isinstance(v, Spelled) else v for name, v in each.items()}
            for each in self.given
        )
        return {"strategy": self.model.wire_name, **first, **({"also": rest} if rest else {})}

    def __str__(self) -> str:
        fields = self.model.fields
        limits = "; ".join(
            (self.model.write or self._write)({k: v for k, v in each.items() if not fields[k].shared})
            for each in self.given
        )
        shared = self._write({name: value for name, value in self.given[0].items() if fields[name].shared})
        return " ".join(filter(None, (self.strategy, limits, shared)))

    def _write(self, values: Values) -> str:
        words = {name: self.model.fields[name].write(value) for name, value in values.items()}
        rate = [f"{words.pop('limit')}/{words.pop('period')}"] if {"limit", "period"} <= set(words) else []
        return " ".join(rate + [f"{name}={word}" for name, word in words.items()])

    def __repr__(self) -> str:
        return f"Spec({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __getitem__(self, name: str) -> Any:
        if name == "also" and len(self.given) > 1:
            return list(self.given[1:])
        return self.strategy if name == "strategy" else self.limits[0][name]

    def __iter__(self) -> Iterator[str]:
        return iter(("strategy", *self.given[0], *(("also",) if len(self.given) > 1 else ())))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["limits"][0][name]
        except KeyError:
            raise AttributeError(name) from None

    def __reduce__(self) -> tuple[Any, ...]:
        from rewound.limiter.grammar import parse_spec

        return parse_spec, (self.to_mapping(),)
