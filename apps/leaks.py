"""Searches a site's recordings and reports for every secret that its journey typed, was given or was mailed.

It shares no rule with rewound's redaction, so that a gap in one is no gap in the other.
"""

import html
import json
import re
import subprocess
import sysconfig
import zlib
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email import message_from_bytes, policy
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_plus

import httpx

from apps.application import HarnessError, Site
from apps.forms import forms
from apps.replays import Replay, commands

Secrets = dict[str, str]  # Each to where it was seen.

_NAME = re.compile(r"(?i)passw|token|secret|csrf|otp|seed|api.?key|^(?:code|key)$")
_RANDOM = re.compile(r"(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}", re.ASCII)
_NO_SECRET = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?:[a-z]+[_-])+\d+|eyJ[\w-]*")
_LINK = re.compile(r"https?://[^\s<>\"]+")
_QR_CODE = re.compile(r'd="((?:M\d+,\d+H\d+V\d+H\d+z){100,})"')
_WORD = re.compile(r"[\w-]{5,}", re.ASCII)
_ENCODED = re.compile(r"[A-Za-z0-9+/_-]{12,}")
_SHORTEST, _MAX_LAYERS, _REPORTED = 6, 8, 5
# Appends this environment's packages, since the page needs more of rewound than an application installs.
_WITH_PAGES = "import sys; sys.path.append(sys.argv.pop(1)); from rewound.cli import main; sys.exit(main())"


def secrets_of(
    responses: Iterable[httpx.Response], mails: Iterable[str], configured: Mapping[str, str]
) -> Secrets:
    found = [(value, f"the site's {name} secret") for name, value in configured.items()]
    for response in responses:
        entry = f"{response.request.method} {_RANDOM.sub('*', response.request.url.path)}"
        found += [
            (value, f"{what} of {entry}") for value, what in (*_sent(response.request), *_given(response))
        ]
        if "voucher" in entry:  # Its code is printed in advertisements.
            found = [pair for pair in found if pair[1] != f"the field code of {entry}"]
    for link in (link for mail in mails for link in _LINK.findall(mail)):
        found += [(value, "a mailed link") for value in _in_address(link)]
    secrets: Secrets = {}
    for value, where in found:
        value = value.strip('"')
        if len(value) >= _SHORTEST and not (value.isalpha() and value.islower()):
            secrets.setdefault(value, where)
            if _RANDOM.fullmatch(
                last := re.split(r"[.:|]", value)[-1]
            ):  # A signature is enough to forge the rest.
                secrets.setdefault(last, where)
    return secrets


def _sent(request: httpx.Request) -> Iterator[tuple[str, str]]:
    yield from ((value, "the address") for value in _in_address(str(request.url)))
    scheme, _, credential = request.headers.get("authorization", "").partition(" ")
    yield credential, "the Authorization header"
    if scheme == "Basic":
        yield b64decode(credential).decode().partition(":")[2], "the Authorization header"
    yield from _named(request.headers.items())
    kind, body = request.headers.get("content-type", ""), b"".join(request.stream)  # type: ignore[arg-type]
    if "urlencoded" in kind:
        yield from _named(parse_qsl(body.decode()))
    elif "multipart" in kind:
        parts = message_from_bytes(
            f"Content-Type: {kind}\r\n\r\n".encode() + body, policy=policy.HTTP
        ).iter_parts()
        yield from _named((p.get_param("name", header="content-disposition"), p.get_payload()) for p in parts)
    elif "json" in kind:
        yield from _named(_fields(json.loads(body)))


def _given(response: httpx.Response) -> Iterator[tuple[str, str]]:
    for cookie in response.headers.get_list("set-cookie"):
        name, _, value = cookie.partition(";")[0].partition("=")
        if _RANDOM.search(value):
            yield value, f"the cookie {name}"
    yield from ((value, "the redirect") for value in _in_address(response.headers.get("location", "")))
    kind = response.headers.get("content-type", "")
    if "json" in kind and response.content:
        yield from (
            (value, what) for value, what in _named(_fields(response.json())) if _RANDOM.search(value)
        )
    elif "html" in kind:
        for form in forms(response.text):
            yield from _named((name, value) for name, values in form.values.items() for value in values)
        yield from ((path, "the QR code") for path in _QR_CODE.findall(response.text))


