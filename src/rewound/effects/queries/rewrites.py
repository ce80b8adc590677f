"""Answers the statements of one run that its recording lacks, and keeps account of what that rests on."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from rewound.effects.codec import Tree, canonical, identity
from rewound.effects.gateway import Stub
from rewound.effects.queries import rows, syntax
from rewound.effects.queries.columns import Added, Plan, UnjustifiedError, plan
from rewound.effects.queries.findings import (
    ASSUMED,
    DoubtError,
    Queries,
    QueryChange,
    is_query,
    is_read,
    statement,
)
from rewound.effects.queries.syntax import Column, Nodes
from rewound.effects.recording import ROOT_TASK, Call, Recording
from rewound.effects.secrets.fitting import Fitter

FROM_DATABASE = -2  # In place of a call's index in the recording.
_ENDS = ("commit", "rollback")
_MOST_COMPARED = 50


class Answered(NamedTuple):
    call: Call  # With the new request, masked, and its answer.
    origin: int  # The index of the recorded call whose place it takes.
    plan: Plan | None = None
    after: int = -1  # For a new call, the index of the last recorded one before it.


class Rewrites:
    """`values` are those of `--column`. `scratch` comes from `scratch.opener`, if there is a database."""

    def __init__(
        self, recording: Recording, values: Mapping[str, Tree], scratch: Callable[[str, Any], Any] | None
    ) -> None:
        self._recording, self._open_scratch = recording, scratch
        self._values = {Column(*name.rsplit(".", 1)): value for name, value in values.items()}
        self._scratch: Any = None
        self._served: list[bool] = []
        self._assumed: set[Column] = set()
        self._overwritten: set[Column] = set()
        self._doubt: str | None = None
        self.answered: list[Answered] = []

    def serve_for(self, calls: list[Call], served: list[bool], masker: Fitter) -> None:
        """Takes the responder's own lists."""
        self._calls, self._served, self._masker = calls, served, masker

    def answer(self, call: Call, masked: Tree, stub: Stub | None) -> Answered | None:
        """`call` has the request as the app made it."""
        if call.port not in syntax.PORTS or stub is None:
            return None
        found = None
        try:
            if is_query(call) and statement(call.request):
                found = self._from_recording(call, masked, stub) or self._from_database(call, masked, stub)
            elif self._ends_a_new_transaction(call):
                found = self._new(replace(call, answer=stub("0")))
        except DoubtError as doubt:
            self._doubt = self._doubt or str(doubt)
        except (LookupError, TypeError, AttributeError, ValueError):
            return None  # A recorded call is not as an adapter writes it. The app must not take that for its own error.
        if found:
            self.answered.append(found)
            if found.origin != FROM_DATABASE:
                self._served[found.origin] = True
        return found

    @cached_property
    def _by_statement(self) -> dict[tuple[str, ...], dict[str, list[int]]]:
        """The recorded statements' indexes, by their kind and then by their text."""
        found: dict[tuple[str, ...], dict[str, list[int]]] = {}
        for at, call in enumerate(self._calls):
            if is_query(call) and not call.cancelled and call.error is None:
                found.setdefault(_kind(call), {}).setdefault(statement(call.request), []).append(at)
        return found

    def _from_recording(self, call: Call, masked: Tree, stub: Stub) -> Answered | None:
        found = []
        for text, indexes in self._by_statement.get(_kind(call), {}).items():
            for at in indexes:
                if not self._served[at] and (how := self._plan(self._calls[at], text, call)):
                    recorded = self._calls[at].request
                    as_recorded = _translated(call.request, recorded, how.binds, call.port)
                    if as_recorded and identity(self._masker.fit_any([recorded], as_recorded)) == identity(
                        recorded
                    ):
                        found.append((self._calls[at].task != call.task, at, how))
                        break
        if not found:
            return None
        _, at, how = min(found, key=lambda each: each[:2])
        recorded_call = self._calls[at]
        masked = (
            _translated(recorded_call.request, masked, [pair[::-1] for pair in how.binds], call.port)
            or masked
        )
        answered = replace(recorded_call, request=masked, site=call.site)
        if how.added - self._values.keys() and (real := self._if_reproduced(call, at, stub)):
            return Answered(replace(answered, answer=real), at)
        answer = self._with_assumptions(recorded_call, how)
        for column, value in how.written:
            if any(each != self._values.get(column) for each in _values_of(value, call.request)):
                self._overwritten.add(column)
        if stale := how.added & self._overwritten:
            raise DoubtError(
                f"The new column {min(stale)} is read after it was set to another value than the assumed one. "
                f"If it always has that value, give it: --column {min(stale)}=VALUE."
            )
        self._assumed |= how.added | {column for column, _ in how.written}
        return Answered(replace(answered, answer=answer), at, how)

    @staticmethod
    def _plan(recorded: Call, text: str, call: Call) -> Plan | None:
        result = rows.result_of(recorded.answer)
        names = tuple(result["columns"]) if result and "*" in text else ()
        how = plan(text, statement(call.request), call.port, names)
        if how is None or "cursor" in call.request:
            return None
        if "error" in recorded.answer:  # Any other may have been about the very column that is gone.
            is_constraint = re.search(b"Integrity|Violation", canonical(recorded.answer["error"]))
            return how if is_constraint and not call.reads else None
        return how if how.outputs is None or (result and len(result["values"]) == how.width) else None

    def _with_assumptions(self, recorded: Call, how: Plan) -> Tree:
        if how.outputs is None or "error" in recorded.answer:
            return recorded.answer
        for added in (output.origin for output in how.outputs):
            if isinstance(added, Added) and added.replaces and added.column not in self._values:
                raise DoubtError(
                    f"{added.column} takes another column's place, so it may have that one's values. "
                    f"Use --database URL or, if it is new, --column {added.column}=NULL."
                )
        try:
            return rows.projected(recorded.answer, how.outputs, self._values, recorded.port)
        except UnjustifiedError:
            raise DoubtError(
                "The recorded rows do not say which of them have a --column's value, and which an outer join "
                "left NULL. Use --database URL in its place."
            ) from None

    def _scratch_for(self, call: Call, stub: Stub) -> Any:
        if self._open_scratch is None:
            return None
        # A statement's stub is a method of its adapter's `Exchange`.
        self._scratch = self._open_scratch(call.port, stub.__self__.session)  # type: ignore[attr-defined]
        return self._scratch

    def _if_reproduced(self, call: Call, at: int, stub: Stub) -> Tree:
        """A column's real values are better than assumed ones."""
        with suppress(DoubtError):
            scratch = self._scratch_for(call, stub) if call.reads else None
            if scratch and scratch.reproduces(at):
                return self._read(scratch, call) | {"transaction": self._calls[at].answer["transaction"]}
        return None

    def _from_database(self, call: Call, masked: Tree, stub: Stub) -> Answered | None:
        if not call.reads:
            return None
        if (scratch := self._scratch_for(call, stub)) is None:
            raise DoubtError("No recorded rows answer this read. To go on past it, add --database URL.")
        database = call.request.get("database")
        alike = (each for each in self._calls if each.port == call.port and is_query(each))
        if (
            fellow := next((each for each in alike if each.request.get("database") == database), None)
        ) is None:
            raise DoubtError(
                f"The recording has no query of {database}, by which to check the scratch database."
            )
        if identity(self._masker.mask(call.request)) != identity(call.request):
            raise DoubtError(
                "A changed read has a secret from configuration, which the database may not share."
            )
        call = replace(call, answer=self._read(scratch, call) | {"transaction": stub("0")["transaction"]})
        scratch.rely_on(call)
        return self._new(replace(call, request=masked, manner=fellow.manner))

    def _read(self, scratch: Any, call: Call) -> Tree:
        answer = scratch.answer(call, self._made())
        self._masker.mask(answer)  # It meets the database's secrets, so that no report shows them.
        return answer

    def _made(self) -> Iterator[Call]:
        return (call for call, served in zip(self._calls, self._served, strict=True) if served)

    def _new(self, call: Call) -> Answered:
        last = max((at for at, served in enumerate(self._served) if served), default=-1)
        return Answered(call, FROM_DATABASE, after=last)

    def _ends_a_new_transaction(self, call: Call) -> bool:
        """A new read may have opened one, which wrote nothing."""
        return call.operation in _ENDS and call.reads and self.uses_the_database

    @property
    def uses_the_database(self) -> bool:
        return any(each.origin == FROM_DATABASE for each in self.answered)

    def findings(self, *, reached_the_end: bool) -> tuple[Queries, bool]:
        """After the run. The flag says whether the answers that it was given count."""
        before = sum(map(is_query, self._recording.calls))
        if not (self.answered or self._doubt) and all(self._served):
            return Queries(before, before if reached_the_end else None), True
        unchecked, holds = (), True
        try:
            unchecked = self._scratch.prove(self._served, reached_the_end) if self._scratch else ()
        except DoubtError as doubt:
            self._doubt, holds = str(doubt), False
        new = [each.call for each in self.answered if each.origin == FROM_DATABASE and is_query(each.call)]
        after = sum(map(is_query, self._made())) + len(new) if reached_the_end and holds else None
        assumed = {str(column): self._values.get(column) for column in sorted(self._assumed)}
        changes = _merged(self._changes(new, reached_the_end))
        return Queries(before, after, changes, assumed, unchecked, self._doubt), holds

    def _changes(self, new: list[Call], reached_the_end: bool) -> Iterator[QueryChange]:
        for call, origin, how, _ in self.answered:
            if origin != FROM_DATABASE:
                source: Any = "recording" if how else "database"
                yield QueryChange(call.port, self._calls[origin].request, call.request, call.site, source)
        gone = [
            call
            for call, served in zip(self._calls, self._served, strict=True)
            if not served and is_query(call) and call.reads
        ]
        for call in new:
            if (nearest := _nearest(call, gone)) is not None:
                gone = [each for each in gone if each is not nearest]
            yield QueryChange(call.port, nearest and nearest.request, call.request, call.site, "database")
        for call in gone if reached_the_end else ():
            yield QueryChange(call.port, call.request, None, call.site)

    def amended(self, *, keep_unserved: bool = False) -> Recording:
        """The recording as the changed code would have made it."""
        recording = self._recording
        slots = [
            [call] if served or keep_unserved or not is_read(call) else []
            for call, served in zip(recording.calls, self._served, strict=True)
        ]
        first: list[Call] = []
        for call, origin, how, after in self.answered:
            if origin == FROM_DATABASE:
                tick = max((each.ended for each in recording.calls[: after + 1]), default=0)
                task = call.task if call.task in recording.tasks else ROOT_TASK
                answer = self._masker.mask(call.answer)
                (slots[after] if after >= 0 else first).append(
                    replace(call, answer=answer, task=task, began=tick, ended=tick)
                )
            else:
                recorded = recording.calls[origin]  # Its answer has none of this process's secrets.
                answer = self._with_assumptions(recorded, how) if how else self._masker.mask(call.answer)
                slots[origin][0] = replace(recorded, request=call.request, answer=answer)
        notes = recording.notes
        if self._assumed:
            notes = notes | {ASSUMED: sorted({*notes.get(ASSUMED, ()), *map(str, self._assumed)})}
        return replace(recording, calls=[call for slot in (first, *slots) for call in slot], notes=notes)


