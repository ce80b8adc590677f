"""Reads policy files, which name several policies, each with its own view of the traffic."""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from rewound.limiter import PolicyError, Spec, parse_spec
from rewound.limiter.catalog import is_rebuildable_strategy
from rewound.limiter.fields import fold, suggestion
from rewound.refusal import Reason, ReplayRefusedError
from rewound.traffic import Selection
from rewound.traffic.errors import misused

MAX_FILE_BYTES = 1 << 20
MAX_POLICIES = 1000
_VIEW = ("key", "cost", "where")
_SUFFIXES = (".yaml", ".yml", ".json", ".toml")


@dataclass(frozen=True)
class Side:
    """One policy before or after the change. One that cannot be replayed has a `refusal` and no `spec`."""

    spec: Spec | None
    selection: Selection = field(default_factory=Selection)
    refusal: ReplayRefusedError | None = None
    written: str = ""

    def __str__(self) -> str:
        return str(self.spec or self.written)

    @property
    def view(self) -> list[list[str]]:
        """The words of its `key`, `cost` and `where`, whatever the spaces between them."""
        texts = (getattr(self.selection, name) or "" for name in _VIEW)
        return [re.findall(r"""'[^']*'|"[^"]*"|\w+|\S""", text) for text in texts]

    @property
    def digest(self) -> str:
        if self.spec and not any(self.view):
            return self.spec.digest
        return content_hash([self.spec.digest if self.spec else self.written, self.view])


def content_hash(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


def named_policies(policy: object) -> dict[str, Side] | None:
    """The policies of a file, or of a mapping with `limiters`. None if `policy` is a single one."""
    if isinstance(policy, Mapping) and "limiters" in policy:
        return _Document("the policies", "").read(policy)
    if isinstance(policy, os.PathLike) or (isinstance(policy, str) and _names_a_file(policy)):
        return _read_file(Path(policy))
    return None


def one_view(policies: Sequence[str | None], name: str | None) -> tuple[list[Any], Selection]:
    """Policy text as it is, and one policy out of each file. The files must agree on what traffic it sees."""
    sides = {
        policy: _pick(policy, named, name)
        for policy in policies
        if (named := named_policies(policy)) is not None
    }
    views = {side.selection for side in sides.values()}
    if len(views) > 1:
        message = "the policy files differ in `where`, `key` or `cost`; compare them with rewound plan"
        raise misused(message)
    if name is not None and not sides:
        raise misused("--name picks a policy from a policy file, and none was given")
    return [sides[each].spec if each in sides else each for each in policies], next(iter(views), Selection())


def _pick(file: str | None, named: Mapping[str, Side], name: str | None) -> Side:
    side = next(iter(named.values())) if name is None and len(named) == 1 else named.get(name or "")
    if side is None:
        choices = suggestion(name or "", named)
        raise misused(f"this takes one policy of {file}; pick it with --name: {choices}")
    if side.refusal:
        raise side.refusal
    return side


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(_SUFFIXES) or (os.path.exists(text) and not is_rebuildable_strategy(text))


def _read_file(path: Path) -> dict[str, Side]:
    import yaml

    with path.open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise PolicyError(f"{path} is larger than 1 MiB, the most for a policy file; is it the right file?")
    try:
        text = content.decode("utf-8-sig")
        if path.suffix.lower() == ".toml":
            data = tomllib.loads(text)
        elif path.suffix.lower() == ".json":
            data = json.loads(text, object_pairs_hook=_without_repeats)
        else:
            data = yaml.load(text, _yaml_loader())
    except UnicodeDecodeError:
        raise PolicyError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, TypeError, yaml.YAMLError) as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise PolicyError(f"{path} cannot be read: {problem[:400]}; correct it there") from None
    except RecursionError:
        raise PolicyError(f"{path} is nested too deeply to be a policy file") from None
    return _Document(str(path), text).read(data)


def _without_repeats(pairs: Iterable[tuple[str, Any]], place: str = "") -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for name, value in pairs:
        if name in mapping:
            raise ValueError(f"{name!r} appears twice{place}")
        mapping[name] = value
    return mapping


