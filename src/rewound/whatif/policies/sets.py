"""Limits that act together, as one policy: a request gets one verdict from all of them."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from rewound.limiter import PolicyError, Spec, Strategy, build_strategy
from rewound.limiter.decision import MAX
from rewound.limiter.fields import suggestion
from rewound.limiter.grammar import assemble
from rewound.limiter.model import NEVER, Model, Transition
from rewound.limiter.strategies.penalties import is_penalised
from rewound.traffic import Selection
from rewound.traffic.options import Clients

TOGETHER = ("all-or-nothing", "in-order", "independent")
_USUAL = {"nginx": "all-or-nothing", "drf": "independent", "haproxy": "independent"}


@dataclass(frozen=True)
class Limit:
    name: str
    spec: Spec
    selection: Selection
    zone: str  # limits of one zone share each key's state
    dry_run: bool = False
    holds: bool = False  # it counts the requests in progress, once the others have admitted and delayed them
    scope: str = ""  # in an nginx.conf, the blocks that apply it
    places: tuple[str, ...] = ()  # and the file and line of its zone, then of each such directive


@dataclass(frozen=True)
class Limits:
    members: tuple[Limit, ...]
    title: str
    together: str | None = None  # None for the members' usual way
    routing: Selection | None = (
        None  # its key lists the members that each request meets; else their `where` does
    )
    clients: Selection = field(default_factory=Clients)
    notes: tuple[str, ...] = ()
    focus: tuple[int, ...] = ()  # the members that a bare field, or a whole policy, stands for


class LimitSet(Spec):
    """Goes wherever a policy does. Only a `JointWorkload` can run it."""

    def __init__(self, content: Limits) -> None:
        super().__init__(_SET, [{}], [{}])
        self.content, self.members = content, content.members
        self.names = list(dict.fromkeys(member.name for member in self.members))
        kinds = {each.spec.strategy for each in self.members if not each.holds} - {"none"}
        usual = _USUAL.get(kinds.pop()) if len(kinds) == 1 else None
        self.together = content.together or usual or "in-order"
        zones: dict[str, Limit] = {}
        for member in self.members:
            if self.together == "all-or-nothing" and is_penalised(member.spec):
                raise PolicyError(
                    f"under all-or-nothing a denial changes nothing, so {member.name} can neither ban nor "
                    "count it; set together: in-order"
                )
            first = zones.setdefault(member.zone, member)
            if _zone_settings(first) != _zone_settings(member):
                raise PolicyError(
                    f"{first.name} and {member.name} share a zone, so they need one policy and key; "
                    "under nginx only the burst and the delay may differ"
                )
        self.zones = list(zones)

    @cached_property
    def digest(self) -> str:
        """Names play no part."""
        members = [
            (each.spec.digest, each.selection, self.zones.index(each.zone), each.dry_run)
            for each in self.members
        ]
        return hashlib.sha256(repr((self.together, self.content.routing, members)).encode()).hexdigest()[:12]

    @property
    def selections(self) -> list[Selection]:
        return [*filter(None, [self.content.routing]), *(member.selection for member in self.members)]

    @property
    def focused(self) -> Limit | None:
        return self.members[self.content.focus[0]] if self.content.focus else None

    def named(self, name: str) -> tuple[int, ...]:
        if name not in self.names:
            raise PolicyError(
                f"{self.content.title} has no limit {name[:60]!r}; {suggestion(name[:60], self.names)}"
            )
        return tuple(index for index, member in enumerate(self.members) if member.name == name)

    def focusing(self, members: tuple[int, ...]) -> "LimitSet":
        return LimitSet(replace(self.content, focus=members))

    def owners(self, written: str) -> tuple[tuple[int, ...], str]:
        """The members that a field such as `api.burst` is of, and the field's own name."""
        if name := owner_of(written, self.names):
            return self.named(name), written.removeprefix(f"{name}.")
        every = tuple(index for index, member in enumerate(self.members) if not member.holds)
        return self.content.focus or every, written

    def with_specs(self, specs: Mapping[int, Spec]) -> "LimitSet":
        """The other members of a changed one's zone follow it."""
        leaders = {self.members[index].zone: spec for index, spec in specs.items()}
        members = tuple(
            replace(each, spec=specs.get(index) or _following(each, leaders.get(each.zone)))
            for index, each in enumerate(self.members)
        )
        return LimitSet(replace(self.content, members=members))

    def with_focused(self, spec: Spec) -> "LimitSet":
        return self.with_specs(dict.fromkeys(self.content.focus, spec))

    def __str__(self) -> str:
        return str(self.focused.spec) if self.focused else self.content.title

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker only looks its verdicts up."""
        return _hollow, (self.digest,)


def _hollow(digest: str) -> LimitSet:
    hollow = LimitSet(Limits((), ""))
    hollow.__dict__["digest"] = digest
    return hollow


def write_route(route: tuple[int, ...] | str) -> str:
    """As a key: the members that a request meets, or why that cannot be known."""
    return f"?{route}" if isinstance(route, str) else "\0" + ",".join(map(str, route))


def read_route(key: str) -> tuple[int, ...] | str:
    return key[1:] if key.startswith("?") else tuple(int(each) for each in key[1:].split(",") if each)


def owner_of(written: str, names: Collection[str]) -> str | None:
    return max((name for name in names if written.startswith(f"{name}.")), key=len, default=None)


def _zone_settings(limit: Limit) -> object:
    spec, key = limit.spec, (limit.selection.key or "").replace(" ", "")
    if spec.strategy == "nginx":
        return key, [(each["limit"], each["period"]) for each in spec.limits]
    return key, limit.holds or spec


def _following(member: Limit, leader: Spec | None) -> Spec:
    spec = member.spec
    if leader is None or member.holds:
        return spec
    if not (leader.strategy == spec.strategy == "nginx" and len(leader.limits) == len(spec.limits)):
        return leader
    rates = ({name: each[name] for name in ("limit", "period")} for each in leader.limits)
    return assemble(
        spec.model, [{**own, **rate}.items() for own, rate in zip(spec.given, rates, strict=True)]
    )


def _never(*_: object) -> Any:
    raise PolicyError("limits that act together need logs; for a trace, pick one of them with --name")


def _build(limits: Spec) -> Strategy:
    assert isinstance(limits, LimitSet)
    strategies = [build_strategy(member.spec) for member in limits.members]
    is_named = len(limits.names) > 1
    notes = [
        f"{member.name}: {note}" if is_named and not all(note in each.notes for each in strategies) else note
        for member, strategy in zip(limits.members, strategies, strict=True)
        for note in strategy.notes
    ]
    return Strategy(
        limits,
        Transition(_never, lambda params, state: NEVER),
        (),
        (),
        limit=MAX,
        window_ms=min((each.window_ms for each in strategies if each.window_ms), default=None),
        ttl_ms=max((each.ttl_ms for each in strategies), default=0),
        reports_remaining=bool(limits.focused and build_strategy(limits.focused.spec).reports_remaining),
        delays=any(each.delays for each in strategies) or not strategies,
        keys_interact=True,
        notes=tuple(dict.fromkeys((*limits.content.notes, *notes))),
    )


_SET = Model("set", {}, _build)
