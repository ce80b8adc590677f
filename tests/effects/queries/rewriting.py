"""Random queries over two tables, and random rewrites of them, harmless or not."""

import copy
import random
from dataclasses import dataclass, field

SCHEMA = [
    "CREATE TABLE team (id integer PRIMARY KEY, name varchar(9), size integer)",
    "CREATE TABLE doc (id integer PRIMARY KEY, team integer, title varchar(9), score integer, hidden integer)",
]
# The replay is told the values of the last two, and takes the others for NULL.
MIGRATION = [
    "ALTER TABLE doc ADD note varchar(9)",
    "ALTER TABLE team ADD motto varchar(9)",
    "ALTER TABLE doc ADD level integer DEFAULT 7",
    "ALTER TABLE team ADD tier varchar(9) DEFAULT 'gold'",
]
VALUES = ["--column", "doc.level=7", "--column", "team.tier=gold"]
OLD = {"d": ["id", "team", "title", "score", "hidden"], "t": ["id", "name", "size"]}
NEW = {"d": ["note", "level"], "t": ["motto", "tier"]}
NAMES = "abcefg"  # Of the columns that a response may show.


def rows(rng):
    teams = [(n, rng.choice(["red", "blue", None]), rng.choice([1, 2, None])) for n in range(1, 5)]
    docs = [
        (n, rng.choice([1, 2, 3, None]), rng.choice(["x", "y", None]), rng.randrange(3), rng.randrange(2))
        for n in range(1, 13)
    ]
    return {"team": teams, "doc": docs}


@dataclass
class Query:
    items: list  # Each is an expression and its alias.
    join: str = ""
    where: list = field(default_factory=list)  # Each is a condition and its parameter.
    group: list = field(default_factory=list)
    order: list = field(default_factory=list)
    distinct: bool = False
    limit: int = 0
    outer: list | None = None  # The aliases that an enclosing query takes from it.

    @property
    def tables(self):
        return "dt" if self.join else "d"

    def written(self, mark):
        items = ", ".join(f"{expression} AS {alias}" for expression, alias in self.items)
        sql = f"SELECT {'DISTINCT ' * self.distinct}{items} FROM doc d"
        sql += f" {self.join} team t ON d.team = t.id" * bool(self.join)
        sql += f" WHERE {' AND '.join(text for text, _ in self.where)}" * bool(self.where)
        sql += f" GROUP BY {', '.join(self.group)}" * bool(self.group)
        sql += f" ORDER BY {', '.join(self.order)}" * bool(self.order) + f" LIMIT {self.limit}" * bool(
            self.limit
        )
        if self.outer:
            sql = f"SELECT {', '.join(f'q.{name} AS {name}' for name in self.outer)} FROM ({sql}) AS q"
        return sql.replace("?", mark), [value for _, value in self.where]


def column(rng, query, among=OLD):
    table = rng.choice(query.tables)
    return f"{table}.{rng.choice(among[table])}"


def condition(rng):
    return rng.choice(["d.score >= ?", "d.hidden = ?", "d.team <> ?", "d.id > ?"]), rng.randrange(3)


def term(rng, query):
    at = rng.randrange(len(query.items))
    return rng.choice([str(at + 1), query.items[at][1], query.items[at][0]]) + rng.choice(["", " DESC"])


def make(rng):
    query = Query([], rng.choice(["", "", "JOIN", "LEFT JOIN"]))
    expressions = list(dict.fromkeys(column(rng, query) for _ in range(rng.randint(2, 4))))
    kind = rng.random()
    if kind < 0.2:
        query.group = [rng.choice([each, str(at + 1)]) for at, each in enumerate(expressions)]
        expressions.append(rng.choice(["count(*)", "max(d.score)"]))
    elif kind < 0.27:
        expressions = ["count(*)", *rng.sample(["min(d.id)", "d.title"], 1)]
    elif kind < 0.45:
        query.distinct = True
    elif kind < 0.6:
        expressions.append("coalesce(d.team, 0) + 1")
    query.items = list(zip(expressions, NAMES, strict=False))
    query.where = [condition(rng) for _ in range(rng.randrange(3))]
    query.order = [term(rng, query) for _ in range(rng.randrange(3))]
    query.limit = rng.choice([0, 0, 2, 5])
    if rng.random() < 0.25:
        query.outer = [alias for _, alias in query.items]
    return query


def add_column(rng, query, among=NEW):
    expression = column(rng, query, among)
    alias = rng.choice([name for name in (*NAMES, "z", "y", "x") if name not in {a for _, a in query.items}])
    query.items.insert(rng.choice([len(query.items), rng.randrange(len(query.items))]), (expression, alias))
    if query.group and rng.random() < 0.8:
        query.group.append(expression)
    if query.outer and rng.random() < 0.8:
        query.outer.append(alias)


def drop_column(rng, query):
    if query.items[1:]:
        _, alias = query.items.pop(rng.randrange(len(query.items)))
        if query.outer and query.outer[1:] and alias in query.outer and rng.random() < 0.8:
            query.outer.remove(alias)


def swap_aliases(rng, query):
    aliases = rng.sample([alias for _, alias in query.items], len(query.items))
    query.items = [(expression, alias) for (expression, _), alias in zip(query.items, aliases, strict=True)]


def replace_column(rng, query):
    at = rng.randrange(len(query.items))
    query.items[at] = column(rng, query, rng.choice([OLD, NEW])), query.items[at][1]


REWRITES = [
    *[add_column] * 4,
    drop_column,
    drop_column,
    swap_aliases,
    replace_column,
    lambda rng, query: add_column(rng, query, OLD),
    lambda rng, query: rng.shuffle(query.items),
    lambda rng, query: rng.shuffle(query.items),
    lambda rng, query: query.order.append(rng.choice(["d.id", "d.id DESC"])),
    lambda rng, query: setattr(query, "order", [term(rng, query)]),
    lambda rng, query: query.where.append(condition(rng)),
    lambda rng, query: setattr(query, "where", query.where[1:]),
    lambda rng, query: setattr(query, "where", [(text, rng.randrange(3)) for text, _ in query.where]),
    lambda rng, query: setattr(query, "distinct", not query.distinct),
    lambda rng, query: setattr(query, "limit", rng.choice([0, 3, 20])),
    lambda rng, query: setattr(query, "join", rng.choice(["JOIN", "LEFT JOIN"])),
]


def cases(seed, mark="?"):
    """Yields a query, its rewrite, and the columns that the response shows."""
    rng = random.Random(seed)
    while True:
        old = make(rng)
        new = copy.deepcopy(old)
        for rewrite in rng.choices(REWRITES, k=rng.choice([1, 1, 2, 3])):
            rewrite(rng, new)
        if old.written(mark) != new.written(mark):
            yield old.written(mark), new.written(mark), rng.sample(NAMES, rng.choice([1, 2, 6]))
