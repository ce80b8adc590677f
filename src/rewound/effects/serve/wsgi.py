"""Stands in for a WSGI server during a replay."""

import io
import sys
from collections.abc import Callable
from typing import Any

from rewound.effects.record.web import ServedRequest, as_sent, refuse_unread_body
from rewound.effects.serve import causes
from rewound.effects.serve.run import current_run
from rewound.effects.wsgi import BARE_HEADERS, FIELDS, watched_start


class _PartlyRecorded(io.RawIOBase):
    def __init__(self, known: bytes) -> None:
        self._known = io.BytesIO(known)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._known.readinto(buffer)
        if len(buffer) and not count:
            refuse_unread_body()
        return count


def start(app: Any) -> None:
    """WSGI has no start-up but the import."""


def body(app: Any, request: dict[str, Any]) -> Callable[[], Any]:
    headers, content = as_sent(request)
    environ = {
        **{key: request[field] for field, key in FIELDS.items() if field in request},
        "wsgi.version": (1, 0),
        "wsgi.input": _PartlyRecorded(content) if request.get("unread") else io.BytesIO(content),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
    }
    for name, value in headers:
        key = name.upper().replace("-", "_")
        environ[key if key in BARE_HEADERS else f"HTTP_{key}"] = value

    def serve() -> Any:
        served = ServedRequest(current_run())
        try:
            response = app(environ, watched_start(lambda *_, **__: len, served))
            try:
                for chunk in response:
                    served.keep(served.sent, chunk)
            finally:
                if hasattr(response, "close"):
                    response.close()
        except Exception as error:
            served.error = error
            causes.exceptions.append(error)
        return served.response()

    return serve
