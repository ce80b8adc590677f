import json

import pytest

from tests.effects.adapters.contract import AdapterContract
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