def _kind(call: Call) -> tuple[str, ...]:
    text = statement(call.request)
    return call.port, call.operation, text.partition(" ")[0].lower(), *syntax.tables(text, call.port)[:1]


def _translated(source: Tree, like: Tree, pairs: list[tuple[Any, Any]], port: str) -> Tree:
    """`source` as a request of the statement in `like`. Each pair has a parameter of `like`, and one of `source`.

    None if the parameters do not fit the texts, or if two that should be one differ.
    """
    if "rows" in like or "rows" in source:
        key, sides = "rows", (like.get("rows"), source.get("rows"))
    else:
        key, sides = "params", ([like.get("params", [])], [source.get("params", [])])
    if type(sides[0]) is not list or type(sides[1]) is not list or len(sides[0]) != len(sides[1]):
        return None
    used = [set(syntax.binds(syntax.parse(statement(each), port))) for each in (like, source)]
    filled = []
    for both in zip(*sides, strict=True):
        old, new = (dict(enumerate(each)) if type(each) is list else each for each in both)
        if not (used[0] <= old.keys() and used[1] <= new.keys()):
            return None
        # A driver may fill in a parameter between quotes too.
        spare = [
            {name: value for name, value in its.items() if name not in keys}
            for its, keys in zip((old, new), used, strict=True)
        ]
        row = old | {own: new[other] for own, other in pairs}
        if spare[0] != spare[1] or any(identity(row[own]) != identity(new[other]) for own, other in pairs):
            return None
        filled.append(list(row.values()) if type(both[0]) is list else row)
    request = {name: value for name, value in source.items() if name != key} | {"sql": like["sql"]}
    return request | {key: filled if key == "rows" else filled[0]} if key in like else request


