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
from typing import TYPE_CHECKING, Any

from rewound.limiter import PolicyError, Spec, parse_spec
from rewound.limiter.catalog import is_rebuildable_strategy
from rewound.limiter.fields import fold, suggestion
from rewound.refusal import Reason, ReplayRefusedError
from rewound.traffic import Selection
from rewound.traffic.errors import misused
from rewound.traffic.options import ByNetwork, UserOrAddress
from rewound.whatif.policies.sets import TOGETHER, Limit, Limits, LimitSet

if TYPE_CHECKING:
    from rewound.whatif.policies.nginx import NginxConfig

MAX_FILE_BYTES = 1 << 20
MAX_POLICIES = 1000
_VIEW = ("key", "cost", "where")
_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".conf")
_NGINX = re.compile(
    rb"(?m)^# configuration file .+:"
    rb"|^[^#\n]*?(?<![\w-])(?:(?:http|server|events)\s*\{|limit_(?:req|conn)(?:_zone)?\s+[^\s:=])"
)


@dataclass(frozen=True)
class Side:
    """One policy before or after the change. One that cannot be replayed has a `refusal` and no `spec`."""

    spec: Spec | None
    selection: Selection = field(default_factory=Selection)
    refusal: ReplayRefusedError | None = None
    written: str = ""
    zone: str | None = None

    def __str__(self) -> str:
        return self.written or str(self.spec)

    @property
    def view(self) -> list[list[str]]:
        """The words of its `key`, `cost` and `where`, whatever the spaces between them."""
        texts = (getattr(self.selection, name) or "" for name in _VIEW)
        return [re.findall(r"""'[^']*'|"[^"]*"|\w+|\S""", text) for text in texts]

    @property
    def digest(self) -> str:
        if self.spec and not (any(self.view) or self.written or self.zone):
            return self.spec.digest
        meaning = self.written or (self.spec and self.spec.digest)
        return content_hash([meaning, self.view, *filter(None, [self.zone])])


