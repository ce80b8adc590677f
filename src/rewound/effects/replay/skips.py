"""What the recordings say of a read that a replay passed over, as code with a warm cache does."""

from typing import NamedTuple

from rewound.effects.recording import Call, Recording
from rewound.effects.replay.examine import Examined
from rewound.effects.serve.loans import key_of, last_maker
from rewound.refusal import ReplayRefusedError

_MAX_LOOKED_UP = 20


class Skip(NamedTuple):
    since: int  # The number of the invocation that last made the same call from the same line, or else 0.
    is_stale: bool  # Production got another answer then, so a cache would now give a wrong one.


def skips(index_path: str, path: str, examined: Examined) -> list[Skip]:
    """Of a run that was cut short, only the first call that it did not make may have been passed over."""
    unserved = examined.result.unserved[: _MAX_LOOKED_UP if examined.comparison else 1]
    try:
        recording = Recording.load(path)
        return [_skip(index_path, recording, call) for call in unserved if call.reads]
    except (ReplayRefusedError, OSError):  # The folder's recorder has deleted one since.
        return []


def _skip(index_path: str, recording: Recording, call: Call) -> Skip:
    key = key_of(call)
    earlier = last_maker(index_path, key, recording)
    if earlier is None or earlier.place is None:
        return Skip(0, is_stale=False)
    then, now = (
        [each.answer for each in one.calls if each.site == call.site and key_of(each) == key]
        for one in (earlier, recording)
    )
    return Skip(earlier.place.number if then else 0, is_stale=any(answer not in then for answer in now))
