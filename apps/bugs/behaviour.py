"""What a site really does on its journey: its responses, writes, mail and files."""

import json
from collections.abc import Iterator
from hashlib import sha256

from apps.application import HarnessError, Site
from apps.journeys import drive
from apps.sameness import first_change, split, words
from apps.sites import serve
from rewound.effects import Recording
from rewound.effects.recording import Call

Behaviour = dict[str, list[str]]  # The words of each thing that was observed, by its name.
# Datasette refreshes its list of tables in one of these once a second, so in another request on each run.
SCRATCH_DATABASES = (":memory:", "datasette_temp_")


def observe(site: Site) -> Behaviour:
    """Runs the journey with the recorder on. Only the writes are read from recordings."""
    try:
        with serve(site, sample=1.0) as mailbox:
            transcript = drive(site, mailbox)
    except HarnessError as error:
        return {"broken steps": [str(error)]}
    responses = {
        f"response {at + 1} of {chapter}": words(step.response)
        for (_, chapter, at), step in transcript.steps.items()
    }
    mails = {f"mail {n}": [*to, *split(text)] for n, (to, text) in enumerate(mailbox.mails, 1)}
    return {
        "broken steps": transcript.broken,
        **responses,
        **mails,
        "files": _files(site),
        **dict(_writes(site)),
    }


def differences(before: Behaviour, run: Behaviour, after: Behaviour) -> dict[str, str]:
    """How a run stands out from the unchanged runs on either side of it. What differs between those is masked."""
    changes = {
        name: first_change(*(each.get(name, []) for each in (before, run, after))) for name in before | run
    }
    return {name: change for name, change in changes.items() if change}


def _files(site: Site) -> list[str]:
    files = sorted(file for file in (site.folder / "media").rglob("*") if file.is_file())
    return [
        word
        for file in files
        for word in (str(file.relative_to(site.folder)), sha256(file.read_bytes()).hexdigest())
    ]


def _writes(site: Site) -> Iterator[tuple[str, list[str]]]:
    """Each request's calls that are not reads: to databases, caches, queues, mail servers and files."""
    for recording in map(Recording.load, sorted(site.recordings.glob("*.json"))):
        calls = [(call.name, call.request) for call in recording.calls if _is_write(call)]
        text = json.dumps(calls, default=repr).replace(str(site.folder), "")
        yield f"writes of request {recording.place.number}", split(text)


def _is_write(call: Call) -> bool:
    """The recorder takes some queries for writes, to be safe. In these apps, no SELECT or PRAGMA changes data."""
    request = call.request if isinstance(call.request, dict) else {}
    is_query = str(request.get("sql")).lstrip().lower().startswith(("select", "pragma"))
    return not (call.reads or is_query or str(request.get("database")).startswith(SCRATCH_DATABASES))
