"""The search for secrets finds what a journey handled, however a file has wrapped it."""

import gzip
import html
import json
import zlib
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote

import httpx
import pytest

from apps import gate
from apps.leaks import find, secrets_of
from apps.measure import Result

SECRET = "hunter2&Hunter2/9"
WRAPPINGS = {
    "plain": lambda text: f"a {text} b",
    "quoted": lambda text: f"/?next={quote(quote(text, safe=''), safe='')}",
    "escaped": lambda text: f"<p>{html.escape(text)}</p>",
    "json": lambda text: json.dumps({"inner": json.dumps([text])}),
    "basic": lambda text: "Basic " + b64encode(f"ann:{text}".encode()).decode(),
    "hex": lambda text: text.encode().hex(),
    "cookie": lambda text: (
        "s=." + urlsafe_b64encode(zlib.compress(text.encode())).decode().rstrip("=") + ".x"
    ),
    "gzip": lambda text: gzip.compress(text.encode()).decode("latin-1"),
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_a_secret_is_found_inside_a_packed_recording(wrap, tmp_path):
    for name, text in (("clean.json", "nothing of the kind"), ("leaky.json", SECRET)):
        packed = zlib.compress(json.dumps({"body": wrap(text)}).encode())
        (tmp_path / name).write_text(json.dumps({"packed": b64encode(packed).decode()}))
    assert find(sorted(tmp_path.iterdir()), {SECRET: "the password"}, tmp_path) == [
        "the password is in leaky.json"
    ]


def test_what_a_journey_typed_was_given_and_was_mailed_is_collected():
    cookie, csrf, key, link = (f"{name}9Xk2Lm7Qw4Zr8Tb5Yc3Vn" for name in "abcd")
    typed = {"name": "Ann Other", "password": SECRET}
    request = httpx.Request(
        "POST", "http://localhost/in", data=typed, headers={"Authorization": f"Token {key}"}
    )
    page = f'<form><input type="hidden" name="csrf_token" value="{csrf}"></form>'
    cookies = [("set-cookie", f"sid={cookie}; Path=/"), ("set-cookie", "lang=en-GB-oxford")]
    response = httpx.Response(200, html=page, headers=cookies, request=request)
    found = secrets_of([response], [f"Go to http://localhost/reset/{link}/ now"], {"signing": "a-site-key"})
    assert set(found) == {SECRET, cookie, csrf, key, link, "a-site-key"}


def test_a_leak_fails_the_check():
    result = Result("shop", 10, 10, 10, leaks=["the password is in replay.html"])
    assert gate.faults(gate.TARGETS[0], result) == ["leaked: the password is in replay.html"]
