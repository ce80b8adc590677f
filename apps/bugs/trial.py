"""Records one application, and finds out for each bug whether it is caught, harmless or missed."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from apps.application import Application, HarnessError, Site
from apps.bugs.behaviour import Behaviour, differences, observe
from apps.bugs.planting import Bug, copy_source, planted, site_with_source
from apps.journeys import drive
from apps.replays import explain, replay
from apps.sites import serve

# A set of objects has another order in each process, so this cause comes and goes with no change of code.
BY_CHANCE = "Only the order of the same values differs"


@dataclass(frozen=True)
class Finding:
    bug: Bug
    verdict: Literal["caught", "harmless", "missed"]
    evidence: str = ""  # What the replay reported, or else what really changed.


class Trial:
    """Keeps the copy of the source, and the sites that run it, in `folder`."""

    def __init__(self, app: Application, folder: Path) -> None:
        self._app, self._folder = app, folder
        self.source = copy_source(app, folder / "source")

    def lines_run(self) -> dict[str, set[int]]:
        """The lines of each of the app's own files that its journey runs."""
        site, lines = self._site("traced", helper="tracer"), {}
        with serve(site) as mailbox:
            if broken := drive(site, mailbox).broken:
                raise HarnessError(f"the journey fails without a bug: {broken[0]}")
        for place in (site.folder / "lines-run").read_text().splitlines():
            file, _, line = place.rpartition(":")
            if file.endswith(".py") and (self.source / file).exists():
                lines.setdefault(file, set()).add(int(line))
        return lines

    def findings(self, bugs: Sequence[Bug]) -> Iterator[Finding]:
        """Replays each bug, and then really runs those that were not caught."""
        site = self._site("recorded")
        before = _unbroken(observe(site))
        known = _mismatches(site).keys() | _mismatches(site).keys()  # Twice, in case one comes and goes.
        uncaught = []
        for bug in bugs:
            with planted(site.folder, bug):
                try:
                    new = [text for key, text in _mismatches(site).items() if key not in known]
                except HarnessError as refusal:
                    new = [str(refusal)]
            if new:
                yield Finding(bug, "caught", f"{len(new)} new, such as {new[0]}")
            else:
                uncaught.append(bug)
        yield from self._really_run(uncaught, before)

    def _really_run(self, bugs: Sequence[Bug], before: Behaviour) -> Iterator[Finding]:
        """Unchanged runs can agree by chance, so a difference must show again in a second pair of runs."""
        suspects: dict[Bug, dict[str, str]] = {}
        for bug, changes in self._changes(bugs, before).items():
            if changes:
                suspects[bug] = changes
            else:
                yield Finding(bug, "harmless")
        for bug, changes in self._changes(list(suspects), before).items():
            lasting = [f"{name}: {change}" for name, change in changes.items() if name in suspects[bug]]
            yield Finding(bug, "missed" if lasting else "harmless", "; ".join(lasting[:3]))

    def _changes(self, bugs: Sequence[Bug], before: Behaviour) -> dict[Bug, dict[str, str]]:
        runs = {}
        for bug in bugs:
            site = self._site("real", helper="fence")
            with planted(site.folder, bug):
                runs[bug] = observe(site)
        after = _unbroken(observe(self._site("real", helper="fence"))) if runs else {}
        return {bug: differences(before, run, after) for bug, run in runs.items()}

    def _site(self, name: str, helper: str = "") -> Site:
        """`helper` is a module of this package, which starts in the server once the app is imported."""
        site = site_with_source(self._app, self.source, self._folder / name)
        if helper:
            shutil.copy(Path(__file__).with_name(f"{helper}.py"), site.folder)
            with (site.folder / "plain.py").open("a") as plain:
                plain.write(f"\nimport {helper}\n{helper}.start()\n")
        return site


def _unbroken(behaviour: Behaviour) -> Behaviour:
    if broken := behaviour["broken steps"]:
        raise HarnessError(f"the journey fails without a bug: {broken[0]}")
    return behaviour


def _mismatches(site: Site) -> dict[object, str]:
    """Each mismatch in words, by its recording, reason and places."""
    replayed = replay(site)
    return {
        (each["file"], each["reason"], *sorted({one["path"] for one in each["differences"]})): explain(each)
        for each in replayed.mismatches
        if not any(cause.startswith(BY_CHANCE) for cause in each["causes"])
    }
