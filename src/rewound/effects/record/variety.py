"""Tells recordings of one kind from those of another, so that a folder that is filling up can keep the rare ones."""

import re
from zlib import crc32

from rewound.effects.record.sampling import route_of, section_of
from rewound.effects.recording import Call, Recording

_STATEMENT_START = 80


def kind_of(recording: Recording) -> str:
    """Eight hex digits: four for the route, status and calls, and four for the same with only the route's first part.

    A path may hold a name that looks like a route's own word. The second half tells a flood of those from variety.
    """
    invocation, outcome = recording.invocation, recording.outcome
    route = route_of(invocation.entry)
    status = outcome.raised and outcome.raised.get("$error")
    if invocation.kind in ("asgi", "wsgi") and isinstance(outcome.returned, dict):
        status = outcome.returned.get("status")
    rest = status, bool(recording.incomplete), sorted(set(map(_shape, recording.calls)))
    section = "" if status == 404 else section_of(route)
    return "".join(f"{crc32(ascii((part, rest)).encode()) & 0xFFFF:04x}" for part in (route, section))


def _shape(call: Call) -> tuple[str, str, str, bool]:
    statement = call.request.get("sql") if isinstance(call.request, dict) else None
    start = re.sub(r"'.*|\d+", "", statement[:_STATEMENT_START]) if isinstance(statement, str) else ""
    return call.name, call.site, start, call.error is None
