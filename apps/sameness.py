"""Finds the responses that the recorder changed.

The recorded run lies between two plain runs. A word that differs between those two, such as a token, an id or a
time, is masked. A clock that reads the same in both must have read the same between them.
"""

import re
from difflib import SequenceMatcher

import httpx

from apps.journeys import Transcript

# An SVG path is one word, since the QR codes of two tokens have parts in common by chance.
_WORD = re.compile(r"""d="M[^"]*"|[^\s"'<>,;&]+|["'<>,;&]""")
# Two plain runs can agree on a duration by chance.
_DURATION = re.compile(r"""\d+\.\d+(?=\s?ms\b)|(?<=_ms":) ?[\d.]+""")


def changed(before: Transcript, recorded: Transcript, after: Transcript) -> list[str]:
    """Names each request that all three runs made and whose recorded response stands out, with the first change."""
    return [
        f"{step.entry}: {change}"
        for key, step in recorded.steps.items()
        if key in before.steps and key in after.steps
        if (change := first_change(*(words(run.steps[key].response) for run in (before, recorded, after))))
    ]


def words(response: httpx.Response) -> list[str]:
    """The status, headers and body. The length is left out, since it follows from the body."""
    headers = [
        f"{name}: {value}" for name, value in response.headers.multi_items() if name != "content-length"
    ]
    text = "\n".join(
        [str(response.status_code), *headers, response.content.decode(errors="backslashreplace")]
    )
    return split(text)


def split(text: str) -> list[str]:
    return _WORD.findall(_DURATION.sub("0", text))


def first_change(before: list[str], recorded: list[str], after: list[str]) -> str | None:
    if recorded in (before, after):
        return None
    masked = {place for start, end, _ in _edits(before, after) for place in _places(start, end)}
    for start, end, new in _edits(before, recorded):
        if not _places(start, end) <= masked:
            return f"{' '.join(before[start:end])[:60]!r} became {' '.join(new)[:60]!r}"
    return None


def _places(start: int, end: int) -> set[float]:
    """The words that an edit replaces, or the gap that it inserts into."""
    return set(range(start, end)) or {start - 0.5}


def _edits(old: list[str], new: list[str]) -> list[tuple[int, int, list[str]]]:
    if len(old) == len(new):
        return [(at, at + 1, [word]) for at, word in enumerate(new) if word != old[at]]
    operations = SequenceMatcher(None, old, new).get_opcodes()
    return [(start, end, new[first:last]) for tag, start, end, first, last in operations if tag != "equal"]
