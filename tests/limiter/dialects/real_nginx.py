"""A real nginx on loopback, either on the machine's clock or on one that the test sets."""

import os
import re
import socket
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from tests.support import free_port, missing, require, serving

_CONFIG = """
daemon off; master_process off; pid nginx.pid;
env FAKETIME_TIMESTAMP_FILE; env FAKETIME_NO_CACHE; env FAKETIME_DONT_FAKE_MONOTONIC;
error_log error.log {level};
events {{}}
http {{
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    log_format chosen '{log_format}';
    access_log access.log chosen;
    {zones}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            {limits}
            limit_req_status 429;
            empty_gif;  # `return` would answer before any limit is asked
        }}
    }}
}}
"""


@contextmanager
def nginx(folder, directives, log_format, *, level="crit", env=None):
    """Yields the port. The log is `folder / "access.log"`."""
    port = free_port()
    zones = "\n".join(line for line in directives if line.startswith("limit_req_zone"))
    limits = "\n".join(line for line in directives if not line.startswith("limit_req_zone"))
    config = _CONFIG.format(level=level, log_format=log_format, zones=zones, limits=limits, port=port)
    (folder / "nginx.conf").write_text(config)
    with serving([require("nginx"), "-p", f"{folder}/", "-c", "nginx.conf"], port, env=env):
        yield port


def _directives(policy):
    for zone, limit in enumerate(policy.removeprefix("nginx").split(";")):
        rate, *options = limit.split()
        yield f"limit_req_zone $arg_key zone=z{zone}:1m {rate};"
        yield f"limit_req zone=z{zone} {' '.join(options)};"


class FrozenClock:
    """Both clocks of an nginx that is started with `environment`."""

    def __init__(self, folder, now):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None) or missing("libfaketime")
        self._file = folder / "clock"
        self.set(now)
        self.environment = os.environ | {
            "TZ": "UTC",
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "0",
        }

    def set(self, now):
        # The middle of the millisecond, since the fraction is read as a float.
        second, coming = datetime.fromtimestamp(now // 1000, UTC), self._file.with_suffix(".next")
        coming.write_text(f"{second:%Y-%m-%d %H:%M:%S}.{now % 1000:03}5")
        coming.replace(self._file)


def decide(folder, policy, arrivals):
    """(allowed, delay in ms) for each arrival, with both of nginx's clocks frozen at its instant."""
    clock = FrozenClock(folder, arrivals[0][1])
    log_format = "$connection $msec $limit_req_status"
    with nginx(
        folder, list(_directives(policy)), log_format, level="debug_event", env=clock.environment
    ) as port:
        for key, now, _ in arrivals:
            clock.set(now)
            with socket.create_connection(("127.0.0.1", port), 30) as client:
                client.sendall(f"HEAD /?key={key} HTTP/1.0\r\n\r\n".encode())
                # A delayed request is charged already, and nginx drops it on seeing that the client has left.
                client.shutdown(socket.SHUT_WR)
                while client.recv(4096):
                    pass
    timers = r"\*(\d+) delaying request.*\n(?:.*\n)*?.*\*\1 event timer add: \d+: (\d+):"
    delays = dict(re.findall(timers, (folder / "error.log").read_text()))
    logged = [line.split() for line in (folder / "access.log").read_text().splitlines()]
    assert [int(msec.replace(".", "")) for _, msec, _ in logged] == [now for _, now, _ in arrivals]
    return [
        (status != "REJECTED", int(delays[connection]) if status == "DELAYED" else 0)
        for connection, _, status in logged
    ]
