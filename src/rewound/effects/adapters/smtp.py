"""smtplib: each mail is a call, whether `sendmail` sends it or `mail`, `rcpt` and `data` do.

Connecting, greeting and logging in are recorded only when they fail.
"""

import smtplib
from collections.abc import Iterator
from dataclasses import dataclass, field
from email import message_from_bytes
from email.header import decode_header, make_header
from email.message import Message
from email.utils import collapse_rfc2231_value
from functools import partial
from typing import Any

from rewound.effects.adapters.connecting import serve_opening, step_name, watch_opening
from rewound.effects.adapters.intercepting import Described, as_port, intercept, uncovered
from rewound.effects.codec import Deferred, plain_text
from rewound.effects.gateway import Run, Scope, current, manners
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
_REPLIES, _HOSTS = "smtp_replies", "smtp_hosts"  # Notes.
_ACCEPTED = (250, 251)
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


def _manner(scope: Scope, smtp: Any) -> str:
    """Whether the mail goes by TLS, and after a login. Another server than production's may need neither."""
    if scope.run.version < 2:
        return ""
    host, hosts = vars(smtp).get("_host"), scope.notes.setdefault(_HOSTS, [])
    if host and not scope.replaying and host not in hosts:
        hosts.append(host)
    if host not in hosts:
        return manners.written({"session": manners.UNKNOWN})
    is_tls = (
        hasattr(smtp.sock, "cipher") or vars(smtp).get("_rewound_tls") or isinstance(smtp, smtplib.SMTP_SSL)
    )
    return manners.written({"session.tls": is_tls, "session.login": "user" in vars(smtp)})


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

    def load(refused: Any) -> Any:
        if vars(smtp).get("_rewound_closed"):
            raise smtplib.SMTPServerDisconnected("please run connect() first")
        return refused

    return Described(
        PORT, "send", manners.in_manner(request, _manner(scope, smtp)), stub=lambda _: {}, load=load
    )


@dataclass
class _Envelope:
    """What `mail` and `rcpt` have said of the mail that `data` will send."""

    run: Run
    sender: str
    options: list[str]
    recipients: list[str] = field(default_factory=list)
    refused: dict[str, tuple[int, bytes]] = field(default_factory=dict)


def _envelope(scope: Scope, smtp: Any) -> _Envelope:
    envelope: _Envelope | None = vars(smtp).get("_rewound")
    if envelope is None or envelope.run is not scope.run:
        scope.incomplete("an SMTP rcpt or data with no mail before it in the invocation")
        return _Envelope(scope.run, "", [])
    return envelope


def _address(scope: Scope, step: str, smtp: Any, /, *args: Any, **named: Any) -> tuple[_Envelope, str]:
    """Adds the sender of `mail`, or the recipient of `rcpt`, to the envelope."""
    address = plain_text(args[0] if args else named["sender" if step == "mail" else "recip"])
    if isinstance(options := args[1] if args[1:] else named.get("options", ()), Iterator):
        raise TypeError("an iterator would be used up")
    if step == "mail":
        smtp._rewound = _Envelope(scope.run, address, [])
    envelope = _envelope(scope, smtp)
    envelope.recipients += [address] * (step == "rcpt")
    envelope.options += [option for option in options if option not in envelope.options]
    return envelope, address


def _watch_address(step: str, scope: Scope, /, *args: Any, **named: Any) -> Watching:
    """Its reply is a note, since a replay needs that before it knows the mail."""
    envelope, address = _address(scope, step, *args, **named)
    name = step_name(scope, PORT, f"{step} {address}")
    reply, error = yield from watch_opening(scope, PORT, step, MUTED)
    if error is None:
        scope.notes.setdefault(_REPLIES, {})[name] = reply
        if step == "rcpt" and reply[0] not in _ACCEPTED:
            envelope.refused[address] = reply


