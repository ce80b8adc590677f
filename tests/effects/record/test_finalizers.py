"""A finalizer may call a patched method at any moment."""

import subprocess
import sys

SCRIPT = """
import gc

from rewound.effects import adapters
from rewound.effects.gateway import scope_var

adapters.install()
scope_var.set(None)
reused = []


class Pipeline:
    def __del__(self):
        token = scope_var.set(self)
        reused[:] = [bytes([255]) * size for size in range(200) for _ in range(3)]
        scope_var.reset(token)


for turn in range(300):
    gc.collect(0)
    garbage = Pipeline()
    garbage.cycle = garbage
    del garbage
    gc.set_threshold(1 + turn % 11)
    scope_var.reset(scope_var.set(turn))
    gc.set_threshold(700)
"""


def test_one_that_changes_the_scope_while_the_scope_is_being_changed_does_not_crash_python():
    assert subprocess.run([sys.executable, "-X", "dev", "-c", SCRIPT]).returncode == 0
