"""`urllib.request`, where its handlers for http and https open a connection."""

import http.client
import urllib.request
from collections.abc import Iterator
from copy import copy
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from rewound.effects.adapters.http import wire
from rewound.effects.adapters.http.response import Reply
from rewound.effects.adapters.http.round_trip import RoundTrip
from rewound.effects.gateway import current

_BLOCK_BYTES = 8192


def install() -> None:
    wire.install()
    handlers: Any = urllib.request.AbstractHTTPHandler
    live_open = handlers.do_open

    @wraps(live_open)
    def do_open(self: Any, http_class: Any, req: Any, **options: Any) -> Any:
        scope = current()
        if scope is None:
            return live_open(self, http_class, req, **options)
        scheme, host, path, query, _ = urlsplit(req.full_url)
        headers = list((req.headers | req.unredirected_hdrs).items())
        trip = RoundTrip(scope, req.get_method(), scheme, host, f"{path}?{query}", headers)
        if (held := wire.held_bytes(req.data)) is not None:
            trip.send(held)
        else:
            req = copy(req)
            # The `data` property would drop Content-Length.
            req._data = trip.upload(_blocks(req.data) if hasattr(req.data, "read") else req.data)
        if scope.replaying:
            return _response(trip.serve(), req)
        with wire.recording(trip):
            return live_open(self, http_class, req, **options)

    handlers.do_open = do_open


def _blocks(file: Any) -> Iterator[bytes]:
    while block := file.read(_BLOCK_BYTES):
        yield block.encode("latin-1") if isinstance(block, str) else block


def _response(reply: Reply, req: Any) -> Any:
    socket: Any = wire.ServedSocket(reply)
    response: Any = http.client.HTTPResponse(socket, method=req.get_method())
    response.begin()
    response.url, response.msg = req.get_full_url(), response.reason
    for name, length in wire.recorded_length(reply):
        response.headers.replace_header(name, length)
    return response
