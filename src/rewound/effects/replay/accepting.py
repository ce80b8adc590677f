"""The last word on verdicts that rest on assumptions, and `--accept`."""

import os
from collections.abc import Mapping

from msgspec.structs import replace

from rewound.effects.queries.findings import Queries
from rewound.effects.queries.new_columns import existing
from rewound.effects.recording import Recording
from rewound.effects.replay.verdicts import Replayed, Verdict
from rewound.effects.serve.rules import Rules


def without_false_assumptions(
    verdicts: Mapping[str, Replayed], startups: tuple[Queries, ...], rules: Rules
) -> dict[str, Replayed]:
    """A column that was taken for new, and that some recording names, has values of its own."""
    at_start = [column for queries in startups for column in queries.assumed]
    assumed = {*at_start, *(column for each in verdicts.values() for column in each.queries.assumed)}
    found, checked = existing(assumed - rules.columns.keys(), verdicts), dict(verdicts)
    for file, replayed in verdicts.items():
        column = next((column for column in (*replayed.queries.assumed, *at_start) if column in found), None)
        if column and replayed.verdict in (Verdict.MATCHED, Verdict.DIVERGED):
            doubt = (
                f"{column} is not new: {os.path.basename(found[column])} has it. To read its values, add "
                f"--database URL. If it is new to the other recordings, add --column {column}=NULL."
            )
            checked[file] = replace(
                replayed,
                verdict=Verdict.DIVERGED,
                reason="queries-changed",
                message=None,
                sameness="unknown",
                queries=replace(replayed.queries, assumed={}, after=None, doubt=doubt),
                differences=(),
                exception=None,
                causes=(doubt,),
            )
    return checked


def accepted_startups(startups: tuple[Queries, ...], verdicts: Mapping[str, Replayed]) -> tuple[Queries, ...]:
    """Gives those that stay as they are. What a start-up's queries came to shows only in the invocations."""
    if any(each.sameness != "same" for each in verdicts.values()):
        return startups
    for queries in startups:
        if queries.amended and queries.amended.path:
            queries.amended.save(queries.amended.path)
    return ()


def accepted(replayed: Replayed) -> Replayed:
    """Takes in a new outcome if nothing else differs, and changed queries if the outcome is the same."""
    if replayed.verdict is not Verdict.DIVERGED:
        return replayed
    only_outcome = all(difference.kind == "outcome" for difference in replayed.differences)
    if replayed.queries.amended and replayed.sameness == "same":
        replayed.queries.amended.save(replayed.file)
    elif replayed.reason == "outcome" and only_outcome and replayed.outcome is not None:
        replace(Recording.load(replayed.file), outcome=replayed.outcome).save(replayed.file)
    else:
        return replayed
    return replace(replayed, verdict=Verdict.MATCHED, reason=None, accepted=True)
