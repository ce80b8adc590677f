"""Shows that two statements differ only in their columns, and so touch the same rows in the same order.

Everything outside the lists of columns must be written alike. The checks here are for the ways in which such a list
reaches the rest: DISTINCT, aggregates, positions and aliases in ORDER BY and GROUP BY, and subqueries in FROM.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from rewound.effects.queries import syntax
from rewound.effects.queries.syntax import Column, Nodes, Source, name, split, word, words

# Bare words that look like a column, and are none that a migration adds.
_NOT_COLUMNS = words(
    "null true false default user rowid oid _rowid_ ctid xmin xmax cmin cmax tableoid localtime localtimestamp "
    "current_date current_time current_timestamp current_user session_user current_role current_schema "
    "current_catalog utc_date utc_time utc_timestamp not distinct binary"
)
# These give one value for each row, so that leaving one out changes no other.
_SCALAR = words(
    "cast coalesce nullif ifnull lower upper length trim substr substring concat abs round date extract "
    "strftime to_char json_extract varchar numeric case when then else and or not in exists where on from select"
)
_CONSTRAINTS = words(
    "not default unique primary check generated as references constraint foreign key index like exclude"
)
_PER_GROUP = words(
    "count sum avg"
)  # In SQLite, min and max also choose the row that other columns come from.


class UnjustifiedError(Exception):
    """More than columns changed."""


class Added(NamedTuple):
    """A column that the recorded statement lacks."""

    column: Column
    # For a table that an outer join may leave out: a recorded column that is NULL just then, or -1 if there is none.
    witness: int | None = None
    replaces: bool = False  # Another column of its table is gone, and this may be that one under a new name.


class Output(NamedTuple):
    origin: int | Added  # A recorded column's place, or else what is new.
    name: str | None  # None for the recorded one's.
    qualifier: str


@dataclass
class Plan:
    """How to answer the new statement from the recorded one."""

    outputs: list[Output] | None = None  # None if it returns what the recorded one did.
    width: int = 0  # Of the recorded rows.
    binds: list[tuple[int | str, int | str]] = field(default_factory=list)  # Recorded and new: must be equal.
    written: list[tuple[Column, Nodes]] = field(
        default_factory=list
    )  # New columns, and what they are set to.
    added: set[Column] = field(default_factory=set)  # New columns that are read, in a subquery too.


class _Item(NamedTuple):
    """One entry of a SELECT or a RETURNING. `column` is a source's alias and a name, if it is no more than that."""

    expression: Nodes
    alias: str
    column: tuple[str, str] | None

    @property
    def name(self) -> str:
        return self.alias or (self.column[1] if self.column else "")

    @property
    def meaning(self) -> object:
        return ("column", self.column) if self.column else self.expression


@lru_cache(maxsize=4096)
def plan(recorded: str, new: str, port: str, names: tuple[str, ...] = ()) -> Plan | None:
    """`names` are those of the recorded columns, which say what `*` stood for."""
    old_nodes, new_nodes = syntax.parse(recorded, port), syntax.parse(new, port)
    if not old_nodes or not new_nodes:
        return None
    matcher = _Matcher(port)
    try:
        matcher.statement(old_nodes, new_nodes, names)
    except (UnjustifiedError, ValueError):  # The second is for a part of another length than it should have.
        return None
    return matcher.plan


def _require(condition: object) -> None:
    if not condition:
        raise UnjustifiedError


def _paired(old: Nodes, new: Nodes) -> list[tuple[str, Nodes, Nodes]]:
    before, after = syntax.clauses(old), syntax.clauses(new)
    _require([keyword for keyword, _ in before] == [keyword for keyword, _ in after])
    return [(keyword, was, now) for (keyword, was), (_, now) in zip(before, after, strict=True)]


