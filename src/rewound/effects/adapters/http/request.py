"""A request as its key. Two requests have one form exactly when they ask the same of a server."""

import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_plus

import msgspec

from rewound.effects.adapters.http import codings
from rewound.effects.codec import plain_text
from rewound.effects.codec.large import decoded, parsed

Headers = Iterable[tuple[Any, Any]]  # Names and values as the library holds them: text or bytes.
Form = dict[str, Any]

_VARYING_HEADER = re.compile(
    r"user-agent|accept-encoding|connection|keep-alive|content-length|transfer-encoding|expect|host|date"
    r"|proxy-(?:connection|authorization)"
    r"|traceparent|tracestate|baggage|b3|x-b3-.*|sentry-trace|x-datadog-.*|uber-trace-id|newrelic|x-newrelic-.*"
    r"|elastic-apm-traceparent|x-amzn-trace-id|x-cloud-trace-context|request-context"
    r"|(?:x-)?(?:request|correlation|trace)-id|(?:x-)?(?:ms-)?client-request-id"
    r"|x-stainless-.*|x-stripe-client-.*|amz-sdk-.*"
    r"|x-amz-(?:date|security-token|content-sha256|trailer|decoded-content-length|sdk-checksum-algorithm)"
    r"|x-amz-checksum-(?:crc|sha|md5|xxhash).*|content-md5"
)
# Load balancers and bot filters set these, and a long-lived client's jar sends them back.
_ROUTING_COOKIE = re.compile(r"__cf_bm=|_cfuvid=|__cflb=|AWS[AE]LB\w*=|ARRAffinity\w*=|GCI?LB=|BIGipServer")
_BOUNDARY = re.compile(r';\s*boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_FIELD_NAME = re.compile(r';\s*name=(?:"([^"]*)"|([^;\s]+))', re.IGNORECASE)
_NO_FORM = re.compile(rb"[\x00-\x1f<]")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else plain_text(str(value))


def readable(data: bytes) -> str | bytes:
    try:
        return decoded(data)
    except UnicodeDecodeError:
        return data


def grouped(pairs: Iterable[tuple[str, Any]]) -> Form:
    """Each name's value, or its values in order."""
    groups: Form = {}
    for name, value in pairs:
        if name not in groups:
            groups[name] = value
        elif type(groups[name]) is list:
            groups[name].append(value)
        else:
            groups[name] = [groups[name], value]
    return groups


def authority(scheme: str, host: str) -> str:
    return host.lower().removesuffix(_DEFAULT_PORTS.get(scheme, ""))


def describe(
    origin: str, target: str, headers: Headers, pieces: list[bytes], whole: bool = True, chunked: bool = False
) -> Form:
    """`whole` is false if the body broke off, and `chunked` true if its pieces still have their framing."""
    body = b"".join(pieces)
    if chunked:
        body = b"".join(codings.unframe(body).pieces)
    path, _, query = target.partition("?")
    form: Form = {"url": origin + (path or "/")}
    if query:
        form["query"] = _fields(query)
    kept = grouped([(name, text(value)) for raw, value in headers if (name := _keyed_name(raw))])
    if kept.get("accept") == "*/*":  # It says what its absence says, and only some libraries send it.
        del kept["accept"]
    if "cookie" in kept:
        _sort_cookies(kept)
    content = _content(kept, body) if whole else _unfinished(kept, body)
    if kept:
        form["headers"] = kept
    return form | content


@lru_cache(maxsize=1024)
def _keyed_name(raw: str | bytes) -> str:
    name = text(raw).lower()
    return "" if _VARYING_HEADER.fullmatch(name) else name


def _sort_cookies(headers: Form) -> None:
    header = headers.pop("cookie")
    cookies = map(str.strip, (header if isinstance(header, str) else ";".join(header)).split(";"))
    if kept := [cookie for cookie in cookies if cookie and not _ROUTING_COOKIE.match(cookie)]:
        headers["cookie"] = "; ".join(sorted(kept, key=lambda cookie: cookie.partition("=")[0]))


