"""smtplib: each mail is a call. Connecting, greeting and logging in are recorded only when they fail."""

import smtplib
from collections.abc import Iterator
from email import message_from_bytes
from email.header import decode_header, make_header
from email.message import Message
from email.utils import collapse_rfc2231_value
from functools import partial
from typing import Any

from rewound.effects.adapters.connecting import serve_opening, watch_opening
from rewound.effects.adapters.intercepting import Described, as_port, intercept, uncovered
from rewound.effects.codec import Deferred, plain_text
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import MUTED, Watching
from rewound.effects.patching import Function

PORT = "smtp"
_VARYING = frozenset({"date", "message-id", "content-transfer-encoding", "mime-version", "dkim-signature"})
_STEPS = {
    "connect": 220,
    "starttls": 220,
    "login": 235,
    "auth": 235,
    "quit": 221,
    **dict.fromkeys(("ehlo", "helo", "noop", "rset"), 250),
}
_SHADOW_FEATURES = dict.fromkeys(("8bitmime", "smtputf8", "starttls", "auth"), "")


def _header(value: object) -> str:
    return " ".join(str(make_header(decode_header(value))).split())  # type: ignore[arg-type]


def _part(message: Message) -> dict[str, Any]:
    headers: dict[str, Any] = {}
    for name, value in message.raw_items():
        name = name.lower()
        if name in ("content-type", "content-disposition"):
            pairs = [(key, collapse_rfc2231_value(text)) for key, text in message.get_params([], name)]
            value = "; ".join(f"{key}={text}" if text else key for key, text in pairs if key != "boundary")
        if name not in _VARYING:
            text = value.encode(errors="surrogateescape").decode(errors="backslashreplace")
            headers.setdefault(name, []).append(_header(text) if text.isascii() else " ".join(text.split()))
    if message.is_multipart():
        parts: Any = message.get_payload()
        return {"headers": headers, "parts": [_part(part) for part in parts]}
    body: Any = message.get_payload(decode=True)
    if message.get_content_maintype() != "text":
        return {"headers": headers, "body": body}
    text = body.decode(message.get_content_charset() or "utf-8", "surrogateescape")
    return {"headers": headers, "body": text.replace("\r\n", "\n")}


def _content(data: Any) -> dict[str, Any]:
    try:
        return _part(message_from_bytes(data.encode() if isinstance(data, str) else bytes(data)))
    except Exception:  # What is no well-formed mail is compared as it stands.
        return {"body": data}


def _mail(sender: str, recipients: list[str], data: str | bytes, options: list[str]) -> dict[str, Any]:
    return {"from": sender, "to": recipients, **_content(data)} | ({"options": options} if options else {})


def _sendmail(
    scope: Scope,
    smtp: Any,
    from_addr: Any,
    to_addrs: Any,
    msg: Any,
    mail_options: Any = (),
    rcpt_options: Any = (),
) -> Described:
    if any(isinstance(part, Iterator) for part in (to_addrs, mail_options, rcpt_options)):
        raise TypeError("an iterator would be used up")
    recipients = sorted(plain_text(to) for to in ([to_addrs] if isinstance(to_addrs, str) else to_addrs))
    data = plain_text(msg) if isinstance(msg, str) else bytes(msg)
    if not scope.replaying:
        _note_features(scope, smtp)
    request = Deferred(_mail, plain_text(from_addr), recipients, data, [*mail_options, *rcpt_options])
    return Described(PORT, "send", request, stub=lambda _: {})


def _note_features(scope: Scope, smtp: Any) -> None:
    """Before and after STARTTLS a server offers different things."""
    scope.notes[PORT] = scope.notes.get(PORT, {}) | smtp.esmtp_features


def _pretend(step: str, live: Function, smtp: Any, /, *args: Any, **options: Any) -> tuple[int, bytes]:
    serve_opening(PORT, step)
    if step == "ehlo" and (scope := current()):
        smtp.ehlo_resp, smtp.does_esmtp = b"OK", True
        smtp.esmtp_features = dict(scope.notes.get(PORT, _SHADOW_FEATURES))
    elif step == "quit":
        smtp.close()
    return _STEPS[step], b"OK"


def _watch_step(step: str, scope: Scope, smtp: Any, /, *args: Any, **options: Any) -> Watching:
    _, error = yield from watch_opening(scope, PORT, step, MUTED)
    if step == "ehlo" and error is None:
        _note_features(scope, smtp)


def _leave(live: Function, smtp: Any, *error: Any) -> None:
    _pretend("quit", live, smtp)


def _create(
    live: Function,
    smtp: Any,
    host: str = "",
    port: int = 0,
    local_hostname: Any = None,
    *args: Any,
    **options: Any,
) -> None:
    # Left without a name for this machine, smtplib asks the resolver for one.
    live(smtp, host, port, "localhost", *args, **options)


def install() -> None:
    intercept(smtplib.SMTP, "__init__", serve=_create)
    intercept(smtplib.SMTP, "__exit__", partial(_watch_step, "quit"), _leave)
    as_port(smtplib.SMTP, "sendmail", _sendmail)
    for owner, step in [(smtplib.LMTP, "connect"), *((smtplib.SMTP, step) for step in _STEPS)]:
        intercept(owner, step, partial(_watch_step, step), partial(_pretend, step))
    uncovered(smtplib.SMTP, "send", "an SMTP command other than sendmail and send_message")