@cache
def _yaml_loader() -> Any:
    import yaml

    class Loader(yaml.BaseLoader):
        """Every scalar stays text, so that `010` and `no` mean what each field takes them to mean."""

        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            pairs = self.construct_pairs(node, deep=True)
            own = _without_repeats(pairs, f" in the block that starts at line {node.start_mark.line + 1}")
            merged = own.pop("<<", [])
            for inherited in merged if isinstance(merged, list) else [merged]:
                own = {**inherited, **own}
            return own

    return Loader


@dataclass(frozen=True)
class _Document:
    name: str
    text: str

    def read(self, data: object) -> dict[str, Side]:
        top = (
            {fold(str(name)): (str(name), value) for name, value in data.items()}
            if isinstance(data, Mapping)
            else {}
        )
        for written, _ in (item for name, item in top.items() if name not in ("limiters", "version")):
            if not written.startswith(("x-", ".")):
                raise self._error(f"unknown section; {suggestion(written[:60], ['limiters'])}", written)
        section, limiters = top.get("limiters", ("limiters", None))
        if not isinstance(limiters, Mapping):
            raise self._error(
                "expected named policies, as in `limiters: {api: {policy: gcra 100/1m}}`", section
            )
        if len(limiters) > MAX_POLICIES:
            raise self._error(f"the most is {MAX_POLICIES:,} policies; split the file", section)
        return {str(name): self._side(entry, section, str(name)) for name, entry in limiters.items()}

    def _side(self, entry: object, *place: str) -> Side:
        entry = {"policy": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, Mapping):
            raise self._error("expected policy text, or a mapping with `policy` or `strategy`", *place)
        view, fields = {}, {}
        for name, value in ((str(name), value) for name, value in entry.items()):
            if fold(name) not in _VIEW:
                fields[name] = value
                continue
            if isinstance(value, list) and fold(name) != "where" and all(isinstance(v, str) for v in value):
                value = ("," if fold(name) == "key" else "+").join(value)
            if not isinstance(value, str) or not value.strip():
                raise self._error("expected text, as on the command line", *place, name)
            view[fold(name)] = value.strip()
        fields.pop("prefix", None)  # it changes no decision
        names = {fold(name): name for name in fields}
        for name in (name for name in fields if "policy" in names and name != names["policy"]):
            advice = suggestion(name[:60], _VIEW)
            raise self._error(f"beside `policy`, fields belong in its text; {advice}", *place, name)
        try:
            return Side(parse_spec(fields), Selection(**view))
        except PolicyError as error:
            located = self._error(
                self._advice(error, fields), *place, names.get("policy") or error.field or ""
            )
            if error.reason != Reason.UNREBUILDABLE_STRATEGY or error.message.startswith("unknown strategy"):
                raise located from None
            written = " ".join(
                str(v) if fold(k) in ("policy", "strategy") else f"{k}={v}" for k, v in fields.items()
            )
            return Side(None, Selection(**view), ReplayRefusedError(error.reason, located.message), written)

    @staticmethod
    def _advice(error: PolicyError, fields: Mapping[str, Any]) -> str:
        """The grammar knows nothing of `where` and its kind, so it cannot suggest them."""
        for name in fields:
            near = get_close_matches(fold(name)[:60], (*_VIEW, "policy", "strategy"), n=1, cutoff=0.7)
            if near and near[0] != fold(name):
                return f"unknown field {name[:60]!r}; did you mean {near[0]}?"
        return error.message

    def _error(self, problem: str, *place: str) -> PolicyError:
        """Finds the line by looking for each name in turn, which serves YAML, JSON and TOML alike."""
        text, position = re.sub(r"(?m)^\s*#.*", lambda comment: "\n" * comment[0].count("\n"), self.text), 0
        for name in filter(None, place):
            named = re.compile(rf"""(?<![\w/-]){re.escape(name)}["']?\s*[:=.\]]""").search(text, position)
            position = named.start() if named else position
        line = f", line {text.count(chr(10), 0, position) + 1}" if text else ""
        return PolicyError(f"{self.name}{line}, {'.'.join(filter(None, place))[:200]}: {problem}")