def _fields(encoded: str) -> Form:
    def plain(part: str) -> str:
        return unquote_plus(part, errors="surrogateescape") if "%" in part or "+" in part else part

    fields = (field.partition("=") for field in encoded.split("&") if field)
    return grouped([(plain(name), plain(value) if equals else None) for name, equals, value in fields])


def _number(literal: str) -> float | Decimal:
    """An amount with more digits than a float holds must not equal its neighbour."""
    value = float(literal)
    return value if repr(value) == literal or Decimal(repr(value)) == Decimal(literal) else Decimal(literal)


_parse_json = msgspec.json.Decoder(float_hook=_number).decode


def _content(headers: Form, body: bytes) -> Form:
    """The body by what it means. What `headers` says only about its packing is taken out of them."""
    if not body:
        return {}
    body = _unpacked(headers, body)
    kind = str(headers.get("content-type", "")).lower()
    if kind.startswith("multipart/") and (boundary := _take_boundary(headers)):
        return _multipart(body, boundary, by_name=kind.startswith("multipart/form-data"))
    if body[:1] in b"{[" or "json" in kind:  # `data=json.dumps(...)` often goes out under another type.
        with suppress(ValueError, ArithmeticError, RecursionError):
            return {"json": parsed(body, _parse_json)}
    content = readable(body)
    if "x-www-form-urlencoded" in kind and isinstance(content, str) and not _NO_FORM.search(body):
        return {"form": _fields(body.decode())}
    return {"body": content}


def _unfinished(headers: Form, body: bytes) -> Form:
    body = _unpacked(headers, body)
    if boundary := _take_boundary(headers):
        body = body.replace(boundary, b"boundary")
    return {"body": readable(body), "unfinished": True}


def _unpacked(headers: Form, body: bytes) -> bytes:
    coding = str(headers.get("content-encoding", ""))
    if not coding:
        return body
    with suppress(Exception):  # A body that no server could unpack is compared as it is.
        # S3's framing ends in a checksum, and is used only over TLS.
        if coding.endswith("aws-chunked") and (chunks := codings.unframe(body)).complete:
            body = b"".join(chunks.pieces)
            coding = headers["content-encoding"] = coding.removesuffix("aws-chunked").rstrip(", ")
            if not coding:
                del headers["content-encoding"]
        if plain := codings.expand([body], codings.known(coding)):
            return b"".join(plain)
    return body


def _take_boundary(headers: Form) -> bytes:
    kind = str(headers.get("content-type", ""))
    if not (found := _BOUNDARY.search(kind)):
        return b""
    headers["content-type"] = kind[: found.start()] + kind[found.end() :]
    return (found[1] or found[2]).encode("latin-1")


def _multipart(body: bytes, boundary: bytes, *, by_name: bool) -> Form:
    _, *sections = (b"\r\n" + body).split(b"\r\n--" + boundary)
    if not sections or sections.pop().strip() != b"--" or not all(b"\r\n\r\n" in part for part in sections):
        return {"body": readable(body.replace(boundary, b"boundary"))}
    parts = [_part(section) for section in sections]
    return {"form": grouped([_named(part) for part in parts])} if by_name else {"parts": parts}


def _part(section: bytes) -> Form:
    head, _, body = section.partition(b"\r\n\r\n")
    lines = (line.partition(":") for line in head.decode(errors="surrogateescape").split("\r\n")[1:])
    headers = grouped([(name, value.strip()) for raw, _, value in lines if (name := _keyed_name(raw))])
    return {"headers": headers} | _content(headers, body)


def _named(part: Form) -> tuple[str, Any]:
    """A form's field under its name, where redaction looks for it. A plain one is only its value."""
    disposition = str(part["headers"].get("content-disposition", ""))
    found = _FIELD_NAME.search(disposition)
    plain = "filename" not in _FIELD_NAME.sub("", disposition) and all(
        name == "content-disposition" or str(value).startswith("text/plain")
        for name, value in part["headers"].items()
    )
    name = (found[1] or found[2] or "") if found else ""
    return name, part.get("body", "") if plain and "json" not in part else part
