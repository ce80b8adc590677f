"""asyncpg, its pool, and SQLAlchemy on top, against a real server."""

import asyncio
import gc
import io
import json
from contextlib import asynccontextmanager, closing

import asyncpg
import pytest
from sqlalchemy import select, text
from sqlalchemy.ext.asyncio import create_async_engine

from tests.effects.adapters.contract import AdapterContract
from tests.effects.adapters.sql.databases import Account, Base, open_account
from tests.effects.adapters.sql.test_postgres import COUNT, TYPES, server, url, witnessed  # noqa: F401
from tests.effects.servers import DATABASE_PASSWORD
from tests.effects.support import assert_matches, findings, record, text_on_disk
from tests.support import free_port

INSERT = "INSERT INTO notes (body, password) VALUES ($1, $2) RETURNING id"


@pytest.fixture
def connect(url):  # noqa: F811
    @asynccontextmanager
    async def connect(**options):
        connection = await asyncpg.connect(url, **options)
        try:
            yield connection
        finally:
            await connection.close()

    return connect


@pytest.fixture
def matches(connect, tmp_path):
    """Records and replays `use(connection)`, and gives its result."""

    def check(use):
        async def body():
            async with connect() as connection:
                return await use(connection)

        return assert_matches(record(tmp_path, body), body).outcome

    return check


class User:
    def __init__(self, connect, count):
        self.connect, self.witnessed = connect, count

    async def write(self, value, secret=None):
        async with self.connect() as connection, connection.transaction():
            return await connection.fetchval(INSERT, value, secret)

    async def read(self):
        async with self.connect() as connection:
            return await connection.fetchval(COUNT)

    async def fail(self):
        await self.write(None)

    async def write_secret(self, secret):
        return await self.write("ada", secret)


class TestConnection(AdapterContract):
    @pytest.fixture
    def subject(self, connect, witnessed):  # noqa: F811
        return User(connect, witnessed)


def test_every_column_type_comes_back_in_a_record(matches):
    async def use(connection):
        row = await connection.fetchrow(TYPES + ", B'101', ROW(1, 'a')::record, (1, 'b', NULL)::notes")
        return row, repr(row), type(row) is asyncpg.Record, list(row.keys()), connection.get_server_version()

    assert matches(use)[2]


