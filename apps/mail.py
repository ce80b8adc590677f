"""A mail server on loopback that keeps what it is sent."""

import email
import email.policy
import html
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiosmtpd.controller import Controller

from apps.processes import LOOPBACK

PATIENCE_SECONDS = 20


class Mailbox:
    def __init__(self) -> None:
        self.mails: list[tuple[list[str], str]] = []  # The recipients and the text of each.
        self._read: set[int] = set()

    async def handle_DATA(self, server: Any, session: Any, envelope: Any) -> str:
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        text = message.get_body(("plain", "html")).get_content()
        self.mails.append((envelope.rcpt_tos, html.unescape(text)))
        return "250 OK"

    def read(self, recipient: str, pattern: str) -> str:
        """Waits for an unread mail that has `pattern`, and returns its last group, or else the whole match."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            for index, (recipients, text) in enumerate(self.mails):
                if (
                    index not in self._read
                    and recipient in recipients
                    and (found := re.search(pattern, text))
                ):
                    self._read.add(index)
                    return found[found.re.groups]
            time.sleep(0.02)
        raise LookupError(f"no mail to {recipient} has {pattern!r}")


@contextmanager
def mail_sink(port: int) -> Iterator[Mailbox]:
    mailbox = Mailbox()
    controller = Controller(mailbox, LOOPBACK, port, server_hostname="mail.example.test", ready_timeout=30)
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