def _in_address(address: str) -> Iterator[str]:
    path, _, query = address.partition("?")
    yield from (value for value, _ in _named(parse_qsl(query)))
    if "/static/" not in path and "/media/" not in path:
        parts = re.split(r"[/.]", unquote(path))
        yield from (part for part in parts if _RANDOM.fullmatch(part) and not _NO_SECRET.fullmatch(part))


def _named(pairs: Iterable[tuple[Any, Any]]) -> Iterator[tuple[str, str]]:
    return (
        (value, f"the field {name}") for name, value in pairs if type(value) is str and _NAME.search(name)
    )


def _fields(node: object, name: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(node, dict):
        for key, item in node.items():
            yield key, None
            yield from _fields(item, key)
    elif isinstance(node, list):
        for item in node:
            yield from _fields(item, name)
    else:
        yield name, node


def leaks(site: Site, replayed: Replay, secrets: Secrets) -> list[str]:
    """Says which secret is in which file, and never what it is."""
    _write_reports(site, replayed)
    files = [*site.folder.glob("*recordings/**/*.json"), *site.folder.glob("*replay.[jth]*")]
    return find(sorted(files), secrets, site.folder)


def find(files: Iterable[Path], secrets: Secrets, folder: Path) -> list[str]:
    found, seen = [], set()
    # Looking for each secret in each text takes too long, so only those are tried whose longest word is there.
    keys = {secret: max(_WORD.findall(secret), key=len, default="") for secret in secrets}
    for file in files:
        texts = set(_layers([file.name, file.read_text()], seen))
        words = " ".join({word for text in texts for word in _WORD.findall(text)})
        for secret, key in keys.items():
            if key in words and any(secret in text for text in texts):
                found.append(f"{secrets[secret]} is in {file.relative_to(folder)}")
    return list(dict.fromkeys(found))


def _layers(pending: list[str], seen: set[str]) -> Iterator[str]:
    """The texts, and whatever can be unpacked from them, but for those that were seen in an earlier file."""
    for _ in range(_MAX_LAYERS):
        fresh = set(pending) - seen
        seen |= fresh
        yield from fresh
        pending = [inner for text in fresh for inner in _unpacked(text) if len(inner) >= _SHORTEST]


def _unpacked(text: str) -> Iterator[str]:
    if text.startswith(("{", "[")):
        with suppress(ValueError):
            yield from (str(part) for pair in _fields(json.loads(text)) for part in pair)
            return
    yield from (html.unescape(text), unquote_plus(text), re.sub(r"=\r?\n", "", text).replace("=3D", "="))
    blobs = [text.encode("latin-1", "replace")]
    for run in set(_ENCODED.findall(text)):
        if not (run.islower() and run.isascii() and not re.fullmatch("[0-9a-f]+", run)):
            with suppress(ValueError):
                blobs.append(b64decode(run[: len(run) - (len(run) % 4 == 1)] + "==", b"-_"))
            with suppress(ValueError):
                blobs.append(bytes.fromhex(run))
    for at, blob in enumerate(blobs):
        with suppress(zlib.error):
            blob, at = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(blob) or blob, 1
            if blob.startswith(b"{"):
                yield blob.decode(errors="replace")
                continue
        if at and re.search(rb"[ -~]{%d}" % _SHORTEST, blob):
            yield blob.decode("latin-1")


def _write_reports(site: Site, replayed: Replay) -> None:
    """The text and the page, of the recordings that did not match and of a few that did: those show no more."""
    posts = [each for each in replayed.document["recordings"] if each["entry"].startswith("POST")]
    for name, (_, *words) in commands(site).items():
        folder = words[1]
        files = [each["file"] for each in (*replayed.mismatches, *posts) if each["file"].startswith(folder)]
        if files := list(dict.fromkeys(files))[: len(replayed.mismatches) + _REPORTED]:
            command = [
                site.program("python"),
                "-c",
                _WITH_PAGES,
                sysconfig.get_path("purelib"),
                words[0],
                *files,
            ]
            command += [*words[2:], "--html", f"{name}.html"]
            done = subprocess.run(command, capture_output=True, text=True, **site.options)
            (site.folder / f"{name}.txt").write_text(done.stdout)
            if not (site.folder / f"{name}.html").exists():
                raise HarnessError(f"the replay wrote no page:\n{(done.stdout + done.stderr)[-1500:]}")
