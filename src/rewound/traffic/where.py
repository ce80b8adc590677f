"""SQL conditions over columns that, in a text file, have no types of their own."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import islice, product

import polars as pl

from rewound.traffic.columns import Catalog, Values
from rewound.traffic.errors import clipped, first_line, misused
from rewound.traffic.names import holds_addresses
from rewound.traffic.series import evaluated, numbers_of, present

MOST_CHARACTERS = 100_000
MOST_OPERATORS = 500
_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|(?<![\w.])\$?[^\W\d]\w*(?:\.\w[\w-]*)*""")
_DATE = re.compile(r"'\d{4}-\d\d-\d\d[^'%]*'")
_COMPARED_WITH_NUMBER = r"""["`]?\s*(?:[<>=!]+|(?i:between))\s*[0-9]"""
_TEXT = "'(?:[^']|'')*'"
_ARGUMENTS = rf"(?:{_TEXT}|[^()']|\((?:{_TEXT}|[^()']|\([^()]*\))*+\))*+"
_CALL = re.compile(rf"(?i){_TEXT}|(?P<call>(?<![\w.`\"])(?:in_network|network|route)\s*\({_ARGUMENTS}\))")
_COMPARED_WITH_TEXT = re.compile(
    r"""(?i)\b([\w.]++)[`"]?\s*(?:=|<>|!=|(?:not\s+)?(?:in|like)\b)\s*(\([^)]*|'[^']*')"""
)
_ALLOWS_NULL = r"""(?i)(?<![\w.]){0}["`]?\s+is\s|coalesce\s*\(\s*["`]?{0}\b"""
# Words that would otherwise be taken for a column of the same name.
_KEYWORDS = {"and", "or", "not", "in", "is", "as", "like", "between", "null", "true", "false", "from"}


@dataclass(frozen=True)
class Condition:
    expression: pl.Expr
    # Each column that the expression reads as (column, type), under the name `type:column`.
    inputs: tuple[tuple[str, str], ...]
    required: tuple[str, ...]  # the columns that a file's lines may lack, though the condition counts on them


def typed(values: Values, column: str, kind: str, stamps: pl.Series, *, in_log: bool) -> pl.Series:
    if kind == "time":
        return stamps.cast(pl.Datetime("us"))
    texts = values[column]
    if kind == "number":
        return numbers_of(texts)
    if kind == "integer":
        return texts.cast(pl.Int128, strict=False)
    if kind == "boolean":
        truths = {"true": True, "false": False}
        return texts.str.to_lowercase().replace_strict(truths, default=None, return_dtype=pl.Boolean)
    if isinstance(texts.dtype, pl.Categorical | pl.Enum):
        return texts.cast(pl.String)
    # A request with a junk line still is one that `path != '/health'` keeps.
    return texts.fill_null("") if in_log and kind == "own" and texts.dtype == pl.String else texts


def compile_condition(
    sql: str,
    option: str,
    catalog: Catalog,
    sample: Callable[[list[str]], tuple[Values, pl.Series]],
    time: tuple[str, ...],
    zone: tzinfo | None,
) -> Condition:
    """Gives each column the type that its values and the SQL agree on."""
    shown = f"{option} {clipped(sql)!r}"
    code = _without_text(sql)
    operators = len(re.findall(r"(?i)[-+*/%(|&=<>:]|\b(?:and|or|not|is|case)\b", code))
    if len(sql) > MOST_CHARACTERS or operators > MOST_OPERATORS:
        raise misused(f"{shown} is too long (over {MOST_OPERATORS} operators); shorten it with IN (...)")
    _check_networks(sql, shown)
    sql = _CALL.sub(lambda found: _as_column(found, catalog, option), sql)
    try:
        roots = pl.sql_expr(f"({_quoted(sql, catalog, lambda name: name)}\n)").meta.root_names()
    except pl.exceptions.PolarsError as error:
        raise misused(f"{shown} is not a SQL condition: {first_line(error)}") from None
    hint = " (SQL puts text in single quotes)" if '"' in sql or "'" not in sql else ""
    found = {root: catalog.find(root, f"{shown}{hint}") for root in roots}
    columns = list(dict.fromkeys(found.values()))
    values, stamps = sample(columns)
    has_dates = bool(_DATE.search(sql))
    kinds = [_kinds(values[name], (name,) == time, has_dates, sql) for name in columns]
    in_log = catalog.layout.server is not None
    problem = ""
    for choice, dated in islice(product(product(*kinds), dict.fromkeys([has_dates, False])), 256):
        inputs = dict(zip(columns, choice, strict=True))
        aliases = {name: f"{inputs[column]}:{column}" for name, column in found.items()}
        text = _quoted(sql, catalog, lambda name: aliases.get(name, name), also=found)  # noqa: B023
        frame = pl.DataFrame(
            [
                typed(values, *each, stamps, in_log=in_log).alias(f"{each[1]}:{each[0]}")
                for each in inputs.items()
            ]
        )
        try:
            expression = pl.sql_expr(f"({_with_timestamps(text, zone) if dated else text}\n)")
            result = evaluated(frame, expression)
        except pl.exceptions.PolarsError as error:
            problem = problem or first_line(error)
            continue
        if result.dtypes != [pl.Boolean]:
            raise misused(f"{shown} is not true or false for a row; compare it with something")
        if columns and not expression.meta.is_row_separable(schema=frame.schema):
            raise misused(f"{shown} looks at other rows; a condition may use only the row's own columns")
        may_lack = catalog.layout.open_ended or in_log
        required = tuple(
            column
            for name, column in found.items()
            if may_lack
            and column in catalog.columns
            and not re.search(_ALLOWS_NULL.format(re.escape(name)), sql)
        )
        return Condition(expression.fill_null(False), tuple(inputs.items()), required)
    raise misused(f"{shown} cannot be evaluated: {problem}", problem)


