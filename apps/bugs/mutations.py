"""Generates bugs: small changes to lines that a journey runs, drawn by a seed."""

import ast
from collections.abc import Iterator, Mapping, Set
from copy import deepcopy
from hashlib import sha256
from itertools import chain, islice, zip_longest
from pathlib import Path

from apps.bugs.planting import Bug

_PAIRS = ((ast.Eq, ast.NotEq), (ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.Add, ast.Sub), (ast.And, ast.Or))
_OPPOSITES = {one: other for pair in _PAIRS for one, other in (pair, pair[::-1])}


def generated(source: Path, lines_run: Mapping[str, Set[int]], count: int, seed: int) -> list[Bug]:
    """Takes each kind in turn. A bug's rank is its own hash, so a line more or less hardly changes the draw."""
    bugs = [
        bug
        for file, lines in lines_run.items()
        for bug in mutations(file, (source / file).read_text(encoding="utf-8"), lines)
    ]
    kinds: dict[str, list[Bug]] = {}
    for bug in sorted(set(bugs), key=lambda bug: sha256(repr((seed, bug)).encode()).digest()):
        kinds.setdefault(bug.kind, []).append(bug)
    return list(islice(filter(None, chain(*zip_longest(*kinds.values()))), count))


def mutations(file: str, text: str, lines_run: Set[int]) -> Iterator[Bug]:
    """Every change to an expression that fits on one of those lines, in the body of a function."""
    lines = text.split("\n")
    for node in _in_functions(ast.parse(text)):
        for kind, old, new in _changes(node):
            if old.lineno == old.end_lineno and old.lineno in lines_run:
                line = lines[old.lineno - 1].encode()  # Columns count bytes.
                changed = line[: old.col_offset] + f"({new})".encode() + line[old.end_col_offset :]
                yield Bug(kind, file, old.lineno, line.decode(), changed.decode())


def _in_functions(node: ast.AST, inside: bool = False) -> Iterator[ast.AST]:
    """Leaves out f-strings, whose parts have no reliable columns, and patterns, which are no expressions."""
    if isinstance(node, ast.JoinedStr | ast.pattern):
        return
    if inside:
        yield node
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    for child in node.body if is_function else ast.iter_child_nodes(node):
        yield from _in_functions(child, inside or is_function)


def _changes(node: ast.AST) -> Iterator[tuple[str, ast.expr, str]]:
    match node:
        case ast.If(test=test) | ast.IfExp(test=test):
            yield "negated condition", test, f"not ({ast.unparse(test)})"
        case ast.Expr(value=ast.Call() | ast.Await() as call):
            yield "dropped call", call, "None"
        case ast.Constant(value=bool(value)):
            yield "changed constant", node, repr(not value)
        case ast.Constant(value=int(value)):
            yield "changed constant", node, repr(value + 1)
        case ast.Compare(ops=[operator]) if type(operator) in _OPPOSITES:
            yield "changed operator", node, _with(node, ops=[_OPPOSITES[type(operator)]()])
        case ast.BinOp(op=operator) | ast.BoolOp(op=operator) if type(operator) in _OPPOSITES:
            yield "changed operator", node, _with(node, op=_OPPOSITES[type(operator)]())
        case ast.Call(args=[first, second, *rest]) if ast.dump(first) != ast.dump(second):
            yield "swapped arguments", node, _with(node, args=[second, first, *rest])


def _with(node: ast.expr, **fields: object) -> str:
    changed = deepcopy(node)
    vars(changed).update(fields)
    return ast.unparse(changed)
