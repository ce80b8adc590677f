"""Says whether a stand-in for a secret is involved in a difference or an exception."""

from rewound.effects.codec import Tree, canonical
from rewound.effects.recording import Recording

_PIECE = 8


def stand_in_involved(recording: Recording, *values: Tree) -> str | None:
    """The first stand-in that one of the trees or texts holds, in upper or lower case, whole or its end."""
    text = canonical(values).decode().lower()
    for stand_in in recording.stand_ins:
        written = canonical(stand_in).decode().lower()
        pieces = [written] if len(stand_in) < 6 else [written[1:-1], written[-1 - _PIECE : -1]]
        if any(piece in text for piece in pieces):
            return stand_in
    return None
