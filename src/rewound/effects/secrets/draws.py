"""Replaces what the app drew from `secrets` and `os.urandom`, so that a replay draws the stand-in."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from string import digits

from msgspec.structs import replace

from rewound.effects.codec import canonical
from rewound.effects.recording import SECRET_BYTES, SECRET_DRAW, TapedValue
from rewound.effects.secrets.bulk import Written
from rewound.effects.secrets.digests import spellings
from rewound.effects.secrets.stand_ins import StandIns

_SHORTEST, _UNMISTAKABLE = 4, 8
_LONGEST_READ = 64
_GROUPINGS = (("", 64), ("-", 3), ("-", 4), ("-", 5), ("-", 6), ("-", 8), (" ", 4))
_ORDINARY = re.compile(r"\d+|[A-Z]?[a-z]+")
_READABLE = (0, 1, 3, 8)  # Among `spellings`: hexadecimal, base64, base32, and hexadecimal in capitals.
_MAX_SEARCHED_BYTES = 1 << 28


def number_spellings(number: int, below: int) -> list[str]:
    """A code of six digits is `f"{number:06}"` or `100_000 + number`."""
    width = len(str(below - 1))
    return [f"{number:0{width}}", str(number + 10 ** (width - 1)), str(number), f"{number:x}"]


def _grouped(text: str, gap: str, size: int) -> str:
    return gap.join(text[at : at + size] for at in range(0, len(text), size))


class Draws:
    """`text` is all that the invocation showed. `pairs` gets each secret that was drawn, and its stand-in.

    As noted, a draw has two lines: a character and `=ALPHABET`, or a number and `<BOUND`, both in hexadecimal.
    """

    def __init__(self, readings: list[TapedValue], text: Written, stand_ins: StandIns) -> None:
        self.readings = list(readings)
        self.pairs: dict[str, str] = {}
        self._text, self._stand_ins = text, stand_ins
        self._searches = _MAX_SEARCHED_BYTES // (len(text) + 1)
        characters: dict[tuple[str, str, str], list[tuple[int, str, str]]] = {}
        for at, reading in enumerate(readings):
            if reading.source == SECRET_BYTES:
                self._set(at, self._bytes(bytes.fromhex(str(reading.value))).hex())
            elif reading.source == SECRET_DRAW and "\n" in str(reading.value):
                drawn, _, choices = str(reading.value).partition("\n")
                if choices[0] == "<" and (below := int(choices[1:], 16)) != len(digits):
                    self._set(at, self._number(int(drawn, 16), below))
                else:
                    line = characters.setdefault((reading.task, reading.module, reading.line), [])
                    line.append((at, drawn, choices))
        for line in characters.values():
            self._characters(line)

    def _set(self, at: int, value: int | str) -> None:
        self.readings[at] = replace(self.readings[at], value=value)

    def _shows(self, piece: str) -> bool:
        self._searches -= 1
        return self._searches < 0 or canonical(piece)[1:-1] in self._text

    def _shows_as_a_word(self, piece: str) -> bool:
        word = rb"%s(?![^\W_])(?:(?<![^\W_]%s)|(?<=\\n%s))" % ((re.escape(canonical(piece)[1:-1]),) * 3)
        return self._shows(piece) and (
            len(piece) >= _UNMISTAKABLE or any(re.search(word, part) for part in self._text)
        )

    def _bytes(self, data: bytes) -> bytes:
        if len(data) < 2 or len(data) > 4096:
            return self._stand_ins.data(data) if len(data) > 1 else data
        other = self._stand_ins.data(data)
        if (text := data.hex()).isdigit():  # It does not show in which case the app writes hex.
            other = bytes.fromhex(self._stand_ins.drawn(text, [digits] * len(text)))
        for at, (text, its) in enumerate(zip(spellings(data), spellings(other), strict=True)):
            # The usual spellings are remembered even if unseen, since a later invocation may show them.
            if (at < 2 and len(text) >= 16) or (len(text) >= _SHORTEST and self._shows_as_a_word(text[:8])):
                self.pairs.setdefault(text, its)
            if at in _READABLE:
                self._dress(text, its)
        return other

    def _dress(self, text: str, its: str) -> None:
        """Pairs what is made of a token for people to read: `AB12-CD34`, or the `...CD34` of a list of keys."""
        end = text[-_SHORTEST:]
        if len(text) >= 16 and end.isalnum() and not _ORDINARY.fullmatch(end) and self._shows_as_a_word(end):
            self.pairs.setdefault(end, its[-_SHORTEST:])
        own, others = (each.replace("-", "").replace("_", "") for each in (text, its))
        if _UNMISTAKABLE <= len(own) == len(others) <= _LONGEST_READ and self._shows(own[:3]):
            for grouping in _GROUPINGS:
                if self._shows(grouped := _grouped(own, *grouping)):
                    self.pairs.setdefault(grouped, _grouped(others, *grouping))

    def _number(self, number: int, below: int) -> int:
        if below < 9000 or below.bit_length() > 4096:
            return number
        other = self._stand_ins.number(number, below)
        both = zip(number_spellings(number, below), number_spellings(other, below), strict=True)
        shown = {text: its for text, its in both if len(text) >= _SHORTEST and self._shows_as_a_word(text)}
        self.pairs |= shown
        return other if shown else number

    def _characters(self, line: list[tuple[int, str, str]]) -> None:
        """One line's draws may spell several secrets. Those that do not show stay, unless they are many."""
        drawn = "".join(char for _, char, _ in line)
        alphabets = [digits if choices[0] == "<" else choices[1:] for *_, choices in line]
        result = list(drawn)
        for start, end in list(self._pieces(drawn)) or [(0, len(drawn))] * (len(drawn) >= 16):
            piece = drawn[start:end]
            if piece[0] != "0" and piece.isdigit():  # It keeps its length as an int.
                alphabets[start] = alphabets[start].replace("0", "")
            result[start:end] = self.pairs[piece] = self._stand_ins.drawn(piece, alphabets[start:end])
            for spell in (str.lower, str.upper):
                if self._shows_as_a_word(spell(piece)):
                    self.pairs.setdefault(spell(piece), spell(self.pairs[piece]))
            self._dress(piece, self.pairs[piece])
        for (at, _, choices), char in zip(line, result, strict=True):
            self._set(at, int(char) if choices[0] == "<" else char)

    def _pieces(self, drawn: str) -> Iterator[tuple[int, int]]:
        def shows(piece: str) -> bool:
            return any(map(self._shows, {piece, piece.lower(), piece.upper()}))

        start = 0
        while start <= len(drawn) - _SHORTEST:
            end = start
            if shows(drawn[start : start + _SHORTEST]):
                ends = range(start + _SHORTEST, len(drawn) + 1)
                end = ends[bisect_left(ends, True, key=lambda end: not shows(drawn[start:end])) - 1]
            piece = drawn[start:end]
            if piece and any(map(self._shows_as_a_word, {piece, piece.lower(), piece.upper()})):
                yield start, end
                start = end
            else:
                start += 1
