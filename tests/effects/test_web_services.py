"""Real servers record 500 concurrent requests. With every server stopped and other keys, they all replay."""

import json
import os
import random
import re
import shutil
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest
import trustme

from tests.effects.support import replay_cli, text_on_disk
from tests.support import free_port, serving

APPS = Path(__file__).with_name("web_apps")
PLANTED = {
    place: f"planted-{place}-5Tg7Yh"
    for place in ("header", "cookie", "query", "form", "request", "response", "config")
}
CARD = "4111111111111111"
SERVERS = {
    "fastapi_shop": "uvicorn shop:app --port {port} --workers 2 --log-level warning",
    "flask_shop": "gunicorn shop:app --bind 127.0.0.1:{port} --workers 2 --threads 4 --log-level warning",
}


class Upstream(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        answer = {"path": self.path.partition("?")[0], "currency": "EUR"}
        body = json.dumps(
            answer | ({"token": PLANTED["response"]} if self.path == "/charge" else {})
        ).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def upstream(authority=None):
    with Server(("127.0.0.1", 0), Upstream) as server:
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http{'s' * bool(authority)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def visit(port, user):
    """One login and nine checkouts, by token and by cookie in turn. Returns the credentials."""
    connection = HTTPConnection("127.0.0.1", port, timeout=60)

    def post(path, body, headers):
        connection.request(
            "POST", path, body, {"X-Auth-Token": PLANTED["header"], "Connection": "close", **headers}
        )
        response = connection.getresponse()
        assert response.status == 200
        return response.getheader("set-cookie"), json.loads(response.read())

    form = {"Content-Type": "application/x-www-form-urlencoded"}
    cookie, answer = post("/login", f"user=user{user}&password={PLANTED['form']}", form)
    cookie, token = cookie.partition(";")[0], answer["access_token"]
    for number in range(9):
        order = json.dumps({"cents": user * 10 + number, "card": CARD, "password": PLANTED["request"]})
        by_cookie = {"Cookie": f"lang=en; {cookie}; visitor={PLANTED['cookie']}"}
        headers = {
            "Content-Type": "application/json",
            **(by_cookie if number % 2 else {"Authorization": f"Bearer {token}"}),
        }
        post(f"/checkout?api_key={PLANTED['query']}", order, headers)
    return [cookie.partition("=")[2], token]


class Service(NamedTuple):
    folder: Path
    source: str
    env: dict
    credentials: list

    def replay(self, source, files):
        (self.folder / "shop.py").write_text(source)
        return replay_cli(self.folder, *files, "--app", "shop:app", env=self.env)


def record_service(name, folder):
    shutil.copy(APPS / f"{name}.py", folder / "shop.py")
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    with upstream() as plain, upstream(authority) as secure:
        env = {"PLAIN": plain, "SECURE": secure, "CA": "ca.pem"}
        keys = {"SIGNING_KEY": "production-" + "k" * 32, "PAY_KEY": PLANTED["config"]}
        command = [sys.executable, "-m", *SERVERS[name].format(port=port).split()]
        with (
            serving(command, port, cwd=folder, env=os.environ | env | keys),
            ThreadPoolExecutor(25) as visitors,
        ):
            credentials = [value for found in visitors.map(visit, [port] * 50, range(50)) for value in found]
    shutil.rmtree(
        folder / "__pycache__", ignore_errors=True
    )  # An edit within the same second would not show.
    local = {"SIGNING_KEY": "local-" + "l" * 32, "PAY_KEY": "dev"}
    return Service(folder, (folder / "shop.py").read_text(), env | local, [*credentials, *keys.values()])


def swap_posts(source):
    return re.sub(r"(.*/receipt.*\n)(.*/ship.*\n)", r"\2\1", source)


def replacing(old, new):
    return lambda source: re.sub(old, new, source)


CAUGHT = {
    "a changed amount": (replacing('"cents": cents', '"cents": cents + 1'), "answer-missing"),
    "a changed header": (replacing('"gold"', '"silver"'), "answer-missing"),
    "an extra call": (replacing(r"(.*/ship.*\n)", r"\1\1"), "answers-exhausted"),
    "a dropped call": (replacing(r".*/ship.*\n", ""), "unserved"),
    "two POSTs swapped": (swap_posts, "reordered"),
    "a changed response": (replacing('"total": cents', '"total": -cents - 1'), "outcome"),
}
HARMLESS = [
    replacing("# begin", "__import__('logging').warning('checkout began at %s', time.time())"),
    replacing(r'("cents": cents), ("card": order\["card"\])', r"\2, \1"),
    replacing(r'("user": user), ("token": paid\["token"\])', r"\2, \1"),
    replacing(r'"stock", 0\)', '"stock", 1)'),
]


@pytest.mark.parametrize("name", SERVERS)
def test_a_service_is_recorded_under_load_and_replays_alone(name, tmp_path):
    service = record_service(name, tmp_path)
    on_disk = text_on_disk(tmp_path / "recordings")
    assert [secret for secret in [*PLANTED.values(), CARD, *service.credentials] if secret in on_disk] == []

    files = sorted((tmp_path / "recordings").glob("*.json"))
    random.Random(1).shuffle(files)
    status, document = service.replay(service.source, files)
    assert (status, document["summary"]["matched"]) == (0, 500), [
        r for r in document["recordings"] if r["reason"]
    ][:1]

    by_entry = {"POST /login": [], "POST /checkout": []}
    for replayed in document["recordings"]:
        by_entry[replayed["entry"]].append(replayed["file"])
    harmless = service.source
    for edit in HARMLESS:
        assert harmless != (harmless := edit(harmless))
    assert service.replay(harmless, by_entry["POST /checkout"][:6])[0] == 0
    for change, (edit, reason) in CAUGHT.items():
        status, document = service.replay(edit(service.source), by_entry["POST /checkout"][:1])
        assert (change, status, document["recordings"][0]["reason"]) == (change, 1, reason)
    status, document = service.replay(
        service.source.replace("86400", "2 * 86400"), by_entry["POST /login"][:1]
    )
    assert (status, document["recordings"][0]["differences"][0]["path"]) == (1, "request.payload.exp")
