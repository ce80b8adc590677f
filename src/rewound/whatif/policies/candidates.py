"""Candidates: named edits of a policy. An edit that could not take effect is refused."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from rewound.limiter import Policy, PolicyError, Spec, parse_spec
from rewound.limiter.catalog import find_model
from rewound.limiter.fields import exact, plain
from rewound.limiter.grammar import assemble, field_name, read_fields, used_fields
from rewound.limiter.model import Model
from rewound.trace import Trace, assert_replayable_trace
from rewound.whatif.policies.sets import LimitSet


@dataclass(frozen=True)
class SetField:
    field: str
    value: Any

    def __str__(self) -> str:
        return f"{self.field}={self.value}"


@dataclass(frozen=True)
class Scale:
    field: str
    factor: Any

    def __str__(self) -> str:
        return f"{self.field}*{self.factor}"


@dataclass(frozen=True)
class Swap:
    strategy: str
    fields: Mapping[str, Any]

    def __str__(self) -> str:
        return " ".join([self.strategy, *(f"{name}={value}" for name, value in self.fields.items())])


Edit: TypeAlias = SetField | Scale | Swap


def set_field(field: str, value: Any) -> SetField:
    """In a stack of limits, `burst.2` is the second limit's burst."""
    return SetField(field, value)


def scale(field: str, factor: Any) -> Scale:
    """The recorded or default value times `factor`, as exact decimals. In a stack, every limit's."""
    return Scale(field, factor)


def swap(strategy: str, **fields: Any) -> Swap:
    """Another strategy. The fields that both use carry over."""
    return Swap(strategy, fields)


class Candidate:
    """Edits of the baseline policy or, if the first is a whole policy, of that one."""

    def __init__(self, name: str, *edits: Edit | Policy | list[Edit] | tuple[Edit, ...]) -> None:
        flat = [each for edit in edits for each in (edit if isinstance(edit, list | tuple) else [edit])]
        self.name = name
        self.policy: Any = flat.pop(0) if flat and not isinstance(flat[0], Edit) else None
        self.edits: tuple[Any, ...] = tuple(flat)

    def resolve(self, baseline: Spec) -> Spec:
        """The policy that this candidate stands for, given the baseline."""
        try:
            if self.policy is not None:
                return edited(parse_spec(self.policy), self.edits)
            spec = edited(baseline, self.edits)
        except PolicyError as error:
            raise PolicyError(error.message, error.field) from None
        return baseline.dialect(spec) if baseline.dialect else spec

    def __repr__(self) -> str:
        return f"Candidate({self.name!r}, {', '.join(map(repr, filter(None, (self.policy, *self.edits))))})"


Change: TypeAlias = Candidate | Edit | Policy


def as_candidate(change: Change) -> Candidate:
    return change if isinstance(change, Candidate) else Candidate(str(change), change)


def candidate_field(trace: Trace, field: str, value: Any) -> Spec:
    """The trace's own policy with one field changed."""
    return Candidate(field, set_field(field, value)).resolve(assert_replayable_trace(trace).spec)


def edited(base: Spec, edits: Iterable[Edit]) -> Spec:
    edits = list(edits)
    if not edits:
        return base
    if not all(isinstance(edit, Edit) for edit in edits):
        raise PolicyError("an edit comes from set_field, scale or swap; a whole policy can only come first")
    if isinstance(base, LimitSet):
        return _edited_set(base, edits)
    swaps = [edit for edit in edits if isinstance(edit, Swap)]
    if len(swaps) > 1:
        raise PolicyError("the strategy is swapped twice; keep one swap")
    model = find_model(swaps[0].strategy) if swaps else base.model
    edits += [SetField(*item) for each in swaps for item in each.fields.items()]
    if not model.fields and not swaps:
        raise PolicyError(
            "there is no limit to edit; only a trace file brings its own, so give --from or --to"
        )
    changes: list[dict[str, Any]] = [{} for _ in base.given]
    for edit in (each for each in edits if isinstance(each, SetField)):
        name, positions = locate(model, edit.field, len(changes), every=False)
        for position in positions:
            _record(changes[position], read_fields(model, [(name, edit.value)]))
    for scaling in (each for each in edits if isinstance(each, Scale)):
        name, positions = locate(model, scaling.field, len(changes), every=True)
        name = "limit" if name == "rate" else name
        for position in positions:
            known = base if name in base.limits[position] else _apply(model, base, changes)
            _record(changes[position], {name: _scaled(known.limits[position], name, scaling.factor, model)})
        if not any(
            base.limits[position].get(name, True) or changes[position][name] for position in positions
        ):
            raise PolicyError(f"{name} is 0, which no factor changes; set it to a value instead", name)
    return _apply(model, base, changes)