def _serve_address(step: str, live: Function, /, *args: Any, **named: Any) -> Any:
    scope: Any = current()
    _, address = _address(scope, step, *args, **named)
    name = step_name(scope, PORT, f"{step} {address}")
    serve_opening(PORT, step)
    return scope.notes.get(_REPLIES, {}).get(name, (250, b"OK"))


def _data(scope: Scope, smtp: Any, msg: Any) -> tuple[_Envelope, Described, str]:
    envelope = _envelope(scope, smtp)
    mail = _sendmail(scope, smtp, envelope.sender, envelope.recipients, msg, envelope.options)
    return envelope, mail, step_name(scope, PORT, "data")


def _watch_data(scope: Scope, smtp: Any, msg: Any) -> Watching:
    """The call ends as `sendmail` would have, and the reply is a note."""
    envelope, mail, name = _data(scope, smtp, msg)
    call = scope.record(PORT, mail.operation, mail.request)
    reply, error = yield call
    if error is None:
        scope.notes.setdefault(_REPLIES, {})[name] = reply
        call.answer(envelope.refused) if reply[0] == 250 else call.fail(smtplib.SMTPDataError(*reply))


def _serve_data(live: Function, smtp: Any, msg: Any) -> Any:
    scope: Any = current()
    _, mail, name = _data(scope, smtp, msg)
    reply = scope.notes.get(_REPLIES, {}).get(name)
    try:
        mail.load(scope.serve(PORT, mail.operation, mail.request, stub=mail.stub))
    except smtplib.SMTPDataError as error:
        if reply is None:
            raise smtplib.SMTPDataError(*error.args) from None  # A rebuilt OSError prints an errno.
    return reply or (250, b"OK")


def _note_features(scope: Scope, smtp: Any) -> None:
    """Before and after STARTTLS a server offers different things."""
    scope.notes[PORT] = scope.notes.get(PORT, {}) | smtp.esmtp_features


def _begin_step(scope: Scope, step: str, smtp: Any) -> str:
    """Gives the name under which its reply is noted."""
    if step == "rset" and hasattr(smtp, "_rewound"):
        smtp._rewound.recipients.clear()
    return step_name(scope, PORT, f"{step} reply")


def _pretend(step: str, live: Function, smtp: Any, /, *args: Any, **options: Any) -> tuple[int, bytes]:
    scope: Any = current()
    name = _begin_step(scope, step, smtp)
    serve_opening(PORT, step)
    if step in ("connect", "quit"):
        smtp._rewound_closed, smtp._rewound_tls = step == "quit", False
    if step == "connect" and "_host" not in vars(smtp):  # Newer Pythons set it only here, and without a port.
        host = args[0] if args else options.get("host", "localhost")
        smtp._host = host.rpartition(":")[0] if host.count(":") == 1 else host
    elif step == "starttls":
        smtp._rewound_tls = True
    elif step == "login":
        smtp.user = args[0] if args else options.get("user")
    elif step == "ehlo":
        smtp.ehlo_resp, smtp.does_esmtp = b"OK", True
        smtp.esmtp_features = dict(scope.notes.get(PORT, _SHADOW_FEATURES))
    elif step == "quit":
        smtp.close()
    reply: tuple[int, bytes] = scope.notes.get(_REPLIES, {}).get(name, (_STEPS[step], b"OK"))
    return reply


def _watch_step(step: str, scope: Scope, smtp: Any, /, *args: Any, **options: Any) -> Watching:
    name = _begin_step(scope, step, smtp)
    reply, error = yield from watch_opening(scope, PORT, step, MUTED)
    if reply:
        scope.notes.setdefault(_REPLIES, {})[name] = reply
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
    for step in ("mail", "rcpt"):
        intercept(smtplib.SMTP, step, partial(_watch_address, step), partial(_serve_address, step))
    intercept(smtplib.SMTP, "data", _watch_data, _serve_data)
    uncovered(smtplib.SMTP, "send", "an SMTP command that is no part of sending a mail")
