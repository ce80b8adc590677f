"""Works out each named policy's two sides: what it is before a change, and what after."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from rewound.limiter import PolicyError, parse_spec
from rewound.traffic import Selection
from rewound.traffic.errors import misused
from rewound.whatif.policies.candidates import Candidate, Edit, Swap
from rewound.whatif.policies.files import Side, named_policies
from rewound.whatif.results.plan import PolicyPlan
from rewound.whatif.workloads.workload import Workload

_NO_LIMIT = parse_spec("none")


class _Given:
    """What was given for one side of the change: a policy file, one policy for every name, or nothing."""

    def __init__(self, policy: Any) -> None:
        self.named: Mapping[str, Side] | None = named_policies(policy)
        self.is_absent = policy is None
        self.single = None if self.is_absent or self.named is not None else Side(parse_spec(policy))

    def side(self, name: str) -> Side | None:
        return self.single if self.named is None else self.named.get(name)

    def lacks(self, name: str) -> bool:
        return self.named is not None and name not in self.named

    def own_view(self, name: str) -> Selection | None:
        """Only an entry in a policy file says which traffic it sees."""
        return self.named[name].selection if self.named and name in self.named else None


class Pairing:
    def __init__(self, current: Any, candidate: Any, edits: Iterable[Edit] = ()) -> None:
        if isinstance(candidate, Edit | list | tuple):
            candidate = Candidate("", candidate)
        if isinstance(candidate, Candidate):
            candidate, edits = candidate.policy, [*candidate.edits, *edits]
        self._edits = list(edits)
        if candidate is None and not self._edits:
            raise misused("there is no change to plan; give --to, --set or --scale")
        self._before, self._after = _Given(current), _Given(candidate)
        self.is_named = self._before.named is not None or self._after.named is not None
        self.names = list({**(self._before.named or {}), **(self._after.named or {})})
        if self.is_named and not self.names:
            raise PolicyError("the policy files name no policy; add one under `limiters`")

    @property
    def borrows_key_or_cost(self) -> bool:
        """A limit given as text stands against a policy file that counts in a way of its own."""
        text = self._before.single or self._after.single
        views = [side.selection for side in (self._before.named or self._after.named or {}).values()]
        return bool(text and text.spec != _NO_LIMIT and any(view.key or view.cost for view in views))

    def pair(self, name: str, trace: Workload | None = None) -> PolicyPlan:
        """The policy's two sides, with no figures yet."""
        added, removed = self._before.lacks(name), self._after.lacks(name)
        view_before, view_after = self._before.own_view(name), self._after.own_view(name)
        recorded = trace.recorded if trace and not added else None
        before = self._before.side(name) or Side(recorded or _NO_LIMIT)
        after = self._after.side(name) or (Side(_NO_LIMIT) if removed else before)
        before = replace(before, selection=view_before or view_after or Selection())
        after = replace(after, selection=view_after or view_before or Selection())
        edits = self._edits_of(name)
        if edits and after.spec:
            try:
                after = replace(after, spec=Candidate(name, *edits).resolve(after.spec))
            except PolicyError as error:
                raise (PolicyError(f"{name}: {error.message}") if self.is_named else error) from None
        refusal = before.refusal or after.refusal
        if added or removed:
            return PolicyPlan(name, "added" if added else "removed", before, after, refusal=refusal)
        # An edit of a policy that does not build leaves its digest alone, and is a change all the same.
        is_changed = before.digest != after.digest or (edits and not after.spec)
        return PolicyPlan(name, "changed" if is_changed else "unchanged", before, after, refusal=refusal)

    def pair_without_trace(self, name: str) -> PolicyPlan:
        if not self._before.is_absent:
            return self.pair(name)
        unknown = Side(None, written="(as recorded)")
        return PolicyPlan(name, "changed", unknown, self._after.side(name) or unknown)

    def _edits_of(self, name: str) -> list[Edit]:
        """`api.limit` is the limit of the policy `api`; a bare `limit` is that of every policy that stays."""
        edits: list[Edit] = []
        removed = self._after.lacks(name)
        for edit in self._edits:
            if isinstance(edit, Swap) or (owner := self._owner(edit.field)) is None:
                edits += [] if removed else [edit]
            elif owner == name and removed:
                raise PolicyError(
                    f"{edit.field} edits {name}, which the new policy file removes; drop the edit"
                )
            elif owner == name:
                edits.append(replace(edit, field=edit.field.removeprefix(f"{name}.")))
        return edits

    def _owner(self, field: str) -> str | None:
        return max((name for name in self.names if field.startswith(f"{name}.")), key=len, default=None)
