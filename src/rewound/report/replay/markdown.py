"""A replay as a pull request's comment."""

import re
from collections.abc import Iterable, Iterator

from rewound.effects.replay.verdicts import BatchResult
from rewound.report.escape import markdown, printable
from rewound.report.replay import review
from rewound.report.replay.verdicts import (
    group_lines,
    grouped,
    headline,
    note_lines,
    startup_lines,
    tally_line,
)
from rewound.report.words import counted, shortened

MOST_BYTES = 60_000  # GitHub takes 65,536 characters.
_MOST_ROWS, _MOST_GROUPS = 30, 15


def replay_markdown(result: BatchResult, more: str = "") -> str:
    """Blocks come in order of importance, and those that do not fit are left out whole. `more` is plain text."""
    kept: list[str] = []
    room, left_out = MOST_BYTES, 0
    for block in filter(None, _blocks(result, more)):
        if (size := len(block.encode(errors="replace")) + 2) > room:
            left_out += 1
        else:
            room -= size
            kept.append(block)
    return "\n\n".join(kept + ["More was left out; run without `--markdown` to see it all."] * bool(left_out))


def _blocks(result: BatchResult, more: str) -> Iterator[str]:
    yield f"### Replay: {headline(result)}"
    yield f"**{line}**" if (line := review.outcome_line(result)) else ""
    yield tally_line(result)
    yield _fenced(startup_lines(result.startup))
    yield _list([*review.assumptions(result), *note_lines(result)])
    yield review.untested_heading(result)
    yield _list(list(review.untested_places(result)))
    yield _fenced(more.strip().splitlines())
    if routes := review.changed_routes(result):
        rows = (
            f"| {markdown(shortened(route, 120))} | {' | '.join(f'{n:,}' for n in counts)} |"
            for route, *counts in routes[:_MOST_ROWS]
        )
        yield "\n".join(["| Route | Recordings | Queries before | After |", "|---|--:|--:|--:|", *rows])
    groups = grouped(result.recordings)
    for group in groups[:_MOST_GROUPS]:
        title, *lines = group_lines(group)
        # A diff's signs must be first in their lines.
        yield f"**{markdown(title[2:])}**\n\n" + _fenced(
            re.sub(r"^ {6}(?=[-+@ ] )|^ {2}", "", line) for line in lines
        )
    if more_groups := len(groups[_MOST_GROUPS:]):
        yield f"And {counted(more_groups, 'more kind')} of difference."
    for change in review.changed_queries(result):
        yield f"<details><summary>{markdown(change.heading)}</summary>\n\n{_fenced(change.lines)}\n\n</details>"


def _list(items: list[str]) -> str:
    more = [f"and {len(items) - _MOST_ROWS:,} more"] * (len(items) > _MOST_ROWS)
    return "\n".join(f"- {markdown(item)}" for item in items[:_MOST_ROWS] + more)


def _fenced(lines: Iterable[str]) -> str:
    text = "\n".join(map(printable, lines)).rstrip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return text and f"{fence}diff\n{text}\n{fence}"