def _as_plain_insert(nodes: Nodes) -> Nodes:
    """SQLAlchemy numbers the rows of a batch for PostgreSQL. This gives them as plain VALUES.

    INSERT INTO t (a) SELECT p0::INT FROM (VALUES (?, 0), (?, 1)) AS imp_sen(p0, sen_counter) ORDER BY sen_counter
    """
    if word(nodes[0]) != "insert" or "imp_sen" not in nodes:
        return nodes
    start, at = nodes.index("SELECT") if "SELECT" in nodes else 0, nodes.index("imp_sen")
    items, (keyword, *rows) = split(nodes[start + 1 : at - 3]), nodes[at - 2]
    _require(start and keyword == "VALUES" and nodes[at + 2 : at + 5] == ("ORDER", "BY", "sen_counter"))
    _require(split(nodes[at + 1]) == [*(item[:1] for item in items), ("sen_counter",)])
    plain: list[object] = []
    for number, (row,) in enumerate(split(tuple(rows))):
        *cells, counter = split(row)
        _require(counter == (str(number),))
        parts = [node for cell, item in zip(cells, items, strict=True) for node in (",", *cell, *item[1:])]
        plain += [",", tuple(parts[1:])]
    return (*nodes[:start], keyword, *plain[1:], *nodes[at + 5 :])


def _bare_names(nodes: Nodes) -> set[str]:
    """The names that have no dot on either side."""
    tokens = ["", *syntax.flat(nodes), ""]
    triples = zip(tokens, tokens[1:], tokens[2:], strict=False)
    return {name(token).lower() for before, token, after in triples if "." not in (before, after)}


