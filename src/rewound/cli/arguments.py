"""Options that several commands take, and how their text is read."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rewound.cli.parser import Option
from rewound.refusal import Reason, ReplayRefusedError

if TYPE_CHECKING:
    from rewound.traffic import Selection
    from rewound.whatif import Loading
    from rewound.whatif.policies.candidates import Edit


From = Annotated[
    str | None,
    Option(
        "--from",
        "POLICY",
        "Today's policy, as text, a policy file or an nginx.conf. Default: a trace's own, or none for a log.",
    ),
]
Set = Annotated[
    list[str] | None,
    Option("--set", "FIELD=VALUE", "Change a field of --to, or else of --from."),
]
Scale = Annotated[
    list[str] | None,
    Option("--scale", "FIELD=FACTOR", "Multiply a field of --to, or else of --from."),
]
Name = Annotated[
    str | None,
    Option(
        "--name", "NAME", "The limit of a policy file or an nginx.conf to edit, and whose requests to count."
    ),
]
Html = Annotated[Path | None, Option("--html", "FILE", "Also write a page, which works offline.", Path)]
RedactKeys = Annotated[bool, Option("--redact-keys", None, "Show a salted hash in place of each key.")]


def misuse(message: str) -> ReplayRefusedError:
    return ReplayRefusedError(Reason.USAGE, message)


def assignment(text: str, flag: str, example: str) -> tuple[str, str]:
    field, equals, value = (part.strip() for part in text.partition("="))
    if not (field and equals and value):
        raise misuse(f"{flag} takes a field and a value, as in {flag} {example}, not {text!r}")
    return field, value


def read_edits(sets: Iterable[str] | None, scales: Iterable[str] | None) -> "list[Edit]":
    from rewound.whatif import scale, set_field

    return [
        *(set_field(*assignment(text, "--set", "limit=50")) for text in sets or ()),
        *(scale(*assignment(text, "--scale", "limit=0.5")) for text in scales or ()),
    ]


def read_policies(
    policies: Sequence[str | None], name: str | None, traffic: list[str], loading: "Loading"
) -> "tuple[list[Any], Selection]":
    from rewound.whatif.policies.files import one_view
    from rewound.whatif.workloads.loading import find_traces

    return one_view(
        policies, name, loading.assume, alone=bool(files(policies) and find_traces(traffic, loading))
    )


def read_keys(values: Iterable[str] | None) -> list[str]:
    """Each value is a key, or a file with a key on each line."""
    keys = []
    for value in values or ():
        if not value.strip():
            raise misuse("a key is empty; check the variable that should hold it")
        path = value.removeprefix("@")
        if not (os.path.exists(path) and not os.path.isdir(path)):
            # A gate that protected the name of a missing file would pass without having looked.
            if re.fullmatch(r"@.*[./].*|.*\.(txt|csv|list|lst|keys)", value, re.IGNORECASE):
                raise misuse(
                    f"there is no file {path}; check the path, or put a key with such a name in a file"
                )
            keys.append(value)
            continue
        keys += _listed_keys(Path(path))
    return keys


def _listed_keys(path: Path) -> list[str]:
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").split("\n")]
    except UnicodeDecodeError:
        raise misuse(f"{path} is not UTF-8 text; save it as UTF-8, with a key on each line") from None
    keys = []
    for number, line in enumerate(lines, 1):
        if quoted := re.fullmatch(r'"((?:[^"]|"")*)"(?:\s+#.*)?', line):
            keys.append(quoted[1].replace('""', '"'))
        elif key := re.sub(r"(?:^|\s+)#.*", "", line):
            if path.suffix.lower() in (".csv", ".tsv") and re.search(r"[,;\t]", key):
                raise misuse(f"{path}, line {number}: there are several columns; keep only the keys")
            keys.append(key)
    if not keys:
        raise misuse(f"{path} lists no key; put one on each line")
    return keys


def files(values: Iterable[str | None]) -> list[str]:
    """Of values that are either text or the name of a file, the files."""
    return [path for value in values if value and os.path.isfile(path := value.removeprefix("@"))]


def check_outputs(inputs: Iterable[str | None], *outputs: Path | None) -> None:
    """Before the work starts: an output must have a folder to go in, and must not replace an input."""
    from rewound.traffic import expand_sources

    named = [output.resolve() for output in outputs if output]
    if len(set(named)) < len(named):
        raise misuse("two outputs name the same file; give each its own")
    for output in filter(None, outputs):
        if not output.resolve().parent.is_dir() or output.is_dir():
            raise misuse(f"{output} cannot be written; name a file in a folder that exists")
        if output.exists():
            sources = (path for text in inputs if text and text != "-" for path in expand_sources([text]))
            if any(output.samefile(source) for source in sources):
                raise misuse(f"{output} is one of the inputs; write to another file")


@contextmanager
def key_display(redact: bool) -> Iterator[Callable[[str], str]]:
    """How keys are shown. With `redact`, a refusal also loses what it quotes of the traffic."""
    if not redact:
        yield str
        return
    from rewound.key_hashing import key_hasher
    from rewound.traffic.errors import QuotingError

    try:
        yield key_hasher(os.environ.get("REWOUND_SALT"))
    except QuotingError as refusal:
        raise refusal.without_quotes() from None
