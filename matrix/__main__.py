"""The command line: `python -m matrix [NAME...]`."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from apps.application import HarnessError
from apps.environments import CHECKOUT
from matrix.catalog import ENVIRONMENTS
from matrix.installing import NoPythonError, build, home


def passes(name: str, python: Path) -> bool:
    """Runs the environment's tests. Prints their summary, and all that pytest said if any failed."""
    # The tests start many processes, which must find this environment's programs and cached bytecode.
    env = {
        **os.environ,
        "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    command = [
        python,
        "-m",
        "pytest",
        "-q",
        "-o",
        f"cache_dir={home() / name / 'pytest'}",
        *ENVIRONMENTS[name].tests,
    ]
    done = subprocess.run(
        command, cwd=CHECKOUT, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    *details, summary = done.stdout.splitlines() or [f"pytest exited {done.returncode}"]
    print("\n".join([*(details if done.returncode else ()), f"{name}: {summary}"]), flush=True)
    return done.returncode == 0


def main() -> int:
    known = ", ".join(ENVIRONMENTS)
    parser = argparse.ArgumentParser("python -m matrix", description="Tests old libraries and other Pythons.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {known}; the default is all")
    names = list(dict.fromkeys(parser.parse_args().names or ENVIRONMENTS))
    if unknown := [name for name in names if name not in ENVIRONMENTS]:
        parser.error(f"there is no environment called {unknown[0]}; choose from {known}")

    start, skipped, runs = time.monotonic(), 0, []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name in names:
            try:
                runs.append(pool.submit(passes, name, build(name, ENVIRONMENTS[name])))
            except (NoPythonError, HarnessError) as error:
                skips = isinstance(error, NoPythonError) and not os.environ.get("CI")
                skipped += skips
                print(f"{name}: {'skipped' if skips else 'failed'}: {error}", flush=True)
    passed = sum(run.result() for run in runs)
    failed = len(names) - passed - skipped
    print(
        f"Matrix: {passed} passed, {failed} failed, {skipped} skipped, in {time.monotonic() - start:.0f} s."
    )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
