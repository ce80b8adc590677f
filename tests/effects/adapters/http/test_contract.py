import json
from hashlib import sha256

import pytest

from tests.effects.adapters.contract import AdapterContract
from tests.effects.faults import survive_every_fault
from tests.support import free_port

JSON = {"Content-Type": "application/json"}


class Subject:
    def __init__(self, client):
        self.client = client
        self.closed_port = free_port()

    async def write(self, value, name="value"):
        return await self.client.fetch("/echo", "POST", json.dumps({name: value}).encode(), JSON)

    async def write_secret(self, secret):
        return await self.write(secret, "password")

    async def read(self):
        return await self.client.fetch("/echo")

    async def fail(self):
        await self.client.fetch(f"http://127.0.0.1:{self.closed_port}/")

    def witnessed(self):
        return self.client.server.seen()["writes"]


class TestHttpClients(AdapterContract):
    @pytest.fixture
    def subject(self, client):
        return Subject(client)


def test_a_fault_never_reaches_a_streamed_upload(client, server, tmp_path):
    arrived = set()

    async def body():
        return await client.fetch("/echo", "PUT", iter([b"one", b"two"]))

    counts = [server.seen()["writes"]]

    def after_each():
        seen = server.seen()
        counts.append(seen["writes"])
        arrived.add(seen["last"][2])

    survive_every_fault(tmp_path, body, after_each=after_each)
    assert arrived == {sha256(b"onetwo").hexdigest()}
    assert counts == list(range(counts[0], counts[0] + len(counts)))


def test_a_fault_never_reaches_a_streamed_download(client, tmp_path):
    async def body():
        whole = [(await client.fetch(path))[3] for path in ("/events?coding=gzip", "/unframed")]
        with pytest.raises(Exception) as cut:
            await client.fetch("/cut?chunked=1")
        return whole, cut.typename

    survive_every_fault(tmp_path, body)
