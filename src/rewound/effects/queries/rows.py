"""A query's answer as a recording holds it, column by column, whichever driver gave it."""

import json
import re
from collections.abc import Mapping

from rewound.effects.adapters.sql.postgresql import BOOL, INT8, TEXT
from rewound.effects.codec import Tree
from rewound.effects.queries.columns import Added, Output, UnjustifiedError
from rewound.effects.queries.syntax import Column

# SQLAlchemy checks the type of a number's column even where it is NULL, and that of no other.
NULL_TYPE = 1700
_TYPES = {bool: BOOL, int: INT8, float: 701, str: TEXT, type(None): NULL_TYPE}
_CONSTANTS = {"null": None, "true": True, "false": False}


def value_of(text: str) -> Tree:
    """NULL, true, false, a number, or a text, which needs its single quotes only if it looks like one of those."""
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if number := re.fullmatch(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?", text):
        return float(text) if number[1] else int(text)
    return text[1:-1].replace("''", "'") if re.fullmatch(r"'.*'", text, re.DOTALL) else text


def result_of(answer: Tree) -> Tree:
    """The answer's one set of rows. None for an error, and for anything else."""
    results = answer.get("results") if type(answer) is dict and "error" not in answer else None
    result = results[0] if type(results) is list and len(results) == 1 else None
    if type(result) is not dict or "error" in result or type(result.get("values")) is not list:
        return None
    return result


def cells(column: Tree) -> list[Tree]:
    found: list[Tree] = column["$secret"] if type(column) is dict else column
    return found


def height(result: Tree) -> int:
    return len(cells(result["values"][0])) if result["values"] else 0


def has_data(result: Tree) -> bool:
    return any(cell not in (None, 0, "0", "") for column in result["values"] for cell in cells(column))


def projected(answer: Tree, outputs: list[Output], values: Mapping[Column, Tree], port: str) -> Tree:
    """The answer with other columns. A new one has its value in `values`, or else NULL."""
    old = result_of(answer)

    def picked(recorded: list[Tree], new: Tree) -> list[Tree]:
        return [new if isinstance(each.origin, Added) else recorded[each.origin] for each in outputs]

    names = [each.name or name for each, name in zip(outputs, picked(old["columns"], ""), strict=True)]
    result = old | {"columns": names, "values": picked(old["values"], None)}
    result |= {key: picked(old[key], -1) for key in ("types", "sizes", "modifiers") if key in old}
    if "details" in old:
        details = json.loads(old["details"])
        result["details"] = json.dumps(picked(details, [None] * len(details[0])))
    if old.get("flags"):
        result["flags"] = {"$tuple": picked(old["flags"]["$tuple"], 0)}
    if port == "mysql":  # A dict row's keys.
        result["keys"] = [
            f"{outputs[at].qualifier}.{name}" if name in names[:at] else name for at, name in enumerate(names)
        ]
    for at, (added, *_) in enumerate(outputs):
        if isinstance(added, Added):
            value = values.get(added.column)
            result["values"][at] = _new_column(old, added, value, port)
            if "types" in result:
                result["types"][at] = _TYPES[type(value)]
    return answer | {"results": [result]}


def _new_column(result: Tree, added: Added, value: Tree, port: str) -> list[Tree]:
    if value is None or not height(result):
        return [None] * height(result)
    if added.witness == -1 or "binary" in result:
        raise UnjustifiedError
    if type(value) is bool and port != "postgresql":
        value = int(value)
    elif type(value) is float and "types" in result:  # As the server sends it.
        value = repr(value)
    if added.witness is None:
        return [value] * height(result)
    return [None if cell is None else value for cell in cells(result["values"][added.witness])]
