"""A real Dask scheduler and workers, each a process on loopback."""

import os
import subprocess
import sys
from contextlib import contextmanager

from tests.support import free_port, serving

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SETTINGS = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s",  # how long the others go on calling a dead worker
    "REWOUND_ENGINE": "plain",  # compiling would take longer than the traffic does
}


@contextmanager
def _process(role, port, folder, *arguments):
    command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, *arguments]
    environment = {**os.environ, **SETTINGS, "DASK_TEMPORARY_DIRECTORY": str(folder)}
    with serving(command, port, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as process:
        yield process


@contextmanager
def scheduler(folder):
    """Yields its address and its process."""
    port = free_port()
    with _process("scheduler", port, folder, "--port", port) as process:
        yield f"tcp://127.0.0.1:{port}", process


def worker(address, folder):
    port = free_port()
    return _process("worker", port, folder, address, "--worker-port", port, "--nthreads", 1, "--no-nanny")
