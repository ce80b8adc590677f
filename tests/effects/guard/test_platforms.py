"""The guard on other builds of Python, and under another supervisor."""

import asyncio
import ctypes
import multiprocessing
import os
import subprocess
import sys

import pytest

from rewound.effects import ShadowHarness

PIDFD_OPEN = 434  # On every architecture.


def python(source):
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_guard_needs_no_memfd_create():
    python("""
import os
vars(os).pop("memfd_create", None)
from rewound.effects import ShadowHarness
assert ShadowHarness().run(int).suppression_claim
""")


@pytest.mark.parametrize("guard", ["kernel", "process"])
@pytest.mark.parametrize("method", [None, "forkserver", "spawn"])
def test_a_lock_starts_no_process_whatever_the_start_method(guard, method):
    def body():
        with multiprocessing.get_context(method).Lock():
            pass

    result = ShadowHarness(guard=guard).run(body)
    assert (result.attempts, result.suppression_claim) == ((), True)


def test_an_event_loop_may_look_for_pidfd_open():
    async def body():
        await asyncio.sleep(0)
        return ctypes.CDLL(None).syscall(PIDFD_OPEN, os.getpid(), 0) > 0

    result = ShadowHarness().run(body)
    assert (result.outcome, result.attempts) == (True, ())


def test_under_another_supervisor_the_refusal_names_wsls_mirrored_networking():
    said = python("""
import pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.NOTIFY, "acct")
rules.load()
from rewound.effects import ShadowHarness
print(ShadowHarness().run(int).refusal)
""")
    assert "guard-unavailable" in said
    assert "networkingMode=mirrored" in said
