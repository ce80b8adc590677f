"""Gives equal pickles one spelling, for a request that holds one, as a cache's does.

A pickle's bytes depend on which equal strings are one object, and on the order in which attributes were set. Its
opcodes are only read here: nothing that it names is imported or called.
"""

import pickletools
import re
from dataclasses import dataclass, field
from typing import Any

from rewound.effects.codec import Tree, canonical

_START = re.compile(r"\x80[\x02-\x05]")
_MAX_PREFIX, _MAX_LENGTH, _MAX_NODES = 8, 1 << 18, 200_000
_FILLING = ("APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD")
# It makes no difference whether two equal ones of these are one object.
_VALUE = re.compile(r"TUPLE|FROZENSET|GLOBAL|NONE|TRUE|FALSE")


@dataclass(eq=False)
class _Node:
    name: str
    parts: list[Any]
    filling: dict[str, list[Any]] = field(default_factory=dict)


def may_hold_a_pickle(written: bytes) -> bool:
    return b"\xc2\x80\\u000" in written


def respelled(tree: Tree) -> Tree:
    if type(tree) is list:
        return list(map(respelled, tree))
    if type(tree) is dict:
        return {name: respelled(item) for name, item in tree.items()}
    if type(tree) is str and len(tree) <= _MAX_LENGTH and (start := _START.search(tree, 0, _MAX_PREFIX + 2)):
        try:
            return [tree[: start.start()], _Speller().spell(_parse(tree[start.start() :].encode("latin-1")))]
        except (ValueError, LookupError, AttributeError, RecursionError):
            return tree
    return tree


def _parse(data: bytes) -> Any:
    stacks: list[list[Any]] = [[]]
    memo: dict[int, Any] = {}
    for opcode, argument, at in pickletools.genops(data):
        name, before = opcode.name, opcode.stack_before
        if name == "MARK":
            stacks.append([])
        elif name == "MEMOIZE" or name.endswith("PUT"):
            memo[len(memo) if argument is None else argument] = stacks[-1][-1]
        elif name.endswith("GET"):
            stacks[-1].append(memo[argument or 0])
        elif name == "STOP" and at == len(data) - 1:
            return stacks[-1][-1]
        elif name not in ("PROTO", "FRAME"):
            count = len(before) - (name in _FILLING)
            parts = (
                stacks.pop()
                if pickletools.markobject in before
                else [stacks[-1].pop() for _ in range(count)][::-1]
            )
            if name in _FILLING:
                stacks[-1][-1].filling.setdefault(name.rstrip("S"), []).extend(parts)
            elif opcode.stack_after:
                stacks[-1].append(
                    _Node(name, parts) if argument is None else f"{opcode.stack_after[0]} {argument!r}"
                )
    raise ValueError("something follows the pickle")


class _Speller:
    def __init__(self) -> None:
        self._numbers: dict[_Node, int] = {}
        self._room = _MAX_NODES

    def spell(self, node: Any) -> Tree:
        """An object is spelled out where it first shows, and is its number after that."""
        self._room -= 1
        if self._room < 0:
            raise ValueError("the pickle is too large")
        if type(node) is str or node in self._numbers:
            return self._numbers.get(node, node)
        if not _VALUE.search(node.name):
            self._numbers[node] = len(self._numbers)
        filling = dict(node.filling)
        pairs = list(zip(*[iter(filling.get("SETITEM", ()))] * 2, strict=True))
        if node.name == "EMPTY_DICT" and all(type(key) is str for key, _ in pairs):
            filling["SETITEM"] = [item for pair in sorted(pairs, key=lambda pair: pair[0]) for item in pair]
        spelled = {how: list(map(self.spell, filling[how])) for how in sorted(filling)}
        spelled.get("ADDITEM", []).sort(key=canonical)
        return [node.name, list(map(self.spell, node.parts)), spelled]
