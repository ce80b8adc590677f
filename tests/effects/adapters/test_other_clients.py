"""The doors in the table, against the real packages. The version matrix installs those that have no adapter."""

import socket
from importlib.metadata import version
from pkgutil import resolve_name

import pytest

from rewound.effects.adapters.table import ADAPTERS
from tests.effects.support import record, run


@pytest.mark.parametrize("adapter", [a for a in ADAPTERS if a.doors], ids=lambda adapter: adapter.library)
def test_every_door_exists(adapter):
    if "django.contrib" in adapter.library:
        pytest.skip("it can be imported only in a configured site")
    pytest.importorskip(adapter.library)
    assert all(callable(resolve_name(door)) for door in adapter.doors)


@pytest.fixture
def assert_named(tmp_path):
    def check(distribution, *uses):
        installed = version(distribution)
        for use in uses:
            expected, seen = run(use), []
            recording = record(tmp_path, lambda use=use, seen=seen: seen.append(run(use)))
            assert seen == [expected]
            assert recording.incomplete[0] == f"a use of {distribution} {installed} (it has no adapter)"
        assert not record(tmp_path, lambda: None).incomplete

    return check


@pytest.fixture
def refusing():
    """A port on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def fails(error, use):
    def failing():
        with pytest.raises(error) as caught:
            use()
        return caught.type

    return failing


def test_pymongo_is_named(assert_named, refusing):
    pymongo = pytest.importorskip("pymongo")
    options = {"host": "127.0.0.1", "port": refusing, "serverSelectionTimeoutMS": 20}

    async def insert():
        async with pymongo.AsyncMongoClient(**options) as client:
            await client.shop.orders.insert_one({})

    with pymongo.MongoClient(**options) as client:
        uses = client.shop.orders.find_one, lambda: client.shop.orders.insert_one({}), lambda: run(insert)
        assert_named("pymongo", *(fails(pymongo.errors.PyMongoError, use) for use in uses))


def test_pycurl_is_named(assert_named, refusing):
    pycurl = pytest.importorskip("pycurl")

    def curl():
        handle = pycurl.Curl()
        handle.setopt(pycurl.URL, f"http://127.0.0.1:{refusing}/")
        handle.setopt(pycurl.PROXY, "")
        return handle

    uses = [fails(pycurl.error, lambda way=way: getattr(curl(), way)()) for way in ("perform", "perform_rb")]
    assert_named("pycurl", *uses, lambda: pycurl.CurlMulti().add_handle(curl()))
