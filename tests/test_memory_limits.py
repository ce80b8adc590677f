import subprocess
import sys
from pathlib import Path

import pytest

LOG = Path(__file__).parent.parent / "examples" / "access.log"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")


def plan_under(limit, *options):
    command = ["bash", "-c", f'ulimit -c 0 {limit}; exec "$@"', "-", sys.executable, "-m", "rewound", "plan"]
    return subprocess.run([*command, LOG, "--to", "gcra 1/1m", *options], capture_output=True, text=True)


@pytest.mark.parametrize("limit", ["-v 150000", "-d 60000"])
def test_too_little_memory_is_a_refusal_that_names_the_limit(limit):
    done = plan_under(limit)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert f"Refused (out-of-memory): memory ran out under ulimit {limit}" in done.stderr


def test_enough_memory_gives_the_answer_and_its_status():
    done = plan_under("-v 4000000", "--max-newly-denied", "0")
    assert (done.returncode, "newly denied" in done.stdout) == (1, True)
