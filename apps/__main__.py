"""The command line: `python -m apps [NAME...]`."""

import argparse
import json
import signal
import sys
import tempfile
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path

from apps import gate
from apps.catalog import APPS
from apps.measure import Result, measure, measure_matches
from apps.table import text


def main() -> int:
    parser = argparse.ArgumentParser("python -m apps", description="Records and replays real applications.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(APPS)}; the default is all")
    parser.add_argument("--check", action="store_true", help="fail unless enough requests match, as CI does")
    parser.add_argument("--sample", type=float, default=1.0, help="the share of requests to record")
    parser.add_argument("--rounds", type=int, default=1, metavar="N", help="how often to repeat each journey")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the sites and their recordings here")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in APPS]:
        parser.error(f"there is no app called {unknown[0]}; choose from {', '.join(APPS)}")
    if not 0 < options.sample <= 1 or options.rounds < 1:
        parser.error("--sample must be above 0 and at most 1, and --rounds at least 1")
    if options.check and (options.sample, options.rounds, options.json) != (1, 1, False):
        parser.error("--check sets its own sample and rounds, and prints only text")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    with tempfile.TemporaryDirectory(prefix="rewound-apps-") as scratch:
        return (_check if options.check else _report)(options, options.keep or Path(scratch))


def _report(options: argparse.Namespace, folder: Path) -> int:
    results = []
    for name in options.names or APPS:
        print(f"Running {name}...", file=sys.stderr)
        result = measure(APPS[name], folder / name, sample=options.sample, rounds=options.rounds)
        results.append(_shown(result, options))
    if options.json:
        document = {"sample": options.sample, "rounds": options.rounds, "apps": list(map(asdict, results))}
        print(json.dumps(document, indent=2))
    else:
        print(text(results))
    return int(any(result.error for result in results))


def _check(options: argparse.Namespace, folder: Path) -> int:
    runs = []
    for name, target in product(options.names or APPS, gate.TARGETS):
        print(f"Running {name} at sample={target.sample}...", file=sys.stderr)
        place = folder / f"{name}-{target.sample}"
        run = partial(measure_matches, APPS[name], place, sample=target.sample, rounds=target.rounds)
        runs.append((target, _shown(gate.trial(target, run), options)))
    print(gate.text(runs))
    return int(any(gate.faults(*run) for run in runs))


def _shown(result: Result, options: argparse.Namespace) -> Result:
    """Leaves out the command that replays a site, unless the site is kept."""
    return result if options.keep else replace(result, replay_command=None)


if __name__ == "__main__":
    sys.exit(main())