def _values_of(value: Nodes, request: Tree) -> list[Tree]:
    """What a column is set to in each row. An expression stands for itself, and so equals no value."""
    first, rest = value[0] if value else None, value[1:]
    if rest and not syntax.word(rest[0]).startswith("::"):
        return [value]
    if type(first) is syntax.Bind:
        return [row[first.key] for row in request.get("rows", [request.get("params")])]
    is_literal = syntax.word(first) in ("null", "true", "false") or syntax.word(first)[:1] in tuple(
        "'0123456789"
    )
    return [rows.value_of(str(first)) if is_literal else value]


def _nearest(call: Call, among: list[Call]) -> Call | None:
    """For the report, the read that this one is most likely a rewrite of."""
    kind, own = _kind(call), statement(call.request).split()
    alike = {statement(each.request): each for each in reversed(among) if _kind(each) == kind}
    texts = list(alike)[-_MOST_COMPARED:]
    best = max(
        reversed(texts), key=lambda text: SequenceMatcher(None, own, text.split()).quick_ratio(), default=None
    )
    return None if best is None else alike[best]


def _merged(changes: Iterator[QueryChange]) -> tuple[QueryChange, ...]:
    """Those that differ only in their parameters are counted as one."""
    first: dict[object, QueryChange] = {}
    times: Counter[object] = Counter()
    for change in changes:
        key = statement(change.recorded), statement(change.replayed), change.site, change.answered_from
        first.setdefault(key, change)
        times[key] += 1
    return tuple(replace(change, times=times[key]) for key, change in first.items())
