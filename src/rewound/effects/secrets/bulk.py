"""Keeps a recording's large values out of its trees, and masks and writes them a block at a time.

A tree is copied several times on its way to the disk, and parsed JSON takes twenty times its size.
"""

import json
import re
from codecs import iterdecode
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import urandom

import msgspec

from rewound.effects.codec import Tree, canonical, encode
from rewound.effects.codec.large import LARGE_BYTES, Parse
from rewound.effects.secrets.blocks import BLOCK_BYTES, Block, json_blocks, text_blocks

# In a tree it stands for a bulk. No recorded text can pass for one.
_MARK = f"\0{urandom(5).hex()}\0"
_WRITTEN_MARK = re.compile(re.escape(canonical(_MARK)[:-1]) + rb'(\d+)"')
_OPENS_JSON = re.compile(rb"\s*[\[{]")


class Bulk:
    """A text in `codec`, or without one, JSON that stands in the recording as it is."""

    def __init__(self, blocks: Iterable[Block], codec: str | None) -> None:
        self.blocks, self.codec = deque(blocks), codec

    def read(self, at: int) -> Tree:
        data = self.blocks[at].document
        return data.decode(self.codec) if self.codec else msgspec.json.decode(data)

    def write(self, at: int, tree: Tree) -> None:
        data = tree.encode(self.codec, "replace") if self.codec else msgspec.json.encode(tree)
        self.blocks[at] = self.blocks[at].changed_to(data)

    def has(self, text: str) -> bool:
        spellings = [text.encode(self.codec, "replace")] if self.codec else _as_json(text)
        return any(spelled in block.body for block in self.blocks for spelled in spellings)

    def written(self) -> Iterator[bytes]:
        """As JSON. It uses the bulk up."""
        quote = b'"' if self.codec else b""
        yield quote
        while self.blocks:
            block = self.blocks.popleft()
            data = block.lead + block.body
            yield canonical(data.decode(self.codec))[1:-1] if self.codec else data
        yield quote


class Bulks:
    """Those of one recording."""

    def __init__(self) -> None:
        self.all: list[Bulk] = []

    def set_aside(self, data: bytes, how: str | Parse) -> str | None:
        if isinstance(how, str):
            for _ in iterdecode(
                (data[at : at + BLOCK_BYTES] for at in range(0, len(data), BLOCK_BYTES)), how
            ):
                pass  # It raises what `decode` would.
            return self._mark(Bulk(json_blocks(data) if _is_json(data) else text_blocks(data, how), how))
        blocks = list(json_blocks(data)) if _is_json(data) else []
        is_own_tree = (encode(how(b.document)) == msgspec.json.decode(b.document) for b in blocks)
        return self._mark(Bulk(blocks, None)) if blocks and all(is_own_tree) else None

    def without_large_texts(self, tree: Tree) -> Tree:
        """Changes the tree in place."""
        if type(tree) is str and len(tree) > LARGE_BYTES:
            return self.set_aside(tree.encode(), "utf-8")
        for key in tree if type(tree) is dict else range(len(tree)) if type(tree) is list else ():
            tree[key] = self.without_large_texts(tree[key])
        return tree

    def within(self, written: bytes) -> list[Bulk]:
        return [self.all[int(number)] for number in _WRITTEN_MARK.findall(written)] if self.all else []

    def poured_into(self, written: bytes) -> Iterator[bytes]:
        """Some JSON in pieces, with each bulk in the place of its mark."""
        for at, piece in enumerate(_WRITTEN_MARK.split(written)):
            yield from self.all[int(piece)].written() if at % 2 else [piece]

    def _mark(self, bulk: Bulk) -> str:
        self.all.append(bulk)
        return f"{_MARK}{len(self.all) - 1}"


class Written:
    """Some trees as JSON, with the bulks that they mark, to look for a text in."""

    def __init__(self, parts: Iterable[bytes] = (), bulks: Bulks | None = None) -> None:
        self._parts = list(parts)
        self._json = b"\n".join(self._parts)
        self._bulks = bulks.within(self._json) if bulks else []

    def __contains__(self, written: bytes) -> bool:
        if written in self._json:
            return True
        with suppress(msgspec.DecodeError):
            return any(bulk.has(msgspec.json.decode(b'"%s"' % written)) for bulk in self._bulks)
        return any(written in piece for piece in self)  # It has its quotes.

    def __iter__(self) -> Iterator[bytes]:
        yield from self._parts
        yield from (block.body for bulk in self._bulks for block in bulk.blocks)

    def __len__(self) -> int:
        return sum(map(len, self))


def _as_json(text: str) -> set[bytes]:
    """As encoders write it: some escape all but ASCII, and some a slash too."""
    escaped = json.dumps(text)[1:-1].encode()
    return {canonical(text)[1:-1], escaped, escaped.replace(b"/", b"\\/")}


def _is_json(data: bytes) -> bool:
    with suppress(msgspec.DecodeError, RecursionError):
        return bool(_OPENS_JSON.match(data) and msgspec.json.decode(data, type=msgspec.Raw))
    return False
