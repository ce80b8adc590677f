"""Reads a command's arguments, and writes its help, from the signature of its function.

rewound shares an environment with the app that it records, so it depends on no Typer or click, whose versions are
the app's to choose. argparse would not take a value that starts with a dash, as in `--timezone -05:00`.
"""

import inspect
import os
import shutil
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from rewound.refusal import Reason, ReplayRefusedError


@dataclass(frozen=True)
class Option:
    """Annotates a parameter. Without a `metavar` it is a flag; without a default it is required."""

    name: str
    metavar: str | None
    help: str
    read: Callable[[str], Any] = str
    envvar: str | None = None
    if_repeated: str = "keep one"


@dataclass(frozen=True)
class Argument:
    """Annotates a positional parameter."""

    name: str
    help: str
    read: Callable[[str], Any] = str


HELP = Option("--help", None, "Show this message and exit.")


def whole(least: int, most: int | None = None) -> Callable[[str], int]:
    def read(text: str) -> int:
        try:
            value = int(text)
        except ValueError:
            raise ValueError("Input should be a valid integer.") from None
        if value < least:
            raise ValueError(f"Input should be greater than or equal to {least}.")
        if most is not None and value > most:
            raise ValueError(f"Input should be less than or equal to {most}.")
        return value

    return read


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("Input should be a valid number.") from None


def one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(map(repr, choices))}.")
        return text

    return read


def bad_usage(problem: str) -> ReplayRefusedError:
    return ReplayRefusedError(Reason.USAGE, f"{problem} Add --help to see the options.")


def similar(wrong: str, names: Iterable[str]) -> list[str]:
    from difflib import get_close_matches

    return get_close_matches(wrong, list(names))


def split(args: Sequence[str], options: Iterable[Option]) -> tuple[dict[Option, list[str]], list[str]]:
    """The texts given for each option, and the positional ones."""
    known = {option.name: option for option in options}
    given: dict[Option, list[str]] = {}
    positional: list[str] = []
    rest = iter(args)
    for arg in rest:
        if arg == "--":
            positional += rest
        elif arg == "-" or not arg.startswith("-"):
            positional.append(arg)
        else:
            name, equals, attached = arg.partition("=")
            if (option := known.get(name)) is None:
                near = ", ".join(sorted(similar(name, known)))
                raise bad_usage(f"No such option: {name}" + (f" (Possible options: {near})" if near else ""))
            if equals and not option.metavar:
                raise bad_usage(f"Option '{name}' does not take a value.")
            if (value := attached if equals or not option.metavar else next(rest, None)) is None:
                raise bad_usage(f"Option '{name}' requires an argument.")
            given.setdefault(option, []).append(value)
    return given, positional


class Command:
    """A function whose parameters are each `Annotated` with an Option or an Argument. A list takes many values."""

    def __init__(self, name: str, function: Callable[..., int]) -> None:
        self.name = name
        self.summary = inspect.getdoc(function) or ""
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        marks = {each.name: get_args(each.annotation)[1] for each in parameters}
        self._arguments = {key: mark for key, mark in marks.items() if isinstance(mark, Argument)}
        self._options = {key: mark for key, mark in marks.items() if isinstance(mark, Option)}
        types = {each.name: get_args(each.annotation)[0] for each in parameters}
        self._lists = {key for key, kind in types.items() if _is_list(kind)}
        self._required = {each.name for each in parameters if each.default is each.empty}

    def run(self, args: Sequence[str]) -> int:
        given, positional = split(args, [*self._options.values(), HELP])
        if HELP in given:
            print(self._help())
            return 0
        values = self._read_given(given) | self._read_positional(positional)
        for key, option in self._options.items():
            if key in self._required and key not in values:
                raise bad_usage(f"Missing option '{option.name}'.")
        return self._function(**values)

    def _read_given(self, given: Mapping[Option, list[str]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, option in self._options.items():
            inherited = option.envvar and os.environ.get(option.envvar)
            if not (texts := given.get(option, [inherited] if inherited else [])):
                continue
            if not option.metavar:
                values[key] = True
            elif key in self._lists:
                values[key] = [_read(option, text) for text in texts]
            elif len(texts) == 1:
                values[key] = _read(option, texts[0])
            else:
                message = f"{option.name} is given {len(texts)} times; {option.if_repeated}"
                raise ReplayRefusedError(Reason.USAGE, message)
        return values

    def _read_positional(self, texts: list[str]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for later, (key, argument) in zip(
            reversed(range(len(self._arguments))), self._arguments.items(), strict=True
        ):
            if not texts and key not in self._required:
                continue
            if len(texts) <= later:
                raise bad_usage(f"Missing argument '{argument.name}'.")
            takes_many = key in self._lists
            count = len(texts) - later if takes_many else 1
            taken, texts = [_read(argument, text) for text in texts[:count]], texts[count:]
            values[key] = taken if takes_many else taken[0]
        if texts:
            raise bad_usage(f"Got unexpected extra argument(s) ({' '.join(texts)})")
        return values

    def _help(self) -> str:
        arguments = {argument.name: argument.help for argument in self._arguments.values()}
        options = {
            f"{option.name} {option.metavar or ''}".rstrip(): option.help
            + (" Required." if key in self._required else "")
            + (f" Default: ${option.envvar}." if option.envvar else "")
            for key, option in (self._options | {"help": HELP}).items()
        }
        usage = f"{self.name} [OPTIONS] {' '.join(arguments)}"
        return help_page(usage, self.summary, {"Arguments": arguments, "Options": options})


def _is_list(kind: object) -> bool:
    return get_origin(kind) is list or any(map(_is_list, get_args(kind)))


def _read(mark: Option | Argument, text: str) -> Any:
    try:
        return mark.read(text)
    except ValueError as error:
        raise bad_usage(f"Invalid value for '{mark.name}': {error}") from None


def help_page(usage: str, about: str, sections: Mapping[str, Mapping[str, str]]) -> str:
    width = max(60, min(shutil.get_terminal_size().columns, 100) - 2)

    def fill(start: str, text: str) -> str:
        indent = " " * len(start)
        return textwrap.fill(
            text, width, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False
        )

    blocks = [f"Usage: rewound {usage}", *(fill("  ", paragraph) for paragraph in about.split("\n\n"))]
    for title, rows in sections.items():
        column = max(map(len, rows))
        blocks.append("\n".join([f"{title}:", *(fill(f"  {name:{column}}  ", rows[name]) for name in rows)]))
    return "\n\n".join(blocks)
