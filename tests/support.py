"""Helpers for every suite: real servers on loopback, shared data and the command line."""

import json
import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data folder is absent")


def missing(what):
    """Skips on a developer's machine, and fails in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def require(program, *folders):
    search = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, folders)])
    return shutil.which(program, path=search) or missing(program)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, **options):
    """Runs a server until the block ends; enters once it accepts connections on `port`."""
    process = subprocess.Popen(list(map(str, command)), **{"stdout": subprocess.DEVNULL, **options})
    try:
        deadline = time.monotonic() + 60
        while True:
            try:
                socket.create_connection(("127.0.0.1", port), 1).close()
                break
            except OSError:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start") from None
                time.sleep(0.02)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def redis_server(folder, *args, **options):
    """Yields the port of a fresh Redis."""
    port = free_port()
    command = [require("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder]
    with serving([*command, *args], port, **options):
        yield port


@contextmanager
def stalled(redis_port):
    """Stops one of the tests' Redis servers until the block ends. It still accepts connections."""
    import redis

    with redis.Redis("127.0.0.1", redis_port) as client:
        process = client.info("server")["process_id"]
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process, signal.SIGCONT)


def run_cli(*args, **options):
    """The command line in a process of its own."""
    command = [sys.executable, "-m", "rewound", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def on_a_terminal(command, **options):
    """What a command writes to standard error when that is a terminal."""
    ours, theirs = pty.openpty()
    options["env"] = {**options.get("env", os.environ), "TERM": "xterm"}
    written = b""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=theirs, **options):
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other side has closed
            while chunk := os.read(ours, 4096):
                written += chunk
    os.close(ours)
    return written.decode()


class Outcome:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        return json.loads(self.out)
