"""Serves the Lens from the command line."""

import socket
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from typing import Self
from urllib.parse import quote

import uvicorn

from rewound.lens.access import Access
from rewound.lens.app import build_app
from rewound.lens.views import Query, Views
from rewound.refusal import Reason, ReplayRefusedError

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def access_for(host: str, token: str | None) -> Access:
    """Off loopback the names by which people reach the machine are unknown, and the token is what protects it."""
    if token is not None and not token.strip():
        raise ReplayRefusedError(Reason.USAGE, "--token is empty; give a secret, or leave it out")
    if is_loopback(host):
        return Access(token, (host, *_LOOPBACK_NAMES))
    if token is None:
        raise ReplayRefusedError(
            Reason.USAGE,
            f"--host {host!r} would show this traffic to other machines; "
            "add --token SECRET or set REWOUND_LENS_TOKEN",
        )
    return Access(token, None)


class Listener:
    """Takes the port at once, so that a busy one is reported before any traffic is read."""

    def __init__(self, host: str, port: int, token: str | None) -> None:
        host = host.strip("[]")
        self._access = access_for(host, token)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
        except (OSError, TypeError) as error:
            message = f"cannot listen on {host}:{port} ({error}); choose another --host or --port"
            raise ReplayRefusedError(Reason.IO_ERROR, message) from None
        # Accepted sockets inherit this. Without it each small answer waits for a delayed acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name = socket.gethostname() if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        query = f"?token={quote(token, safe='')}" if token else ""
        self.url = f"http://{name}:{self._socket.getsockname()[1]}/{query}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._socket.close()

    def serve(self, views: Views, announce: Callable[[str], None]) -> None:
        """Until interrupted, which is its normal end."""
        with suppress(ReplayRefusedError):  # the page will show it
            views.answer(Query(policy=views.open(Query())["policy"]))
        config = uvicorn.Config(
            build_app(views, self._access), log_level="warning", lifespan="off", ws="none"
        )
        with suppress(KeyboardInterrupt):
            announce(self.url)
            uvicorn.Server(config).run([self._socket])