class _Matcher:
    def __init__(self, port: str) -> None:
        self.plan, self._port = Plan(), port
        self._subqueries: set[str] = set()  # Those that a WITH names.

    def statement(self, old: Nodes, new: Nodes, names: tuple[str, ...]) -> None:
        old, new = _as_plain_insert(old), _as_plain_insert(new)
        parts = _paired(old, new)
        if self._is_with(parts):
            at = next((at for at, node in enumerate(old) if word(node) == "select"), 0)
            self._same(old[:at], new[:at])
            self._subqueries = {name(node).lower() for node in old[:at]}
            old, new = old[at:], new[at:]
        if syntax.is_select(old):
            old_items, _, self.plan.outputs = self._select(old, new, names)
            self.plan.width = len(old_items)
        elif [word(node) for node in old[:2]] == ["create", "table"]:
            self._definitions(old, new)
        else:
            self._write(parts)

    def _definitions(self, old: Nodes, new: Nodes) -> None:
        """An app may create its tables as it starts. A column with only a type constrains no statement."""
        at = next((at for at, node in enumerate(old) if type(node) is tuple), 0)
        _require(at and len(old) == len(new) and type(new[at]) is tuple)
        self._same(old[:at] + old[at + 1 :], new[:at] + new[at + 1 :])
        for definition in set(split(old[at])) ^ set(split(new[at])):
            _require(_CONSTRAINTS.isdisjoint(map(word, definition)))

    @staticmethod
    def _is_with(parts: list[tuple[str, Nodes, Nodes]]) -> bool:
        keywords = {keyword for keyword, _, _ in parts}
        return parts[0][0] == "with" and keywords.isdisjoint(("insert", "update", "delete"))

    def _same(self, old: Nodes, new: Nodes) -> None:
        _require(old == new)
        self.plan.binds += zip(syntax.binds(old), syntax.binds(new), strict=True)

    def _identifier(self, node: object) -> str:
        """As the server gives it back. To MySQL, what stands in double quotes is a string."""
        if not name(node) or word(node) in _NOT_COLUMNS or (self._port == "mysql" and word(node)[0] == '"'):
            return ""
        return str(node) if self._port != "postgresql" and str(node).isidentifier() else name(node)

    def _item(self, nodes: Nodes, known: dict[str, Source]) -> _Item:
        _require(nodes and nodes[-1] != "*")
        alias = ""
        if len(nodes) > 2 and word(nodes[-2]) == "as":
            nodes, alias = nodes[:-2], self._identifier(nodes[-1])
            _require(alias)
        column = None
        if own := self._identifier(nodes[-1]):
            if nodes[1::2] in ((".",), (".", ".")) and len(nodes) % 2 and name(nodes[-3]) in known:
                column = name(nodes[-3]), own  # A schema may come first.
            elif len(nodes) == 1 and len(known) == 1 and own.lower() not in known:
                column = next(iter(known)), own
        return _Item(nodes, alias, column)

    def _select(
        self, old: Nodes, new: Nodes, names: tuple[str, ...] = ()
    ) -> tuple[list[_Item], list[_Item], list[Output]]:
        (_, old_list, new_list), *rest = _paired(old, new)
        keywords = [keyword for keyword, _, _ in rest]
        _require({"union", "intersect", "except", "into", "select"}.isdisjoint(keywords))
        head = 0
        if is_distinct := bool(old_list) and word(old_list[0]) in ("distinct", "distinctrow"):
            head = 3 if old_list[1:] and word(old_list[1]) == "on" else 1
        joined = next((now for keyword, _, now in rest if keyword == "from"), ())
        known = {source.alias: source for source in syntax.sources(joined)}
        _require(len(known) == len(list(syntax.sources(joined))))
        if old_list[head:] == ("*",) and len(known) == 1:
            quoted = [node for each in names for node in (",", f"`{each}`")]
            old_list = (*old_list[:head], *quoted[1:])
        before, after = (
            [self._item(each, known) for each in split(its[head:])] for its in (old_list, new_list)
        )
        others = tuple(node for keyword, _, now in rest if keyword not in ("order", "group") for node in now)
        derived = self._from(rest, known, new)
        outputs = self._outputs(before, after, known, derived, joined)
        dropped = [item for at, item in enumerate(before) if at not in {output.origin for output in outputs}]
        harmless = _SCALAR | _PER_GROUP if "group" in keywords else _SCALAR
        _require(not (dropped and is_distinct))
        _require(all(syntax.calls(item.expression) <= harmless for item in dropped))
        if "group" not in keywords and not all(syntax.calls(item.expression) <= _SCALAR for item in after):
            # An aggregate has a row even where the table has none.
            outputs = [_unwitnessed(output) for output in outputs]
        self._same(old_list[: min(head, 2)], new_list[: min(head, 2)])
        if head == 3:
            _require(type(old_list[2]) is tuple and type(new_list[2]) is tuple)
            rest.append(("order", ("by", *old_list[2]), ("by", *new_list[2])))
        constant = [
            item.expression for item, out in zip(after, outputs, strict=True) if type(out.origin) is Added
        ]
        for keyword, was, now in rest:
            if keyword in ("order", "group"):
                terms = _terms(was, before, keyword), _terms(now, after, keyword)
                kept = [term for term in terms[1] if keyword == "order" or term not in constant]
                _require(keyword == "order" or not {"rollup", "cube", "sets"} & _bare_names(now))
                self._same(tuple(terms[0]), tuple(kept))
                others += tuple(kept)
            elif keyword != "from":
                self._same(was, now)
        _require(_bare_names(others).isdisjoint(_redefined(before, after)))
        return before, after, outputs

    def _from(
        self, rest: list[tuple[str, Nodes, Nodes]], known: dict[str, Source], whole: Nodes
    ) -> dict[tuple[str, str], Added]:
        """Gives the columns that are new in subqueries, by the subquery's alias and their name."""
        derived = {}
        for _, old, new in (part for part in rest if part[0] == "from"):
            _require(len(old) == len(new))
            for at, (was, now) in enumerate(zip(old, new, strict=True)):
                if was == now:
                    self._same((was,), (now,))
                    continue
                alias = next((each.alias for each in known.values() if each.node is now), None)
                _require(alias is not None and syntax.is_select(was) and syntax.is_select(now))
                before, after, outputs = self._select(was, now)
                old_names, new_names = ([item.name.lower() for item in each] for each in (before, after))
                kept = {""}
                for item, output in zip(after, outputs, strict=True):
                    if isinstance(output.origin, Added):
                        derived[alias or "", item.name] = output.origin
                    elif old_names[output.origin] == item.name.lower():
                        kept.add(item.name.lower())
                _require(all(new_names.count(each) == 1 for each in new_names if each))
                self._check_uses(whole, new, at, set(old_names) - kept, set(new_names) - kept)
        return derived

    @staticmethod
    def _check_uses(whole: Nodes, joined: Nodes, at: int, lost: set[str], gained: set[str]) -> None:
        """The outer statement must not reach the subquery's columns by position or all at once, nor a lost one."""
        following = [node for node in joined[at + 1 : at + 4] if word(node) != "as"][:2]
        _require("natural" not in map(word, joined))
        _require(not (following[1:] and type(following[1]) is tuple and name(following[0])))
        outside = tuple(node for node in whole if node is not joined[at])
        tokens = [name(token).lower() or token for token in syntax.flat(outside)]
        _require(lost.isdisjoint(tokens))
        alias = name(following[0]).lower() if following else ""
        uses = [tokens[place + 1 : place + 3] for place, token in enumerate(tokens) if token == alias]
        _require(sum(use[:1] != ["."] or use[1:] == ["*"] for use in uses) <= 1)
        # Where the unchanged text has a new column's name, it meant something else by it.
        start = next(place for place, node in enumerate(outside) if word(node) == "from")
        _require(gained.isdisjoint(_bare_names(outside[start:])))

    def _outputs(
        self,
        before: list[_Item],
        after: list[_Item],
        known: dict[str, Source],
        derived: dict[tuple[str, str], Added],
        joined: Nodes = (),
    ) -> list[Output]:
        places: dict[object, list[int]] = {}
        for at, item in enumerate(before):
            places.setdefault(item.meaning, []).append(at)
        kept = {item.meaning for item in after}
        lost = {item.column[0] for item in before if item.column and item.meaning not in kept}
        outputs = []
        for item in after:
            qualifier = item.column[0] if item.column else ""
            if free := places.get(item.meaning):
                at = next((at for at in free if before[at].alias == item.alias), free[0])
                if not item.column:  # Two of them may have other parameters, or other values.
                    free.remove(at)
                    self._same(before[at].expression, item.expression)
                renamed = before[at].alias != item.alias
                _require(item.name or not renamed)
                outputs.append(Output(at, item.name if renamed else None, qualifier))
                continue
            if item.column is None:
                raise UnjustifiedError
            source = known[qualifier]
            if added := derived.get(item.column):
                added = added._replace(
                    witness=-1 if added.witness is not None or source.is_optional else None
                )
            else:
                _require(source.table and source.table.lower() not in self._subqueries)
                witness = _witness(before, qualifier, joined) if source.is_optional else None
                added = Added(Column(source.table.lower(), item.column[1].lower()), witness)
            self.plan.added.add(added.column)
            outputs.append(
                Output(added._replace(replaces=added.replaces or qualifier in lost), item.name, qualifier)
            )
        return outputs

    def _write(self, parts: list[tuple[str, Nodes, Nodes]]) -> None:
        verb = parts[0][0]
        _require(verb in ("insert", "update", "delete"))
        target = next((now for keyword, _, now in parts if keyword in ("into", "update", "from")), ())
        known = {source.alias: source for source in syntax.sources(target)}
        _require(len(known) == 1)
        table = next(iter(known.values())).table.lower()
        columns: tuple[list[Nodes], list[Nodes]] | None = None
        for keyword, was, now in parts:
            if keyword == "into" and was != now:
                _require(was and now and type(was[-1]) is tuple and type(now[-1]) is tuple)
                self._same(was[:-1], now[:-1])
                columns = split(was[-1]), split(now[-1])
            elif keyword in ("values", "from") and columns:
                self._rows(table, *columns, was, now, keyword)
                columns = None
            elif keyword == "set":
                self._assignments(table, was, now)
            elif keyword == "returning" and was != now:
                _require(verb == "insert" or sum(each in ("from", "update") for each, _, _ in parts) == 1)
                before, after = ([self._item(each, known) for each in split(its)] for its in (was, now))
                self.plan.outputs, self.plan.width = self._outputs(before, after, known, {}), len(before)
                _require(all(syntax.calls(item.expression) <= _SCALAR for item in before))
            else:
                _require(keyword != "select" or not columns or now == ("*",))
                self._same(was, now)
        _require(columns is None)

    def _rows(
        self, table: str, before: list[Nodes], after: list[Nodes], was: Nodes, now: Nodes, keyword: str
    ) -> None:
        """Takes VALUES, or the `SELECT * FROM UNNEST(...)` with which Django inserts many rows in PostgreSQL."""
        if keyword == "from":
            _require(len(was) == len(now) == 2 and word(was[0]) == word(now[0]) == "unnest")
            was, now = was[1:], now[1:]
        _require(len(was) == len(now) and set(before) <= set(after) and len(set(after)) == len(after))
        for old_row, new_row in zip(was, now, strict=True):
            if type(old_row) is not tuple or type(new_row) is not tuple:
                _require(old_row == new_row and word(new_row) in (",", "on"))
                continue
            _require((len(split(old_row)), len(split(new_row))) == (len(before), len(after)))
            recorded = dict(zip(before, split(old_row), strict=True))
            for column, value in zip(after, split(new_row), strict=True):
                if column in recorded:
                    self._same(recorded[column], value)
                else:
                    self._set(table, column, value)

    def _assignments(self, table: str, was: Nodes, now: Nodes) -> None:
        """The recorded ones keep their order, since MySQL lets each see those before it."""
        recorded = split(was)
        targets = {each[: each.index("=")] for each in recorded if "=" in each}
        kept = []
        for each in split(now):
            _require("=" in each)
            if (target := each[: each.index("=")]) in targets:
                kept.append(each)
            else:
                self._set(table, target, each[len(target) + 1 :])
        self._same(tuple(recorded), tuple(kept))

    def _set(self, table: str, target: Nodes, value: Nodes) -> None:
        _require(len(target) in (1, 3) and self._identifier(target[-1]))
        _require(syntax.calls(value) <= _SCALAR | {"now"})
        self.plan.written.append((Column(table, name(target[-1]).lower()), value))


