"""smtplib: each mail is a call. Connecting, greeting and logging in are recorded only when they fail."""

import smtplib
from email import message_from_bytes
from email.header import decode_header, make_header
from email.message import Message
from email.utils import collapse_rfc2231_value
from functools import partial
from typing import Any

from rewound.effects.adapters.connecting import opening
from rewound.effects.adapters.patching import Function, around, uncovered
from rewound.effects.gateway import current, replaying, unrecorded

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


def _sendmail(
    live: Function,
    smtp: Any,
    from_addr: Any,
    to_addrs: Any,
    msg: Any,
    mail_options: Any = (),
    rcpt_options: Any = (),
) -> Any:
    if (scope := current()) is None:
        return live(smtp, from_addr, to_addrs, msg, mail_options, rcpt_options)
    recipients = [to_addrs] if isinstance(to_addrs, str) else list(to_addrs)
    request = {"from": str(from_addr), "to": sorted(map(str, recipients)), **_content(msg)}
    if options := [*mail_options, *rcpt_options]:
        request["options"] = options
    if not scope.replaying:
        scope.notes[PORT] = scope.notes.get(PORT, {}) | smtp.esmtp_features
    send = partial(live, smtp, from_addr, recipients, msg, mail_options, rcpt_options)
    return scope.call(PORT, "send", request, send, stub=lambda _: {})


def _pretend(step: str, smtp: Any) -> tuple[int, bytes]:
    if step == "ehlo" and (scope := current()):
        smtp.ehlo_resp, smtp.does_esmtp = b"OK", True
        smtp.esmtp_features = dict(scope.notes.get(PORT, _SHADOW_FEATURES))
    elif step == "quit":
        smtp.close()
    return _STEPS[step], b"OK"


def _step(step: str, live: Function, smtp: Any, *args: Any, **options: Any) -> Any:
    scope = current()
    with opening(PORT, step), unrecorded():
        if replaying():
            return _pretend(step, smtp)
        reply = live(smtp, *args, **options)
    if scope and step == "ehlo":  # Before and after STARTTLS a server offers different things.
        scope.notes[PORT] = scope.notes.get(PORT, {}) | smtp.esmtp_features
    return reply


def _leave(live: Function, smtp: Any, *error: Any) -> Any:
    with opening(PORT, "quit"), unrecorded():
        return smtp.close() if replaying() else live(smtp, *error)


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
    live(smtp, host, port, "localhost" if replaying() else local_hostname, *args, **options)


def install() -> None:
    around(smtplib.SMTP, "__init__", _create)
    around(smtplib.SMTP, "__exit__", _leave)
    around(smtplib.SMTP, "sendmail", _sendmail)
    for step in _STEPS:
        around(smtplib.SMTP, step, partial(_step, step))
    around(smtplib.LMTP, "connect", partial(_step, "connect"))
    uncovered(smtplib.SMTP, "send", "an SMTP command other than sendmail and send_message")
