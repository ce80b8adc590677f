"""Drives a site through its journey, and keeps every response."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx

from apps.application import Site
from apps.browser import Browser, Step, StepError
from apps.mail import Mailbox


class Visit:
    """One round of a journey. Its `number` goes into names, so that each round's are new."""

    def __init__(self, site: Site, mailbox: Mailbox, number: int = 1) -> None:
        self.site, self.mailbox, self.number = site, mailbox, number
        self.secrets = site.app.secrets
        self.steps: list[Step] = []
        self.notes: dict[str, Any] = {}  # What one chapter leaves for the next.
        self._browsers: dict[str, Browser] = {}

    def browser(self, user: str, headers: dict[str, str] | None = None) -> Browser:
        """The browser of `user`, which lasts for the round."""
        if user not in self._browsers:
            self._browsers[user] = Browser(self.site.ports["web"], self.steps, headers)
        return self._browsers[user]

    def close(self) -> None:
        for browser in self._browsers.values():
            browser.close()


@dataclass
class Transcript:
    # By round, chapter and place in the chapter, so that runs line up again after a broken step.
    steps: dict[tuple[int, str, int], Step] = field(default_factory=dict)
    broken: list[str] = field(default_factory=list)
    mails: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """How long the client waited for responses."""
        return sum(step.seconds for step in self.steps.values())


def drive(
    site: Site, mailbox: Mailbox, *, rounds: int = 1, journey: Sequence[Callable[[Visit], None]] = ()
) -> Transcript:
    """Runs `journey`, or else the app's own. A broken step ends its chapter, and the next chapter is tried."""
    transcript = Transcript()
    for number in range(1, rounds + 1):
        visit = Visit(site, mailbox, number)
        for chapter in journey or site.app.journey:
            try:
                chapter(visit)
            except (StepError, httpx.HTTPError, LookupError, ValueError) as error:
                cause = error if isinstance(error, StepError) else repr(error)
                transcript.broken.append(f"round {number}, {chapter.__name__}: {cause}")
            transcript.steps |= {(number, chapter.__name__, at): step for at, step in enumerate(visit.steps)}
            visit.steps.clear()
        visit.close()
    transcript.mails = [text for _, text in mailbox.mails] if mailbox else []
    return transcript