def _unwitnessed(output: Output) -> Output:
    origin = output.origin
    return output if isinstance(origin, int) else output._replace(origin=origin._replace(witness=-1))


def _witness(items: list[_Item], alias: str, joined: Nodes) -> int:
    """A column that its table's ON says is equal to something cannot be NULL in a row that was joined."""
    tokens = [name(token) or token for token in syntax.flat(joined)]
    if {"or", "not", "is", "case", "right", "full", "select"} & set(tokens) or syntax.calls(joined) - {
        "on",
        "join",
    }:
        return -1
    # The first ON that names the table is its own.
    first = next((at for at in range(len(tokens)) if tokens[at : at + 2] == [alias, "."]), len(tokens))
    is_compared = "=" in (*tokens[first - 1 : first], *tokens[first + 3 : first + 4])
    joins = [at for at in range(first) if tokens[at] == "join"]
    is_own = bool(joins) and alias in tokens[joins[-1] : first]
    column = alias, "".join(tokens[first + 2 : first + 3])
    places = (at for at, item in enumerate(items) if item.column == column)
    return next(places, -1) if is_compared and is_own else -1


def _terms(clause: Nodes, items: list[_Item], keyword: str) -> list[Nodes]:
    """Those of an ORDER BY or a GROUP BY, with the expressions that positions and aliases stand for."""
    aliases = {item.alias.lower(): item for item in items if item.alias and keyword == "order"}
    terms = []
    for term in split(clause[1:]):
        _require(term)
        first, rest = term[0], term[1:]
        is_alone = not rest or word(rest[0]) in ("asc", "desc", "nulls")
        if is_alone and word(first).isdecimal():
            _require(0 < int(first) <= len(items))
            term = items[int(first) - 1].expression + rest
        elif is_alone and name(first).lower() in aliases:
            _require(sum(item.name.lower() == name(first).lower() for item in items) == 1)
            term = aliases[name(first).lower()].expression + rest
        else:  # A parameter, or a number in brackets, may be a position too.
            lead = next((token for token in syntax.flat(term) if name(token)), "")
            _require(word(lead) not in ("", "asc", "desc", "nulls", "collate", "using", "all", "distinct"))
        terms.append(term)
    return terms


def _redefined(before: list[_Item], after: list[_Item]) -> set[str]:
    """The aliases that have come, gone or changed their meaning. One with no AS before it counts too."""

    def aliases(items: list[_Item]) -> set[tuple[str, object]]:
        given = ((item.alias or ("" if item.column else name(item.expression[-1])), item) for item in items)
        return {
            (alias.lower(), item.meaning)
            for alias, item in given
            if alias and not (item.column and item.column[1] == alias)
        }

    return {alias for alias, _ in aliases(before) ^ aliases(after)}
