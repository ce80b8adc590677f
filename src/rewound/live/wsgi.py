"""Rate-limit middleware for WSGI."""

import time
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from rewound.limiter import StoreError
from rewound.live.enforcer import Enforcer, Headers

_UNIX_PEERS = ("", "localhost", "<local>")  # as gunicorn, Waitress and Werkzeug name one


class RateLimitMiddleware(Enforcer):
    app: WSGIApplication

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if (charge := self._charge(environ)) is None:
            return self.app(environ, start_response)
        try:
            reply = self._reply(self.limiter.check(*charge), charge[1])
        except StoreError as error:
            reply = self._outage(error)
        if reply.status:
            start_response(f"{reply.status} {HTTPStatus(reply.status).phrase}", reply.headers)
            return [reply.body]
        if reply.delay_ms:
            time.sleep(reply.delay_ms / 1000)

        def start_with_headers(status: str, headers: Headers, exc_info: Any = None) -> Any:
            return start_response(status, [*headers, *reply.headers], exc_info)

        return self.app(environ, start_with_headers)

    def _peer(self, request: WSGIEnvironment) -> str | None:
        peer = str(request.get("REMOTE_ADDR") or "")
        return None if peer in _UNIX_PEERS else peer

    def _forwarded_for(self, request: WSGIEnvironment) -> str:
        return str(request.get("HTTP_X_FORWARDED_FOR", ""))
