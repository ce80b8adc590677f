"""`rewound audit`."""

from collections import Counter, defaultdict
from typing import Annotated

from rewound.cli.output import JsonFlag, print_json, print_text
from rewound.cli.parser import Argument, Option


def command(
    recordings: Annotated[list[str], Argument("RECORDINGS...", "Folders, files or globs.")],
    ignore: Annotated[
        list[str] | None, Option("--ignore", "RULE", "A rule that it prints, whose values are no secrets.")
    ] = None,
    json: JsonFlag = False,
) -> int:
    """List the random-looking values that remain in recordings, without printing them."""
    from rewound.effects.recording import Header, Recording, startup_path
    from rewound.effects.replay.batch import find_recordings
    from rewound.effects.secrets.leftovers import Leftover, leftovers
    from rewound.report.escape import printable
    from rewound.report.words import counted

    files = find_recordings(recordings)
    files = list(
        dict.fromkeys([*files, *filter(None, (startup_path(file, Header.load(file)) for file in files))])
    )
    counts: Counter[Leftover] = Counter()
    holders: dict[Leftover, list[str]] = defaultdict(list)
    for file in files:
        found = Counter(each for each in leftovers(Recording.load(file)) if each.rule not in (ignore or ()))
        counts += found
        for leftover in found:
            holders[leftover].append(file)
    if json:
        places = [
            each._asdict() | {"values": count, "files": holders[each]} for each, count in counts.most_common()
        ]
        print_json({"summary": {"recordings": len(files), "values": counts.total()}, "places": places})
    else:
        for each, count in counts.most_common():
            print_text(printable(f"{each.place}: {counted(count, 'value')}, such as in {holders[each][0]}"))
            print_text(printable(f"  mask={each.rule!r}"))
        totals = counted(counts.total(), "random-looking value"), counted(len(counts), "place")
        print_text(
            "\n" * bool(counts) + f"Audit: {totals[0]} in {totals[1]}, in {counted(len(files), 'recording')}."
        )
    return int(bool(counts))
