import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

POLICY = "sliding-window 60/1m"


def test_wheel_and_git_url_run_in_a_clean_environment(tmp_path, cli):
    def run(*command):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def check():
        assert run(bin_folder / "rewound", "plan", "access.log", "--to", POLICY, "--html", "p.html").endswith(
            summary
        )
        run(bin_folder / "python", "-c", f"from rewound.trace import *; record_limiter('{POLICY}').trace()")

    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    shutil.copy(ROOT / "examples" / "access.log", tmp_path)
    summary = cli("plan", tmp_path / "access.log", "--to", POLICY).out.rpartition("Plan:")[2]
    run(sys.executable, "-m", "venv", "clean")
    bin_folder = tmp_path / "clean" / "bin"
    pip = [bin_folder / "python", "-m", "pip", "--quiet"]
    run(*pip, "wheel", "--no-deps", ROOT)
    run(*pip, "install", "--no-compile", *tmp_path.glob("*.whl"))
    check()
    assert "replay" in run(bin_folder / "rewound", "--help")
    run(*pip, "install", "--no-deps", "--force-reinstall", f"git+{ROOT.as_uri()}")
    check()
