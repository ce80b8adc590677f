"""The doors in the table, against the real packages. The version matrix installs those that have no adapter."""

import asyncio
import socket
from contextlib import closing
from importlib.metadata import version
from pkgutil import resolve_name

import pytest

from rewound.effects.adapters.table import ADAPTERS
from tests.effects.servers import postgres_server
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
        installed = version({"psycopg2": "psycopg2-binary"}.get(distribution, distribution))
        for use in uses:
            expected, seen = run(use), []
            recording = record(tmp_path, lambda use=use, seen=seen: seen.append(run(use)))
            assert seen == [expected]
            assert recording.incomplete[0] == f"a use of {distribution} {installed} (it has no adapter)"
        assert not record(tmp_path, lambda: None).incomplete

    return check


@pytest.fixture(scope="module")
def url():
    with postgres_server() as url:
        yield url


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


def test_psycopg2_is_named(assert_named, request):
    psycopg2 = pytest.importorskip("psycopg2")
    from psycopg2.extras import RealDictCursor

    url = request.getfixturevalue("url")
    with closing(psycopg2.connect(url)) as warm:

        def query(**options):
            cursor = warm.cursor(**options)
            cursor.execute("SELECT 1 AS n")
            return cursor.fetchall()

        assert_named("psycopg2", query, lambda: query(cursor_factory=RealDictCursor), lambda: warm.commit())


def test_asyncpg_is_named(assert_named, request):
    asyncpg = pytest.importorskip("asyncpg")
    url = request.getfixturevalue("url")

    async def open_pool():
        return await asyncpg.create_pool(url, min_size=1)

    with closing(asyncio.new_event_loop()) as loop:
        wait = loop.run_until_complete
        pool, warm = wait(open_pool()), wait(asyncpg.connect(url))
        prepared = wait(warm.prepare("SELECT 2"))
        uses = (lambda: pool.fetchval("SELECT 1"), lambda: warm.execute("SELECT 1"), prepared.fetchval)
        assert_named("asyncpg", *(lambda use=use: wait(use()) for use in uses))
        wait(pool.close()), wait(warm.close())


@pytest.mark.parametrize(("distribution", "module"), [("PyMySQL", "pymysql"), ("mysqlclient", "MySQLdb")])
def test_a_mysql_client_is_named(assert_named, refusing, distribution, module):
    client = pytest.importorskip(module)
    assert_named(
        distribution, fails(client.OperationalError, lambda: client.connect(host="127.0.0.1", port=refusing))
    )


def test_pymongo_is_named(assert_named, refusing):
    pymongo = pytest.importorskip("pymongo")
    options = {"host": "127.0.0.1", "port": refusing, "serverSelectionTimeoutMS": 20}

    async def insert():
        async with pymongo.AsyncMongoClient(**options) as client:
            await client.shop.orders.insert_one({})

    with pymongo.MongoClient(**options) as client:
        uses = client.shop.orders.find_one, lambda: client.shop.orders.insert_one({}), lambda: run(insert)
        assert_named("pymongo", *(fails(pymongo.errors.PyMongoError, use) for use in uses))
