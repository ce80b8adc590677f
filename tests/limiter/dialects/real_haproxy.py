"""A real HAProxy on loopback, on a clock that the test sets."""

import mmap
import os
import re
import socket
import struct
import subprocess
from pathlib import Path

from tests.support import free_port, require, serving

_CONFIG = """
global
    nbthread 1
    maxconn 20
defaults
    mode http
    timeout client 20d
    timeout connect 1s
    timeout server 1s
frontend site
    bind 127.0.0.1:{port}
    http-request set-src hdr(x-client)
    http-after-response set-header x-seen %[date(0,ms)],{rates}
{rules}
    http-request return status 200
{tables}
"""


def build_clock(folder):
    source, library = Path(__file__).with_name("stepped_clock.c"), folder / "stepped_clock.so"
    subprocess.run([require("gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    return library


def decide(folder, library, settings, arrivals):
    """The status of each arrival, and its `http_req_rate` in each table."""
    port, (rules, tables) = free_port(), settings.split("# After it:")
    rates = ",".join(f"%[sc_http_req_rate({number})]" for number in range(tables.count("backend")))
    (folder / "haproxy.cfg").write_text(_CONFIG.format(port=port, rates=rates, rules=rules, tables=tables))
    (folder / "clock").write_bytes(struct.pack("q", arrivals[0][1]))
    env = os.environ | {"LD_PRELOAD": str(library), "FROZEN_CLOCK": str(folder / "clock")}
    with (
        (folder / "clock").open("r+b") as file,
        mmap.mmap(file.fileno(), 8) as mapped,
        memoryview(mapped).cast("q") as clock,
        serving([require("haproxy"), "-db", "-f", folder / "haproxy.cfg"], port, env=env),
    ):
        for key, now, _, *path in arrivals:
            clock[0] = now
            with socket.create_connection(("127.0.0.1", port), 30) as client, client.makefile() as reply:
                client.sendall(
                    f"HEAD {path[0] if path else '/'} HTTP/1.0\r\nx-client: {key}\r\n\r\n".encode()
                )
                head = reply.read()
            seen_at, *seen = map(int, re.findall(r"\d+", re.search(r"x-seen: (.*)", head)[1]))
            assert seen_at == now
            yield int(head.split()[1]), seen
