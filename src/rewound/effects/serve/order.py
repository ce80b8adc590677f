"""What came before what, in a tree of tasks.

Seen from a task, one of its own calls lasts from its first tick to its last, and a call anywhere below it lasts
from the spawning of that branch to the branch's end. A precedes B if, seen from their nearest common task, A is
over before B starts. A join cannot be observed, only that a branch had ended, which may have been luck. So an order
that rests on a branch's end counts as broken only if the replay has the opposite order just as firmly.
"""

from bisect import bisect_right, insort
from collections.abc import Iterator, Sequence
from math import inf

from rewound.effects.recording import Call, Tasks

_CANDIDATES = 64


def _spans(call: Call, tasks: Tasks) -> Iterator[tuple[str, float, float]]:
    """The call's start and end as seen from its own task, and then from each ancestor."""
    task = call.task
    yield task, call.began, call.ended
    end: float = call.ended
    while "." in task:
        spawned, ended = tasks.get(task, (0, None))
        end = inf if ended is None else max(end, ended)
        task = task.rpartition(".")[0]
        yield task, spawned, end


def _precedes(first: Call, second: Call, tasks: Tasks) -> bool:
    starts = {task: start for task, start, _ in _spans(second, tasks)}
    return next((end < starts[task] for task, _, end in _spans(first, tasks) if task in starts), False)


def reorderings(
    recorded: Sequence[Call], recorded_tasks: Tasks, replayed: Sequence[Call], replayed_tasks: Tasks
) -> Iterator[tuple[int, int]]:
    """Pairs of positions (earlier, later) in the replay that the recording has the other way round.

    `recorded[i]` is the call that answered `replayed[i]`.
    """
    # By task and by whether the call reads: (start in the recording, position in the replay), in order.
    seen: dict[tuple[str, bool], list[tuple[float, int]]] = {}
    for position, call in enumerate(recorded):
        spans = list(_spans(call, recorded_tasks))
        overtakers = (
            earlier
            for task, _, end in spans
            for reads in ((False,) if call.reads else (False, True))
            for starts in (seen.get((task, reads), []),)
            for first in (bisect_right(starts, (end, inf)),)
            for _, earlier in starts[first : first + _CANDIDATES]
            if task == call.task or _precedes(replayed[earlier], replayed[position], replayed_tasks)
        )
        if (earlier := next(overtakers, None)) is not None:
            yield earlier, position
        for task, start, _ in spans:
            insort(seen.setdefault((task, call.reads), []), (start, position))