def _as_column(found: re.Match[str], catalog: Catalog, option: str) -> str:
    if not found["call"]:
        return found[0]
    return '"' + catalog.find(found[0], option).replace('"', '""') + '"'


def _check_networks(sql: str, shown: str) -> None:
    """A network that is compared with an address as text equals none."""
    for column, values in _COMPARED_WITH_TEXT.findall(sql):
        if holds_addresses(column) and re.search(r"'[0-9a-fA-F]*[.:][0-9a-fA-F.:]+/\d+'", values):
            raise misused(
                f"{shown} compares a network as text; write in_network({column}, '10.0.0.0/8')", shown
            )


def _quoted(
    sql: str, catalog: Catalog, rename: Callable[[str], str], also: dict[str, str] | None = None
) -> str:
    """Puts column names in quotes, so that dotted ones and those that are SQL words, such as `user`, work."""

    def token(found: re.Match[str]) -> str:
        word = found[0]
        if word[0] == "'":
            return word
        if word[0] in '"`':
            name = word[1:-1].replace('""', '"')
        else:
            name = word.removeprefix("$")
            is_column = "." in name or name in (also or ()) or name in catalog.columns or word != name
            if not is_column or name.lower() in _KEYWORDS or re.match(r"\s*[(']", sql[found.end() :]):
                return word
        return '"' + rename(name).replace('"', '""') + '"'

    return _TOKEN.sub(token, sql)


def _with_timestamps(sql: str, zone: tzinfo | None) -> str:
    def literal(found: re.Match[str]) -> str:
        try:
            moment = datetime.fromisoformat(found[1][1:-1])
            moment = moment.replace(tzinfo=moment.tzinfo or zone or UTC).astimezone(UTC)
        except (ValueError, OverflowError):
            return found[0]
        return f"TIMESTAMP '{moment:%Y-%m-%d %H:%M:%S.%f}'"

    return re.sub(rf"(?i)(?:\b(?:timestamp|datetime)\s+)?({_DATE.pattern})", literal, sql)


def _kinds(sample: pl.Series, is_time: bool, has_dates: bool, sql: str) -> list[str]:
    """The types to try for a column, likeliest first."""
    texts = present(sample)
    numbers = numbers_of(texts).drop_nulls()
    numeric = numbers.len() * 2 >= texts.len()
    if is_time and (has_dates or not numeric):
        if not numeric and re.search(re.escape(sample.name) + _COMPARED_WITH_NUMBER, sql):
            raise misused(f"compare {sample.name} with a date, such as {sample.name} >= '2024-06-01 09:00'")
        return ["time"]
    if sample.dtype != pl.String:
        return ["own"]
    kinds = []
    if texts.str.contains("(?i)^(?:true|false)$").all() and (texts.len() or re.search("(?i)true|false", sql)):
        kinds.append("boolean")
    if numeric and (texts.len() or re.search(r"[0-9]", _without_text(sql))):
        kinds.append("integer" if (numbers.abs() >= 2**53).any() else "number")
    return [*kinds, "nullable" if re.search(_ALLOWS_NULL.format(re.escape(sample.name)), sql) else "own"]


def _without_text(sql: str) -> str:
    return re.sub("'[^']*'", "", sql)
