"""Plants bugs in the real applications, one at a time, and counts how many a replay catches. A miss exits with 1."""

import argparse
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from apps.bugs.chosen import CHOSEN
from apps.bugs.mutations import generated
from apps.bugs.trial import Finding, Trial
from apps.catalog import APPS

VERDICTS = ("caught", "harmless", "missed")


def findings_in(name: str, folder: Path, options: argparse.Namespace) -> list[Finding]:
    """Prints each finding as it comes, with its evidence."""
    trial, findings = Trial(APPS[name], folder), []
    bugs = list(CHOSEN[name])
    if options.generated:
        bugs += generated(trial.source, trial.lines_run(), options.generated, options.seed)
    for finding in trial.findings([bug for bug in bugs if options.only in str(bug)]):
        bug = finding.bug
        lines = [f"- {bug.old.strip()}", f"+ {bug.new.strip()}", *finding.evidence.splitlines()[:2]]
        print(f"{finding.verdict}: {bug}", *(f"{line:.200}" for line in lines), sep="\n    ", file=sys.stderr)
        findings.append(finding)
    return findings


def table(title: str, groups: dict[str, list[Finding]]) -> None:
    print(f"\n| {title} | Planted | Caught | Harmless | Missed |\n|---|---|---|---|---|")
    for name, findings in groups.items():
        counts = Counter(finding.verdict for finding in findings)
        print(f"| {name} | {len(findings)} |", *(f"{counts[verdict]} |" for verdict in VERDICTS))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.bench_bugs", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join(CHOSEN)}; the default is all"
    )
    parser.add_argument("--generated", type=int, default=5, metavar="N", help="mutations for each app")
    parser.add_argument("--seed", type=int, default=1, help="draws the mutations")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="plant only bugs with this in their kind or place"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in CHOSEN]:
        parser.error(f"there is no app called {unknown[0]}; choose from {', '.join(CHOSEN)}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    by_app = {}
    for name in options.names or CHOSEN:
        with tempfile.TemporaryDirectory(prefix="rewound-bugs-") as scratch:
            by_app[name] = findings_in(name, Path(scratch), options)
    findings = [finding for each in by_app.values() for finding in each]
    kinds = sorted({finding.bug.kind for finding in findings})
    print("\n### Planted bugs")
    table("Application", by_app | {"all": findings})
    table("Kind", {kind: [each for each in findings if each.bug.kind == kind] for kind in kinds})
    missed = [finding for finding in findings if finding.verdict == "missed"]
    for finding in missed:
        print(f"\n**Missed:** {finding.bug}. {finding.evidence}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
