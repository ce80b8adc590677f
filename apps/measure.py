"""The whole trial of one application: serve it, record it, serve it again, and replay."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from apps.application import Application, HarnessError, Site
from apps.journeys import Transcript, drive
from apps.leaks import leaks, secrets_of
from apps.replays import explain, replay, shell_command
from apps.sameness import changed
from apps.sites import prepare, serve

# Plain runs agree on the order of a set of two classes half of the time. A change must outlast this many more.
SECOND_OPINIONS = 12


@dataclass
class Result:
    name: str
    requests: int = 0  # In the journey.
    recordings: int = 0
    matched: int = 0
    causes: list[dict[str, Any]] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)  # Each in the report's own words.
    broken: list[str] = field(default_factory=list)  # Steps that fail only with the recorder.
    changed: list[str] = field(default_factory=list)  # Responses that differ with the recorder.
    secrets: int = 0  # How many the journey typed, was given or was mailed.
    leaks: list[str] = field(default_factory=list)  # Those that a recording or a report holds.
    serve_seconds: float | None = None
    record_seconds: float | None = None
    replay_seconds: float | None = None
    replay_command: str | None = None
    replay_error: str | None = None
    error: str | None = None  # The app does not work even without the recorder, so nothing was measured.


def measure(app: Application, folder: Path, *, sample: float = 1.0, rounds: int = 1) -> Result:
    """Leaves the recorded site in `folder`/recorded, in place of any earlier one."""
    result = Result(app.name)
    try:
        before = _plain(_fresh(app, folder / "plain"), rounds)
        site = _fresh(app, folder / "recorded")
        recorded = _recorded(site, sample, rounds)
        after = _plain(_fresh(app, folder / "plain"), rounds)
        result.changed = changed(before, recorded, after)
        for _ in range(SECOND_OPINIONS):
            if result.changed and not recorded.broken:
                again = changed(before, recorded, _plain(_fresh(app, folder / "plain"), rounds))
                result.changed = [change for change in result.changed if change in again]
    except HarnessError as error:
        return Result(app.name, error=str(error))
    result.requests, result.broken = len(after.steps), recorded.broken
    result.serve_seconds = after.seconds  # The first run may have had to compile bytecode.
    result.record_seconds = recorded.seconds if recorded.steps else None
    return _with_replay(result, site, recorded)


def measure_matches(app: Application, folder: Path, *, sample: float = 1.0, rounds: int = 1) -> Result:
    """Records and replays, with no plain runs. So it finds no changed responses, and lists any broken step."""
    try:
        site = _fresh(app, folder / "recorded")
    except HarnessError as error:
        return Result(app.name, error=str(error))
    recorded = _recorded(site, sample, rounds)
    return _with_replay(
        Result(app.name, requests=len(recorded.steps), broken=recorded.broken), site, recorded
    )


def _with_replay(result: Result, site: Site, recorded: Transcript) -> Result:
    result.replay_command = shell_command(site)
    try:
        replayed = replay(site)
        responses = [step.response for step in recorded.steps.values()]
        secrets = secrets_of(responses, recorded.mails, site.app.secrets)
        result.secrets, result.leaks = len(secrets), leaks(site, replayed, secrets)
    except HarnessError as error:
        result.replay_error = str(error)
    else:
        result.causes, result.replay_seconds = replayed.causes, replayed.seconds
        result.mismatches = list(map(explain, replayed.mismatches))
        result.recordings = len(replayed.document["recordings"])
        result.matched = result.recordings - len(result.mismatches)
    return result


def _fresh(app: Application, folder: Path) -> Site:
    if (folder / "site.json").exists():
        shutil.rmtree(folder)
    return prepare(app, folder)


def _plain(site: Site, rounds: int) -> Transcript:
    with serve(site) as mailbox:
        transcript = drive(site, mailbox, rounds=rounds)
    if transcript.broken:
        raise HarnessError("\n".join(["the journey fails without the recorder:", *transcript.broken]))
    return transcript


def _recorded(site: Site, sample: float, rounds: int) -> Transcript:
    try:
        with serve(site, sample=sample) as mailbox:
            return drive(site, mailbox, rounds=rounds)
    except HarnessError as error:
        return Transcript(broken=[str(error)])
