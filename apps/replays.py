"""Replays a site's recordings with the command line, as a user would."""

import json
import shlex
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

from apps.application import HarnessError, Site

WIDTH = 500  # Of a line that explains a mismatch. The whole of it is in replay.json.


@dataclass(frozen=True)
class Replay:
    document: dict[str, Any]  # What `rewound replay --json` printed.
    seconds: float  # Of the whole process.

    @property
    def mismatches(self) -> list[dict[str, Any]]:
        return [each for each in self.document["recordings"] if each["verdict"] != "matched"]

    @property
    def causes(self) -> list[dict[str, Any]]:
        """How many recordings have each verdict and reason, the commonest first, with one's entry point."""
        recordings = self.document["recordings"]
        counts = Counter((each["verdict"], each["reason"]) for each in recordings)
        first = {(each["verdict"], each["reason"]): each["entry"] for each in reversed(recordings)}
        return [
            {"verdict": verdict, "reason": reason, "count": count, "example": first[verdict, reason]}
            for (verdict, reason), count in counts.most_common()
        ]


def replay(site: Site, *options: str) -> Replay:
    """Leaves the report in the site's replay.json, and what the app printed in replay.log.

    A worker's tasks have a replay of their own, in task-replay.json, whose recordings are added to the result.
    """
    first, *others = (_replay(site, name, [*words, *options]) for name, words in commands(site).items())
    for other in others:
        first.document["recordings"] += other.document["recordings"]
    return Replay(first.document, sum(each.seconds for each in (first, *others)))


def _replay(site: Site, name: str, command: list[str]) -> Replay:
    began = time.perf_counter()
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, **site.options)
    seconds = time.perf_counter() - began
    (site.folder / f"{name}.json").write_text(done.stdout)
    (site.folder / f"{name}.log").write_text(done.stderr)
    try:
        document = json.loads(done.stdout)
    except ValueError:
        document = {}
    if "refusal" in document:
        raise HarnessError("the replay was refused ({reason}): {message}".format_map(document["refusal"]))
    if "recordings" not in document:
        raise HarnessError(f"the replay gave no verdicts:\n{(done.stderr + done.stdout)[-1500:]}")
    return Replay(document, seconds)


def explain(mismatch: dict[str, Any]) -> str:
    """A recording's verdict, with the report's message or first difference, the app's exception, and the causes."""
    first = next((difference["message"] for difference in mismatch["differences"]), None)
    raised = mismatch["exception"] and f"the app raised {mismatch['exception']}"
    lines = filter(None, [mismatch["message"] or first, raised, *mismatch["causes"]])
    details = (shorten(line, WIDTH, placeholder=" ...") for line in lines)
    return "\n  ".join(["{entry:.80}: {verdict} ({reason})".format_map(mismatch), *details])


def shell_command(site: Site) -> str:
    """The same replay for a shell, with its report as text."""
    variables = [f"{name}={value}" for name, value in site.options["env"].items() if name != "PATH"]
    lines = (f'env -i PATH="$PATH" {shlex.join([*variables, *words])}' for words in commands(site).values())
    return f"(cd {shlex.quote(str(site.folder))} && {'; '.join(lines)})"


def commands(site: Site) -> dict[str, list[str]]:
    """Each replay that the site needs, by the name of its report."""
    start = [site.program("rewound"), "replay"]
    found = {"replay": [*start, "recordings", "--app", "recorded:application"]}
    if site.app.worker:
        found["task-replay"] = [*start, "task-recordings", "--app", "recorded_worker"]
    return found