def test_a_value_that_the_app_changes_is_recorded_as_it_came(matches):
    async def use(connection):
        await connection.set_type_codec("json", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
        given = {"a": [1]}
        row = await connection.fetchrow("SELECT $1::json, ARRAY[1]", given)
        given["a"].append(2), row[0]["a"].append(3), row[1].append(4)
        return list(row)

    assert matches(use) == [{"a": [1, 3]}, [1, 4]]


def test_prepared_statements_cursors_and_batches_replay(matches):
    async def use(connection):
        statement = await connection.prepare("SELECT generate_series(1, $1) AS n")
        seen = [statement.get_attributes(), statement.get_parameters(), await statement.fetch(2)]
        seen += [statement.get_statusmsg(), await connection.execute("SELECT 1; SELECT 2")]
        async with connection.transaction(isolation="serializable"):
            seen += [[row["n"] async for row in statement.cursor(5, prefetch=2)]]
            cursor = await connection.cursor("SELECT generate_series(1, 9)")
            seen += [await cursor.fetchrow(), await cursor.forward(2), await cursor.fetch(20)]
            seen += [await connection.executemany(INSERT, ((word, None) for word in "ab"))]
            seen += [
                await connection.fetchmany(INSERT, [("c", None)]),
                await connection.execute(INSERT, "d", None),
            ]
        return repr(seen)

    matches(use)


@pytest.mark.parametrize(("query", "code"), [(INSERT, "23502"), ("SELECT $1, $2 FROM nowhere", "42P01")])
def test_an_error_keeps_its_code_whether_preparing_or_executing_failed(matches, query, code):
    async def use(connection):
        async with connection.transaction():
            with pytest.raises(asyncpg.PostgresError) as caught:
                async with connection.transaction():
                    await connection.fetch(query, None, None)
            return caught.value.sqlstate, caught.value.as_dict(), connection.is_in_transaction()

    assert matches(use)[0] == code


def test_timeouts_and_a_lost_connection_replay(matches):
    async def use(connection):
        with pytest.raises(TimeoutError):
            await connection.fetch("SELECT pg_sleep(20)", timeout=0.1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(connection.execute("SELECT pg_sleep(20)"), 0.1)
        with pytest.raises(asyncpg.PostgresError):
            await connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        return connection.is_closed()

    assert matches(use)


def test_a_lost_commit_and_a_write_moved_out_of_its_transaction_are_caught(connect, tmp_path):
    def script(*steps):
        async def body():
            async with connect() as connection:
                for step in steps:
                    await connection.execute(step, *["a", None] * (step is INSERT))

        return body

    recording = record(tmp_path, script("BEGIN", INSERT, "COMMIT"))
    assert findings(recording, script("BEGIN", INSERT)) == ["unserved"]
    assert findings(recording, script(INSERT, "BEGIN", "COMMIT"))[0] == "answer-missing"


def test_cold_and_warm_recordings_replay_on_cold_and_warm_pools(url, witnessed, tmp_path):  # noqa: F811
    async def init(connection):
        assert await connection.fetchval("SELECT 6 * $1", 7) == 42

    async def create():
        return await asyncpg.create_pool(url, min_size=1, max_size=3, init=init)

    async def use(pool):
        ids = await asyncio.gather(*(pool.fetchval(INSERT, word, None) for word in "abc"))
        return ids, await pool.fetchval("SELECT 'sad'::mood")

    async def cold():
        async with await create() as pool:
            return await use(pool)

    with closing(asyncio.new_event_loop()) as loop:
        pool, before = loop.run_until_complete(create()), witnessed()
        bodies = [lambda: loop.run_until_complete(use(pool)), lambda: asyncio.run(cold())]
        recordings = [record(tmp_path, body) for body in (*bodies, bodies[0])]

        async def warm():
            return await use(pool)

        for recording in recordings:
            assert_matches(recording, cold)
            assert_matches(recording, warm)
        assert witnessed() == before + 9
        loop.run_until_complete(pool.close())


def test_sqlalchemy_replays_on_a_cold_pool_what_a_warm_one_recorded(url, tmp_path):  # noqa: F811
    pytest.importorskip("sqlalchemy", "2", reason="SQLAlchemy 1.4.0 awaits outside its caller's context")

    def make():
        return create_async_engine(url.replace("postgresql:", "postgresql+asyncpg:"), pool_pre_ping=True)

    async def use(engine):
        async with engine.connect() as connection:
            opened = await connection.run_sync(open_account)
            streamed = [row async for row in await connection.stream(text("SELECT generate_series(1, 3)"))]
            return opened, repr(streamed), await connection.scalar(select(Account.settings).limit(1))

    async def cold():
        result = await use(engine := make())
        await engine.dispose()
        return result

    async def prepare():
        async with used.begin() as connection:
            await connection.run_sync(Base.metadata.create_all)
        await use(used)

    used = make()
    with closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(prepare())
        for recording in record(tmp_path, cold), record(tmp_path, lambda: loop.run_until_complete(use(used))):
            assert assert_matches(recording, cold).outcome[2] == {"theme": "dark"}
        loop.run_until_complete(used.dispose())
    assert "planted" not in text_on_disk(tmp_path)


def test_a_server_that_was_down_is_down_in_the_replay(tmp_path):
    port = free_port()

    async def body():
        await asyncpg.create_pool(host="127.0.0.1", port=port, password=DATABASE_PASSWORD)

    assert_matches(record(tmp_path, body, raises=OSError), body)
    assert DATABASE_PASSWORD not in text_on_disk(tmp_path)


def test_rows_come_back_in_the_apps_record_class(matches):
    class Row(asyncpg.Record):
        def __getattr__(self, name):
            return self[name]

    async def use(connection):
        rows = await connection.fetch(
            "SELECT n, ARRAY[n] AS list FROM generate_series(1, 2) n", record_class=Row
        )
        rows[0].note = "its own"
        gc.collect()
        return [(type(row) is Row, row.n, row.list, dict(row)["n"]) for row in rows], rows[0].note

    assert matches(use) == ([(True, 1, [1], 1), (True, 2, [2], 2)], "its own")


class Cents:
    """A recording cannot hold one."""

    def __init__(self, text):
        self.text = text


def test_a_codecs_own_values_replay_and_a_changed_codec_is_refused(connect, tmp_path):
    def doubled(text):
        return Cents(text * 2)

    def using(decoder, amount="3", others=None):
        async def body():
            async with connect() as connection:
                for name, decode in {"decimal": decoder, **(others or {})}.items():
                    if decode:
                        await connection.set_type_codec(
                            name, schema="pg_catalog", encoder=lambda cents: cents.text, decoder=decode
                        )
                one, many, _ = await connection.fetchrow(
                    "SELECT $1::numeric, ARRAY[2.5], '1'::json", Cents(amount)
                )
                return one.text, many[0].text

        return body

    recording = record(tmp_path, using(Cents))
    assert assert_matches(recording, using(Cents, others={"jsonb": json.loads})).outcome == ("3", "2.5")
    assert findings(recording, using(Cents, "4")) == ["answer-missing"]
    for changed in (using(doubled), using(Cents, others={"json": json.loads})):
        assert findings(recording, changed) == ["recording-incomplete"]


def test_interfaces_paths_and_views_replay(matches):
    async def use(connection):
        query = "SELECT '1.2.3.4/8'::inet, '[(1,2),(3,4)]'::path, '((1,2),(3,4))'::polygon, $1::text[]"
        address, path, polygon, names = await connection.fetchrow(query, {"a": 1}.keys())
        return str(address), path.is_closed, type(polygon).__name__, tuple(polygon[1]), names

    assert matches(use) == ("1.2.3.4/8", False, "Polygon", (3, 4), ["a"])


class CopyUser(User):
    async def write(self, value, secret=None):
        async with self.connect() as connection:
            rows = iter([(value, secret)])
            return await connection.copy_records_to_table("notes", records=rows, columns=["body", "password"])


class TestCopy(AdapterContract):
    sweeps_only_a_write = True

    @pytest.fixture
    def subject(self, connect, witnessed):  # noqa: F811
        return CopyUser(connect, witnessed)


def test_copy_takes_every_kind_of_source_and_destination(matches, tmp_path):
    async def each(*items):
        for item in items:
            yield item or 1 / 0

    async def use(connection):
        await connection.execute("CREATE TEMP TABLE pairs (n int, word text)")
        sources = io.BytesIO(b"1,a\n"), memoryview(b"2,b\n"), each(b"3,", b"c\n")
        done = [await connection.copy_to_table("pairs", source=source, format="csv") for source in sources]
        done.append(await connection.copy_records_to_table("pairs", records=each((4, "d"), [5, None])))
        with pytest.raises(ZeroDivisionError):
            await connection.copy_records_to_table("pairs", records=each((6, "e"), None))
        with pytest.raises(TypeError):
            await connection.copy_records_to_table("pairs", records=[(7, "f"), ("g", 8), (9, "h")])
        await connection.copy_from_table("pairs", output=(out := io.BytesIO()), format="csv")
        await connection.copy_from_query("SELECT $1::int", 7, output=tmp_path / "seven")
        return done, out.getvalue(), (tmp_path / "seven").read_text()

    assert matches(use) == (["COPY 1"] * 3 + ["COPY 2"], b"1,a\n2,b\n3,c\n4,d\n5,\n", "7\n")
