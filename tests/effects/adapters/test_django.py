"""Django, against a real PostgreSQL server."""

import subprocess
import sys
from pathlib import Path

from tests.support import ROOT


def test_the_orm_and_the_credential_ports_keep_their_promises():
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("django_cases.py")]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