def content_hash(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class PolicyFile:
    title: str
    sides: Mapping[str, Side]
    together: str | None = None

    def limits(self, writer: object = None) -> LimitSet:
        """Without the policies that cannot be replayed."""
        members = tuple(
            Limit(name, side.spec, as_counted(side.spec, side.selection), side.zone or name)
            for name, side in self.sides.items()
            if side.spec
        )
        notes = tuple(
            f"{name} cannot be replayed, and is left out."
            for name, side in self.sides.items()
            if side.refusal
        )
        return LimitSet(Limits(members, self.title, self.together, notes=notes))


IPV6_BITS = {"express-rate-limit": 56, "django-ratelimit": 64}


def as_counted(spec: Spec | None, selection: Selection) -> Selection:
    """DRF counts an anonymous request by its address, and two other libraries an IPv6 client by its network."""
    if spec is None or type(selection) is not Selection:
        return selection
    if spec.strategy in IPV6_BITS and selection.key is None:
        return ByNetwork(**vars(selection), bits=IPV6_BITS[spec.strategy])
    return UserOrAddress(**vars(selection)) if spec.strategy == "drf" else selection


def named_policies(policy: object, assume: Sequence[str] = ()) -> "PolicyFile | NginxConfig | None":
    """The policies of a file, or of a mapping with `limiters`. None if `policy` is a single one."""
    if isinstance(policy, Mapping) and "limiters" in policy:
        return _Document("the policies", "").read(policy)
    if isinstance(policy, os.PathLike) or (isinstance(policy, str) and _names_a_file(policy)):
        return _read_file(Path(policy), assume)
    return None


def read_limits(policy: Any, assume: Sequence[str] = ()) -> Any:
    """A policy file or an nginx.conf as one policy, whose limits act together. Any other policy stays as it is."""
    return one_view([None, policy], None, assume, whole=True)[0][1]


def one_view(
    policies: Sequence[Any],
    name: str | None,
    assume: Sequence[str] = (),
    *,
    alone: bool = False,
    whole: bool = False,
) -> tuple[list[Any], Selection]:
    """The policies, each file as one, and the requests to report on. The first is the one in force, or None.

    With `name`, the requests are those of that limit, and policy text stands for it. With `alone`, as for a trace,
    a file gives only that limit. With `whole`, even a file of one policy is a set, and so brings its own view.
    """
    files = [named_policies(policy, assume) for policy in policies]
    if not any(files):
        if name is not None:
            raise misused("--name picks a policy from a policy file, and none was given")
        return list(policies), Selection()
    if not whole and all(
        isinstance(each, PolicyFile) and (alone or len(each.sides) == 1) for each in files if each
    ):
        sides = [_pick(each, name) if isinstance(each, PolicyFile) else None for each in files]
        if len(views := {side.selection for side in sides if side}) == 1:
            return [
                side.spec if side else text for side, text in zip(sides, policies, strict=True)
            ], views.pop()
    writer = None if isinstance(files[0], PolicyFile) else files[0]
    sets = [each.limits(writer) if each else None for each in files]
    views = set()
    for each in (each for each in files if isinstance(each, PolicyFile)):
        for side in [_pick(each, name)] if name else each.sides.values():
            if side.refusal:
                raise side.refusal
            views |= {as_counted(side.spec, side.selection)} if name else set()
    if name is None:
        return [limits or text for limits, text in zip(sets, policies, strict=True)], Selection()
    sets = [limits and limits.focusing(limits.named(name)) for limits in sets]
    first = next(filter(None, sets))
    focused = [
        limits or first.with_focused(parse_spec("none" if text is None else text))
        for limits, text in zip(sets, policies, strict=True)
    ]
    return list(focused), views.pop() if len(views) == 1 else Selection()


def _pick(file: PolicyFile, name: str | None) -> Side:
    named = file.sides
    side = next(iter(named.values())) if name is None and len(named) == 1 else named.get(name or "")
    if side is None:
        choices = suggestion(name or "", named)
        raise misused(f"this takes one policy of {file.title}; pick it with --name: {choices}")
    if side.refusal:
        raise side.refusal
    return side


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(_SUFFIXES) or (os.path.exists(text) and not is_rebuildable_strategy(text))


def _read_file(path: Path, assume: Sequence[str]) -> "PolicyFile | NginxConfig":
    import yaml

    with path.open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    is_listed = re.search(rb"(?im)^\W*limiters\b\W*?[:.\]=]", content)
    if not is_listed and (path.suffix.lower() == ".conf" or _NGINX.search(content)):
        from rewound.whatif.policies.nginx import NginxConfig

        return NginxConfig(path, assume, content)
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

    def read(self, data: object) -> PolicyFile:
        top = (
            {fold(str(name)): (str(name), value) for name, value in data.items()}
            if isinstance(data, Mapping)
            else {}
        )
        for written, _ in (
            item for name, item in top.items() if name not in ("limiters", "together", "version")
        ):
            if not written.startswith(("x-", ".")):
                raise self._error(
                    f"unknown section; {suggestion(written[:60], ['limiters', 'together'])}", written
                )
        section, limiters = top.get("limiters", ("limiters", None))
        if not isinstance(limiters, Mapping):
            raise self._error(
                "expected named policies, as in `limiters: {api: {policy: gcra 100/1m}}`", section
            )
        if len(limiters) > MAX_POLICIES:
            raise self._error(f"the most is {MAX_POLICIES:,} policies; split the file", section)
        sides = {str(name): self._side(entry, section, str(name)) for name, entry in limiters.items()}
        written, together = top.get("together", ("", None))
        modes = {fold(mode): mode for mode in TOGETHER}
        if together is not None and fold(str(together)) not in modes:
            raise self._error(f"expected one of {', '.join(TOGETHER)}", written)
        return PolicyFile(self.name, sides, together and modes[fold(str(together))])

    def _side(self, entry: object, *place: str) -> Side:
        entry = {"policy": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, Mapping):
            raise self._error("expected policy text, or a mapping with `policy` or `strategy`", *place)
        view, fields = {}, {}
        for name, value in ((str(name), value) for name, value in entry.items()):
            if fold(name) not in (*_VIEW, "zone"):
                fields[name] = value
                continue
            if isinstance(value, list) and fold(name) != "where" and all(isinstance(v, str) for v in value):
                value = ("," if fold(name) == "key" else "+").join(value)
            if not isinstance(value, str) or not value.strip():
                raise self._error("expected text, as on the command line", *place, name)
            view[fold(name)] = value.strip()
        zone, selection = view.get("zone"), Selection(*map(view.get, _VIEW))
        fields.pop("prefix", None)  # it changes no decision
        names = {fold(name): name for name in fields}
        for name in (name for name in fields if "policy" in names and name != names["policy"]):
            advice = suggestion(name[:60], _VIEW)
            raise self._error(f"beside `policy`, fields belong in its text; {advice}", *place, name)
        try:
            return Side(parse_spec(fields), selection, zone=zone)
        except PolicyError as error:
            located = self._error(
                self._advice(error, fields), *place, names.get("policy") or error.field or ""
            )
            if error.reason != Reason.UNREBUILDABLE_STRATEGY or error.message.startswith("unknown strategy"):
                raise located from None
            written = " ".join(
                str(v) if fold(k) in ("policy", "strategy") else f"{k}={v}" for k, v in fields.items()
            )
            return Side(None, selection, ReplayRefusedError(error.reason, located.message), written)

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
