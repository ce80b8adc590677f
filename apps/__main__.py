"""The command line: `python -m apps [NAME...]`."""

import argparse
import json
import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from apps.catalog import APPS
from apps.measure import measure
from apps.table import text


def main() -> int:
    parser = argparse.ArgumentParser("python -m apps", description="Records and replays real applications.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(APPS)}; the default is all")
    parser.add_argument("--sample", type=float, default=1.0, help="the share of requests to record")
    parser.add_argument("--rounds", type=int, default=1, metavar="N", help="how often to repeat each journey")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the sites and their recordings here")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in APPS]:
        parser.error(f"there is no app called {unknown[0]}; choose from {', '.join(APPS)}")
    if not 0 < options.sample <= 1 or options.rounds < 1:
        parser.error("--sample must be above 0 and at most 1, and --rounds at least 1")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    results = []
    with tempfile.TemporaryDirectory(prefix="rewound-apps-") as scratch:
        for name in options.names or APPS:
            print(f"Running {name}...", file=sys.stderr)
            folder = (options.keep or Path(scratch)) / name
            results.append(measure(APPS[name], folder, sample=options.sample, rounds=options.rounds))
            if not options.keep:
                results[-1].replay_command = None
    if options.json:
        document = {"sample": options.sample, "rounds": options.rounds, "apps": list(map(asdict, results))}
        print(json.dumps(document, indent=2))
    else:
        print(text(results))
    return int(any(result.error for result in results))


if __name__ == "__main__":
    sys.exit(main())
