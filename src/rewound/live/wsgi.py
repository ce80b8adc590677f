"""Rate-limit middleware for WSGI."""

import time
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from rewound.limiter import StoreError
from rewound.live.enforcer import Enforcer, Headers


class RateLimitMiddleware(Enforcer):
    app: WSGIApplication

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if (charge := self._charge(environ)) is None:
            return self.app(environ, start_response)
        try:
            answer = self._answer(self.limiter.check(*charge))
        except StoreError as error:
            answer = self._outage(error)
        if answer.status:
            start_response(f"{answer.status} {HTTPStatus(answer.status).phrase}", answer.headers)
            return [answer.body]
        if answer.delay_ms:
            time.sleep(answer.delay_ms / 1000)

        def start_with_headers(status: str, headers: Headers, exc_info: Any = None) -> Any:
            return start_response(status, [*headers, *answer.headers], exc_info)

        return self.app(environ, start_with_headers)

    def _peer(self, request: WSGIEnvironment) -> str:
        return str(request.get("REMOTE_ADDR") or "")

    def _forwarded_for(self, request: WSGIEnvironment) -> str:
        return str(request.get("HTTP_X_FORWARDED_FOR", ""))
