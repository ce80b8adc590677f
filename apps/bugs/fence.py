"""Runs inside a site: keeps a planted bug from calling another machine, as one that turns telemetry on would."""

import sys

LOCAL = (None, "localhost", "127.0.0.1", "::1", b"localhost", b"127.0.0.1", b"::1")


def start():
    def audit(event, arguments):
        if event == "socket.getaddrinfo":
            host = arguments[0]
        elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            host = arguments[1][0]
        else:
            return
        if host not in LOCAL:
            raise PermissionError(f"a site may call only loopback, not {host}")

    sys.addaudithook(audit)