def _edited_set(limits: LimitSet, edits: list[Edit]) -> LimitSet:
    own: dict[int, list[Edit]] = {}
    for edit in edits:
        members, field = limits.owners("" if isinstance(edit, Swap) else edit.field)
        if not members:
            raise PolicyError(f"{limits} has no limit to edit")
        for index in members:
            own.setdefault(index, []).append(edit if isinstance(edit, Swap) else replace(edit, field=field))
    specs = {}
    for index, some in own.items():
        try:
            specs[index] = edited(limits.members[index].spec, some)
        except PolicyError as error:
            raise PolicyError(f"{limits.members[index].name}: {error.message}", error.field) from None
    return limits.with_specs(specs)


def locate(model: Model, written: str, limits: int, *, every: bool) -> tuple[str, range]:
    """A field's name, and which of a stack's limits it means."""
    field, dot, position = str(written).rpartition(".")
    if not (dot and re.fullmatch(r"[0-9]{1,3}", position)):
        field, position = str(written), ""
    if field == "strategy":
        raise PolicyError("the strategy is no field; use swap(), or give a whole policy with --to", field)
    name = field_name(model, field)
    shared = name in model.fields and model.fields[name].shared
    if position and not shared:
        if not 1 <= int(position) <= limits:
            raise PolicyError(f"{written} names no limit; the policy has {limits}", field)
        return name, range(int(position) - 1, int(position))
    if limits > 1 and not (every or shared):
        raise PolicyError(f"the policy has {limits} limits; say which, as in {field}.1 or {field}.2", field)
    return name, range(limits)


def _record(changes: dict[str, Any], new: Mapping[str, Any]) -> None:
    for name in new.keys() & changes.keys():
        raise PolicyError(f"{name} is edited twice; keep one edit", name)
    changes.update(new)


def _scaled(values: Mapping[str, Any], name: str, factor: Any, model: Model) -> float:
    if name not in values:
        raise PolicyError(f"this {model.name} does not use {name}; choose from {', '.join(values)}", name)
    try:
        return plain(exact(values[name]) * exact(factor))
    except ValueError:
        raise PolicyError(
            f"cannot scale {name}={values[name]} by {factor!r}; both must be numbers", name
        ) from None


def _apply(model: Model, base: Spec, changes: list[dict[str, Any]]) -> Spec:
    limits = []
    for given, changed in zip(base.given, changes, strict=True):
        used = used_fields(model, {**given, **changed})
        limits.append(({name: value for name, value in given.items() if name in used} | changed).items())
    return assemble(model, limits if model.fields else limits[:1])


def is_comparable(baseline: Spec, candidate: Spec) -> bool:
    """Whether remaining and retry figures mean the same under both: one strategy, in one dialect."""
    if isinstance(baseline, LimitSet) and isinstance(candidate, LimitSet):
        pairs = zip(baseline.members, candidate.members, strict=False)
        return baseline.names == candidate.names and all(is_comparable(a.spec, b.spec) for a, b in pairs)
    variants = [name for name, field in baseline.model.fields.items() if field.shared]
    return baseline.strategy == candidate.strategy and all(
        baseline.get(n) == candidate.get(n) for n in variants
    )
