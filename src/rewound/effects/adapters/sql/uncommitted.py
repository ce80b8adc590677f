"""A commit's request names the writes that it leaves behind on other connections, which may be lost.

Without that, a write moved to a connection that never commits would make the very same calls.
"""

import re
from typing import Any
from weakref import WeakKeyDictionary

from rewound.effects.gateway import Run, Scope

_WRITE = re.compile(
    r"(?i)(?:insert|replace|merge|delete) [\w ]*?(?:into|from) [\w.\"]+|update [\w.\"]+|with\b"
)
_END = re.compile(r"(?i)(?:commit|end|rollback)\b(?! to)")
# By run, since invocations may share a connection; then by a connection's token; then by task and write.
_writes: WeakKeyDictionary[Run, dict[object, set[tuple[str, str]]]] = WeakKeyDictionary()


def _token(connection: object) -> object:
    """Outlives the connection, without keeping it open."""
    return vars(connection).setdefault("_rewound_token", object())


def note(scope: Scope, connection: object, text: str) -> None:
    """Takes each statement that is no read and runs inside a transaction."""
    if scope.housekeeping:
        return
    if write := _WRITE.match(text):
        _writes.setdefault(scope.run, {}).setdefault(_token(connection), set()).add((scope.task, write[0]))
    elif _END.match(text):
        ended(scope, connection, "rollback")


def ended(scope: Scope, connection: object, operation: str) -> dict[str, Any]:
    """What to add to the request of the commit or rollback. Other tasks' writes come and go at any time."""
    pending = _writes.get(scope.run, {})
    pending.pop(_token(connection), None)
    left = [write for each in list(pending.values()) for task, write in list(each) if task == scope.task]
    return {"leaves_uncommitted": sorted(left)} if left and operation != "rollback" else {}
