"""The one grammar of policies: a strategy, an optional rate, then fields; `;` stacks a further limit."""

import copyreg
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from rewound.limiter.catalog import find_model
from rewound.limiter.fields import PolicyError, Values, flag, fold, suggestion
from rewound.limiter.model import Model, Spec, Strategy
from rewound.refusal import Reason

Policy: TypeAlias = str | Mapping[str, Any] | Spec | Strategy
Pairs: TypeAlias = Iterable[tuple[str, Any]]

MAX_TEXT = 4096
MAX_STACK = 16
_ALIASES = {"windowms": "period", "periodms": "period"}


def parse_spec(policy: Policy) -> Spec:
    """Reads policy text or a mapping. Raises `PolicyError` unless the policy builds."""
    if isinstance(policy, Spec):
        return policy
    if isinstance(policy, Strategy):
        return policy.spec
    if isinstance(policy, str):
        return _from_text(policy)
    if isinstance(policy, Mapping):
        return _from_mapping(policy)
    raise PolicyError(f"a policy is text such as 'gcra 100/1m' or a mapping, not {type(policy).__name__}")


def build_strategy(policy: Policy) -> Strategy:
    spec = parse_spec(policy)
    return spec.model.build(spec)


# Both are built again when unpickled, so that a transition stays the one that the engine compiled.
copyreg.pickle(Spec, lambda spec: (parse_spec, (spec.to_mapping(),)))
copyreg.pickle(Strategy, lambda strategy: (build_strategy, (strategy.spec,)))


def _from_text(text: str) -> Spec:
    if len(text) > MAX_TEXT:
        raise PolicyError(f"the policy is {len(text):,} characters long; the most is {MAX_TEXT:,}")
    name, _, rest = " ".join(text.split()).partition(" ")
    if not name:
        raise PolicyError("the policy is empty; write one such as 'gcra 100/1m burst=20', or 'none'")
    if name[0].isdigit():
        raise PolicyError(f"a policy starts with its strategy, as in 'gcra {text.strip()}'", "strategy")
    model = find_model(name.rstrip(";"))
    rest = re.sub(r" ?([=/]) ?", r"\1", re.sub(r" per ", "/", rest, flags=re.IGNORECASE))
    rest = re.sub(r"(/[\d.]+) ([a-z]+)(?![\w=-])", r"\1\2", rest, flags=re.IGNORECASE)
    if model.stacks:  # as `limits` allows
        rest = re.sub(r"(?<=[a-z]) ?[,|] ?(?=\d)", ";", rest, flags=re.IGNORECASE)
    return assemble(model, [map(_pair, limit.split()) for limit in rest.strip("; ").split(";")])


def _pair(word: str) -> tuple[str, Any]:
    name, equals, value = word.partition("=")
    if equals:
        return name, value
    if "/" in word or word[0].isdigit():
        return "rate", word
    return word, True


def _from_mapping(mapping: Mapping[str, Any]) -> Spec:
    fields = {str(name): value for name, value in mapping.items()}
    names = {fold(name): name for name in fields}
    if set(names) == {"policy"} and isinstance(text := fields[names["policy"]], str):
        return _from_text(text)
    strategy = fields.pop(names.get("strategy", "strategy"), None)
    if not isinstance(strategy, str):
        raise PolicyError("the policy names no strategy; add one, such as strategy: gcra", "strategy")
    model = find_model(strategy)
    also = fields.pop("also", [])
    if not isinstance(also, list) or not all(isinstance(each, Mapping) for each in also):
        raise PolicyError("`also` must list further limits, each a mapping of fields", "also")
    return assemble(model, [fields.items(), *(each.items() for each in also)])


def assemble(model: Model, limits: Sequence[Pairs]) -> Spec:
    """Checks the fields of each limit, and that the whole builds."""
    limits = _without_one_key([list(pairs) for pairs in limits])
    if len(limits) > (MAX_STACK if model.stacks else 1):
        most = f"at most {MAX_STACK} limits" if model.stacks else "one limit"
        message = f"{model.name} takes {most}; replay each limit as a policy of its own"
        raise PolicyError(message, reason=Reason.UNREBUILDABLE_STRATEGY)
    written = [read_fields(model, pairs) for pairs in limits]
    shared: dict[str, Any] = {}
    for name, value in (item for each in written for item in each.items() if model.fields[item[0]].shared):
        if shared.setdefault(name, value) != value:
            raise PolicyError(f"{name} applies to all of the limits; give it once", name)
    given = [
        {name: all_[name] for name in model.fields if name in all_} for all_ in (w | shared for w in written)
    ]
    spec = Spec(model, given, [_with_defaults(model, each) for each in given])
    model.build(spec)
    return spec


def _without_one_key(limits: list[list[tuple[str, Any]]]) -> list[list[tuple[str, Any]]]:
    keys = {next((str(v) for name, v in pairs if fold(str(name)) == "key"), None) for pairs in limits}
    if len(keys) > 1:
        raise PolicyError(
            "one policy counts by one key; name each limit in a policy file, with its own key, "
            "and they act together",
            "key",
            Reason.UNREBUILDABLE_STRATEGY,
        )
    if keys != {None}:
        raise PolicyError("the key is no part of a policy; pass --key, or set it in a policy file", "key")
    return limits


def field_name(model: Model, written: str) -> str:
    """The model's own name for a field. `rate` stands for `limit` and `period` together."""
    names = {fold(name): name for name in model.fields}
    if "period" in names:
        names["rate"] = "rate"
    folded = fold(written)
    if name := names.get(_ALIASES.get(folded, folded)):
        return name
    advice = suggestion(written[:60], model.fields)
    raise PolicyError(f"{model.name} has no field {written[:60]!r}; {advice}", written)


def read_fields(model: Model, pairs: Pairs) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for written, raw in pairs:
        name = field_name(model, str(written))
        if name != "rate":
            expanded = {name: raw}
        elif isinstance(raw, str) and "/" in (rate := re.sub(r"(?i) per ", "/", raw).replace(" ", "")):
            expanded = model.read_rate(rate)
        else:
            expanded = {"limit": raw}
        for name, value in expanded.items():
            if name in values:
                raise PolicyError(f"{name} is given twice; keep one", str(written))
            values[name] = _read_value(model, name, value, str(written))
    return values


def _read_value(model: Model, name: str, value: Any, written: str) -> Any:
    read = model.fields[name].read
    if value is True and read is not flag:
        raise PolicyError(f"{name} needs a value, as in {name}=VALUE", written)
    try:
        if isinstance(value, Mapping | list):
            raise ValueError("a single value")
        return read(value)
    except ValueError as expected:
        shown = (
            "a number that large"
            if isinstance(value, int) and value.bit_length() > 99
            else reprlib.repr(value)
        )
        raise PolicyError(f"{name} must be {expected}, not {shown}", written) from None


def used_fields(model: Model, values: Values) -> tuple[str, ...]:
    return model.uses(values) if model.uses else tuple(model.fields)


def _with_defaults(model: Model, given: Values) -> dict[str, Any]:
    used = used_fields(model, given)
    values = dict(given)
    for name in used:
        default = model.fields[name].default
        if name not in values:
            if default is None:
                lacks_rate = name in ("limit", "period") and "period" in used and "period" not in values
                hint = "a rate such as 100/1m" if lacks_rate else f"{name}=VALUE"
                raise PolicyError(f"{model.name} needs {name}; add {hint}", "strategy")
            values[name] = default(values) if callable(default) else default
    for name in given:
        if name not in used:
            raise PolicyError(f"this {model.name} does not use {name}; {suggestion(name, used)}", name)
    return values
