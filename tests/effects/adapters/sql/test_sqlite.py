"""sqlite3, and SQLAlchemy on top."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date

import aiosqlite
import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine

from tests.effects.adapters.contract import AdapterContract
from tests.effects.adapters.sql.databases import SqlAlchemySuite, SqlAlchemyUser, TransactionSuite
from tests.effects.faults import survive_every_fault
from tests.effects.support import assert_matches, findings, record, replay_cli, text_on_disk, write_app

NUMBERS = "WITH t(n) AS (VALUES (1), (2), (3), (4), (5), (6)) SELECT n, 'w' || n AS \"a word\" FROM t"


@pytest.fixture
def path(tmp_path):
    with closing(sqlite3.connect(tmp_path / "notes.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT NOT NULL, password TEXT)")
    return tmp_path / "notes.db"


@pytest.fixture
def warm(path):
    with closing(sqlite3.connect(path)) as connection:
        yield connection


@pytest.fixture
def witnessed(warm):
    return lambda: warm.execute("SELECT count(*) FROM notes").fetchall()[0][0]


@pytest.fixture
def engine(path):
    engine = create_engine(f"sqlite:///{path}", pool_pre_ping=True)
    yield engine
    engine.dispose()


class User:
    def __init__(self, connection, witnessed):
        self.connection, self.witnessed = connection, witnessed

    def write(self, value, secret=None):
        with self.connection as connection:
            return connection.execute(
                "INSERT INTO notes (body, password) VALUES (?, ?)", (value, secret)
            ).lastrowid

    def read(self):
        return self.connection.execute("SELECT body FROM notes").fetchall()

    def fail(self):
        self.write(None)

    def write_secret(self, secret):
        return self.write("ada", secret)


class TestWarmConnection(AdapterContract):
    @pytest.fixture
    def subject(self, warm, witnessed):
        return User(warm, witnessed)


class TestSqlAlchemyContract(AdapterContract):
    @pytest.fixture
    def subject(self, engine, witnessed):
        return SqlAlchemyUser(engine, witnessed)


class TestSqlAlchemy(SqlAlchemySuite):
    pass


class TestTransactions(TransactionSuite):
    mark = "?"

    @pytest.fixture
    def connect(self, path):
        return lambda autocommit=False: sqlite3.connect(path, isolation_level=None if autocommit else "")


def as_dict(cursor, row):
    return dict(zip((column[0] for column in cursor.description), row, strict=True))


def assert_unchanged(tmp_path, body):
    """The body gives the same with no recorder, while recorded, and in a replay."""
    expected, seen = body(), []
    recording = record(tmp_path, lambda: seen.append(body()) or seen[-1])
    assert seen == [expected]
    assert assert_matches(recording, body).outcome == expected


@pytest.mark.parametrize("factory", [None, sqlite3.Row, as_dict])
def test_every_way_of_fetching_is_unchanged(warm, tmp_path, factory):
    def body():
        warm.row_factory = factory
        cursor = warm.execute(NUMBERS)
        rows = [cursor.fetchone(), *cursor.fetchmany(), *cursor.fetchmany(size=2), next(cursor), *cursor]
        rest = [cursor.fetchone(), cursor.fetchall(), cursor.description, cursor.rowcount]
        cursor.close()
        with pytest.raises(sqlite3.ProgrammingError):
            cursor.fetchone()
        return [dict(row) if factory else row for row in rows], rest

    assert_unchanged(tmp_path, body)


def test_types_converters_and_adapters_are_unchanged(path, tmp_path, monkeypatch):
    monkeypatch.setitem(sqlite3.converters, "JSON", json.loads)
    monkeypatch.setitem(sqlite3.adapters, (date, sqlite3.PrepareProtocol), date.isoformat)

    def body():
        with closing(sqlite3.connect(path, detect_types=sqlite3.PARSE_COLNAMES)) as connection:
            query = """SELECT '[1]' AS "j [json]", :day, 1.5, NULL, x'00ff', 'é', 9e999"""
            row = connection.execute(query, {"day": date(2024, 2, 29)}).fetchone()
            row[0].append(2)
            return row

    assert_unchanged(tmp_path, body)


def test_scripts_returning_and_error_codes_are_unchanged(tmp_path):
    def body():
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.executescript("CREATE TABLE t (n UNIQUE); INSERT INTO t VALUES (1), (2);")
            cursor = connection.execute("UPDATE t SET n = n + 10 RETURNING n")
            seen = [cursor.fetchall(), cursor.rowcount, connection.in_transaction, connection.total_changes]
            with pytest.raises(sqlite3.IntegrityError) as caught, connection:
                connection.execute("INSERT INTO t VALUES (11)")
            return seen, caught.value.sqlite_errorname, connection.in_transaction

    assert_unchanged(tmp_path, body)


def test_an_error_among_the_rows_comes_at_the_same_fetch(warm, tmp_path):
    def body():
        rows = []
        with pytest.raises(sqlite3.OperationalError):
            rows.extend(warm.execute(f"SELECT json(iif(n < 4, n, '{{')) FROM ({NUMBERS})"))
        return rows

    assert_unchanged(tmp_path, body)


def test_an_endless_query_stays_lazy_and_its_unread_rows_are_refused(warm, tmp_path):
    endless = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t) SELECT n FROM t"
    recording = record(tmp_path, lambda: warm.execute(endless).fetchone())
    assert_matches(recording, lambda: warm.execute(endless).fetchone())
    assert findings(recording, lambda: warm.execute(endless).fetchall()) == ["recording-incomplete"]


@pytest.mark.parametrize(
    "write", ["DELETE FROM t WHERE n = ? + 1", "INSERT INTO t SELECT ?1 + 10 WHERE ?1 < 30"]
)
def test_a_loop_that_writes_sees_the_same_rows(tmp_path, write):
    def body():
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1), (2), (3), (4), (5), (6)")
            return [
                (n, connection.execute(write, [n]).rowcount) for (n,) in connection.execute("SELECT n FROM t")
            ]

    assert_unchanged(tmp_path, body)


def test_a_single_row_may_be_fetched_another_way(warm, tmp_path):
    recording = record(tmp_path, lambda: warm.execute("SELECT 1").fetchone())
    assert_matches(recording, lambda: warm.execute("SELECT 1").fetchall()[0])


def test_switching_to_autocommit_is_a_commit(path, witnessed, tmp_path):
    def body(level):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("INSERT INTO notes (body) VALUES ('a')")
            connection.isolation_level = level

    recording = record(tmp_path, lambda: body(None))
    assert_matches(recording, lambda: body(None))
    assert findings(recording, lambda: body("")) == ["unserved"]
    assert witnessed() == 1


@pytest.mark.skipif(sys.version_info < (3, 12), reason="autocommit= came with Python 3.12")
@pytest.mark.parametrize("autocommit", [True, False])
def test_the_autocommit_attribute_is_unchanged(path, tmp_path, autocommit):
    def body():
        with closing(sqlite3.connect(path, autocommit=autocommit)) as connection:
            seen = [connection.in_transaction]
            connection.execute("INSERT INTO notes (body) VALUES ('a')")
            connection.commit()
            seen.append(connection.in_transaction)
            connection.autocommit = not autocommit
            return [*seen, connection.in_transaction]

    assert_unchanged(tmp_path, body)


def test_a_write_to_another_database_is_caught_unless_it_is_mapped(tmp_path):
    def write(name):
        return lambda: sqlite3.connect(tmp_path / name).execute("CREATE TABLE t (n)").connection.close()

    recording = record(tmp_path, write("live.db"))
    assert findings(recording, write("other.db")) == ["answer-missing"]
    assert_matches(recording, write("other.db"), map_hosts={"other.db": "live.db"})
    assert not (tmp_path / "other.db").exists()


def test_a_secret_column_is_not_kept(warm, tmp_path):
    warm.execute("INSERT INTO notes (body, password) VALUES ('ada', 'planted-2Gh6')")

    def body():
        return warm.execute("SELECT * FROM notes").fetchall()

    assert_matches(record(tmp_path, body), body)
    assert "planted" not in text_on_disk(tmp_path)


def test_aiosqlite_replays(path, witnessed, tmp_path):
    async def body():
        async with aiosqlite.connect(path) as connection:
            await connection.execute("INSERT INTO notes (body) VALUES ('a')")
            await connection.commit()
            return [row async for row in await connection.execute("SELECT body FROM notes")]

    assert assert_matches(record(tmp_path, body), body).outcome == [("a",)]
    assert witnessed() == 1


def test_a_fault_while_recording_aiosqlite_never_reaches_the_app(path, witnessed, tmp_path):
    async def body():
        async with aiosqlite.connect(path) as connection:
            await connection.execute("INSERT INTO notes (body) VALUES ('a')")
            await connection.commit()
            return await connection.execute_fetchall("SELECT body FROM notes")

    counts = []
    survive_every_fault(tmp_path, body, after_each=lambda: counts.append(witnessed()))
    assert counts == list(range(1, len(counts) + 1))


def test_sqlalchemy_asyncio_replays_cold_and_warm(path, witnessed, tmp_path):
    pytest.importorskip("sqlalchemy.dialects.sqlite.aiosqlite")
    engine = create_async_engine(f"sqlite+aiosqlite:///{path}", pool_pre_ping=True)

    async def body():
        async with engine.begin() as connection:
            return await connection.scalar(text("INSERT INTO notes (body) VALUES ('a') RETURNING id"))

    try:
        for recording in [record(tmp_path, body) for _ in ("cold", "warm")]:
            assert [call.operation for call in recording.calls] == ["execute", "commit"]
            assert_matches(recording, body)
    finally:
        asyncio.run(engine.dispose())
    assert witnessed() == 2


def test_a_backup_is_named_and_still_made(warm, tmp_path):
    with closing(sqlite3.connect(":memory:")) as copy:
        assert "backup" in record(tmp_path, lambda: warm.backup(copy)).incomplete[0]
        assert copy.execute("SELECT count(*) FROM notes").fetchone() == (0,)


def test_a_connection_opened_before_rewound_is_imported_is_recorded(tmp_path):
    write_app(
        tmp_path,
        """
        from sqlite3 import connect
        db = connect("visits.db")
        db.execute("CREATE TABLE IF NOT EXISTS visits (name)") if __name__ == "__main__" else None
        from rewound.effects import Recorder, recorded

        @recorded
        def visit(name):
            with db:
                return db.execute("INSERT INTO visits VALUES (?)", [name]).lastrowid

        if __name__ == "__main__":
            with Recorder("recordings"):
                visit("ada"), visit("bob")
        """,
    )
    subprocess.run([sys.executable, "app.py"], cwd=tmp_path, check=True)
    (tmp_path / "visits.db").unlink()
    status, report = replay_cli(tmp_path, "recordings", "--app", "app")
    assert (status, report["summary"]["matched"]) == (0, 2)
    assert not (tmp_path / "visits.db").exists()
