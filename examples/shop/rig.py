"""Everything around the shop: a payment server, a mail server, the shop's own process, and its customers."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random

from aiosmtpd.controller import Controller

HERE = Path(__file__).resolve().parent
HOST = "127.0.0.1"
GOOD_CARD, DECLINED_CARD = "4242424242424242", "4000000000000002"


@dataclass
class World:
    """What really happened, and the environment variables that lead the shop here."""

    charges: list = field(default_factory=list)
    mails: list = field(default_factory=list)
    settings: dict = field(default_factory=dict)

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(envelope)
        return "250 OK"


class Payments(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        declined = request["card"] == DECLINED_CARD
        if not declined:
            self.server.charges.append(request["cents"])
        body = json.dumps({"error": "declined"} if declined else {"id": f"ch_{uuid.uuid4().hex[:12]}"})
        self.send_response(402 if declined else 201)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


class PaymentServer(ThreadingHTTPServer):
    request_queue_size = 128


def unused_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def outside_world():
    """Runs the payment server and the mail server, and yields their `World`."""
    world = World()
    mail = Controller(world, HOST, unused_port(), server_hostname="mail.test")
    mail.start()
    with PaymentServer((HOST, 0), Payments) as payments:
        payments.charges = world.charges
        threading.Thread(target=payments.serve_forever, args=(0.05,), daemon=True).start()
        world.settings["PAYMENTS_URL"] = f"http://{HOST}:{payments.server_port}"
        world.settings["SMTP_SERVER"] = f"{HOST}:{mail.port}"
        try:
            yield world
        finally:
            payments.shutdown()
            mail.stop()


@contextmanager
def running_shop(folder, settings):
    """Yields the shop's port. It keeps `shop.db` and `recordings/` in `folder`; they are whole once the block ends."""
    port = unused_port()
    options = ["--app-dir", HERE, "--host", HOST, "--port", str(port), "--log-level", "warning"]
    command = [sys.executable, "-m", "uvicorn", "shop:app", *options]
    with subprocess.Popen(command, cwd=folder, env=os.environ | settings) as shop:
        try:
            while not _is_listening(port):
                if shop.poll() is not None:
                    raise SystemExit("The shop did not start; its error is above.")
                time.sleep(0.05)
            yield port
        finally:
            shop.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def traffic(count, customers=20):
    """The same requests every time, each a path and a JSON body: mostly orders, a few of which fail."""
    random = Random(6)
    for number in range(count):
        customer = f"customer{random.randrange(customers)}@example.test"
        if number % 50 == 3:
            yield "/customers", {"email": customer, "password": f"correct-horse-{number}"}
        else:
            sku = "unicorn" if number % 25 == 7 else random.choice(["tea", "mug", "kettle", "spoon"])
            card = DECLINED_CARD if number % 20 == 11 else GOOD_CARD
            yield (
                "/checkout",
                {"customer": customer, "sku": sku, "quantity": random.randint(1, 3), "card": card},
            )


def send(port, requests, at_once):
    """Sends the requests, `at_once` at a time, and returns their statuses."""
    requests = list(requests)
    all_ready = threading.Barrier(max(1, min(at_once, len(requests))))

    def post(numbered):
        number, (path, body) = numbered
        if number < all_ready.parties:
            all_ready.wait()
        with closing(HTTPConnection(HOST, port, timeout=120)) as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            response.read()
            return response.status

    with ThreadPoolExecutor(at_once) as customers:
        return list(customers.map(post, enumerate(requests)))
