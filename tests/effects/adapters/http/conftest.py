import http.client
import json
import os
import ssl
import sys
from pathlib import Path

import pytest
import trustme

from tests.effects.adapters.http.clients import CLIENTS
from tests.support import free_port, serving


class Server:
    def __init__(self, folder):
        self.port, self.tls_port = free_port(), free_port()
        self.http, self.https = f"http://localhost:{self.port}", f"https://localhost:{self.tls_port}"
        self.authority, self.certificate = str(folder / "authority.pem"), str(folder / "server.pem")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.authority)
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(self.certificate)
        self.trust = ssl.create_default_context(cafile=self.authority)

    def seen(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", "/seen")
        with connection.getresponse() as response:
            seen = json.load(response)
        connection.close()
        return seen


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("tls"))
    script = Path(__file__).with_name("server.py")
    with serving([sys.executable, script, server.port, server.tls_port, server.certificate], server.port):
        yield server


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(params=CLIENTS, ids=lambda library: library.__name__)
def client(request, server):
    client = request.param(server, server.https)
    yield client
    client.close()
