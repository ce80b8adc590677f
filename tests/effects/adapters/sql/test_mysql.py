"""PyMySQL and mysqlclient, bare and under SQLAlchemy and Django, against a real MariaDB server."""

from contextlib import closing
from decimal import Decimal
from importlib import import_module

import pymysql
import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.engine import URL

from tests.effects.adapters.contract import AdapterContract
from tests.effects.adapters.sql.databases import DbApiUser, SqlAlchemySuite, TransactionSuite
from tests.effects.adapters.sql.django_site import assert_django_replays
from tests.effects.servers import DATABASE_PASSWORD, mariadb_server
from tests.effects.support import assert_matches, findings, record, text_on_disk
from tests.support import free_port

INSERT = "INSERT INTO notes (body) VALUES (%s)"
TABLES = [
    "CREATE TABLE notes (id serial, body text NOT NULL, password text)",
    "CREATE PROCEDURE twice(n int) BEGIN SELECT n; SELECT 2 * n; END",
]


@pytest.fixture(scope="module")
def server():
    with mariadb_server() as options, pymysql.connect(**options, autocommit=True) as witness:
        for statement in TABLES:
            witness.cursor().execute(statement)
        yield options, witness.cursor()


@pytest.fixture
def witnessed(server):
    return lambda: server[1].execute("SELECT count(*) FROM notes") and server[1].fetchone()[0]


@pytest.fixture(params=["pymysql", "MySQLdb"])
def driver(request):
    module = pytest.importorskip(request.param)  # mysqlclient builds only where MySQL's headers are.
    import_module(f"{request.param}.cursors")
    return module


@pytest.fixture
def connect(driver, server):
    return lambda **options: driver.connect(**server[0] | options)


@pytest.fixture
def engine(driver, server):
    options = dict(server[0])
    url = URL.create(f"mysql+{driver.__name__.lower()}", options.pop("user"), **options)
    engine = create_engine(url, pool_pre_ping=True)
    yield engine
    engine.dispose()


class TestConnection(AdapterContract):
    @pytest.fixture
    def subject(self, connect, witnessed):
        return DbApiUser(connect, witnessed)


class TestTransactions(TransactionSuite):
    mark = "%s"
    shows_transactions = False
    unsendable = float("inf")


class TestSqlAlchemy(SqlAlchemySuite):
    def test_results_can_be_streamed(self, engine, tmp_path):
        def body():
            with engine.connect() as connection:
                query = text("SELECT seq FROM seq_1_to_3").execution_options(stream_results=True)
                return list(connection.execute(query).scalars())

        assert assert_matches(record(tmp_path, body), body).outcome == [1, 2, 3]

    def test_a_shadow_run_needs_no_server(self, engine):
        pytest.importorskip("sqlalchemy", "2", reason="SQLAlchemy 1.4 asks a new connection other questions")
        super().test_a_shadow_run_needs_no_server(engine)


def test_django_replays_on_cold_and_warm_connections(driver, server, tmp_path):
    database = {name.upper(): value for name, value in server[0].items()}
    database |= {"ENGINE": "django.db.backends.mysql", "NAME": database.pop("DATABASE")}
    setup = "import pymysql; pymysql.install_as_MySQLdb()" if driver is pymysql else ""
    assert_django_replays(tmp_path, database, setup)


@pytest.mark.parametrize("kind", ["Cursor", "DictCursor"])
def test_every_column_type_and_way_of_fetching_replays(driver, connect, tmp_path, kind):
    def body():
        with connect() as connection, connection.cursor(getattr(driver.cursors, kind)) as cursor:
            count = cursor.execute(
                """SELECT seq, seq, 1.10, 1e-3, NULL, 'é😀', x'00ff', DATE '2024-02-29', TIME '-12:30:01.5',
                TIMESTAMP '2024-02-29 12:00:00.12', JSON_OBJECT('a', 1) FROM seq_1_to_6 WHERE seq IN %s""",
                [(1, 2, 3, 4, 5)],
            )
            seen = [count, cursor.description, cursor.fetchone(), cursor.fetchmany(2), cursor.fetchall()]
            cursor.scroll(1, "absolute")
            seen += [list(cursor), cursor.execute(INSERT, ["a"]), cursor.lastrowid, connection.insert_id()]
            cursor.callproc("twice", [4])
            seen += [
                cursor.fetchall(),
                cursor.nextset(),
                cursor.fetchall(),
                cursor.nextset(),
                cursor.nextset(),
            ]
            connection.ping()
            return repr(seen), connection.get_server_info()

    assert_matches(record(tmp_path, body), body)


def test_a_warm_connection_is_left_alone_and_its_errors_keep_their_codes(driver, connect, tmp_path):
    def body(value=Decimal("1.10")):
        with warm.cursor() as cursor, pytest.raises(driver.IntegrityError) as caught:
            cursor.execute(INSERT, [value])
            cursor.execute(INSERT, [None])
        warm.rollback()
        return caught.value.args[0]

    with closing(connect()) as warm:
        recording = record(tmp_path, lambda: body())
        assert assert_matches(recording, lambda: body()).outcome == 1048
        assert findings(recording, lambda: body(Decimal("1.11")))[0] == "answer-missing"
        assert body() == 1048


def test_switching_autocommit_on_is_a_commit(connect, tmp_path):
    def body(on):
        with connect(sql_mode="TRADITIONAL") as connection:
            connection.cursor().execute(INSERT, ["a"])
            connection.autocommit(on)

    recording = record(tmp_path, lambda: body(True))
    assert_matches(recording, lambda: body(True))
    assert findings(recording, lambda: body(False)) == ["unserved"]


def test_a_server_that_was_down_is_down_in_the_replay(driver, connect, tmp_path):
    port = free_port()
    recording = record(tmp_path, lambda: connect(port=port), raises=driver.OperationalError)
    assert_matches(recording, lambda: connect(port=port))
    assert DATABASE_PASSWORD not in text_on_disk(tmp_path)


@pytest.mark.parametrize("kind", ["SSCursor", "SSDictCursor"])
def test_an_unbuffered_cursor_replays_as_far_as_it_was_read(driver, connect, tmp_path, kind):
    def body(last=2):
        with connect() as connection, connection.cursor(getattr(driver.cursors, kind)) as cursor:
            cursor.execute("SELECT seq, seq FROM seq_1_to_5")
            seen = [
                cursor.rowcount,
                cursor.fetchone(),
                cursor.fetchmany(2),
                cursor.fetchall(),
                cursor.fetchone(),
            ]
            cursor.execute("SELECT seq FROM seq_1_to_5")
            return repr([*seen, cursor.fetchmany(last)])

    recording = record(tmp_path, lambda: body())
    assert_matches(recording, lambda: body())
    assert findings(recording, lambda: body(3)) == ["recording-incomplete"]


def test_a_bare_query_is_named_and_still_works(connect, witnessed, tmp_path):
    before = witnessed()
    with connect(autocommit=True) as connection:
        recording = record(tmp_path, lambda: connection.query(INSERT % "'a'"))
    assert "Connection.query" in recording.incomplete[0]
    assert witnessed() == before + 1


def test_a_changed_converter_is_refused_where_a_result_has_its_type(driver, connect, tmp_path):
    def using(changes):
        def body():
            conv = import_module(f"{driver.__name__}.converters").conversions | changes
            with closing(connect(conv=conv)) as connection, connection.cursor() as cursor:
                cursor.execute("SELECT 1.5")
                return cursor.fetchall()

        return body

    decimal, year = pymysql.FIELD_TYPE.NEWDECIMAL, pymysql.FIELD_TYPE.YEAR
    recording = record(tmp_path, using({}))
    assert_matches(recording, using({year: str}))
    assert findings(recording, using({decimal: float})) == ["recording-incomplete"]


def test_a_change_of_database_and_the_warnings_replay(connect, tmp_path):
    def body(name="information_schema"):
        with closing(connect()) as connection:
            connection.select_db(name)
            connection.cursor().execute("SELECT 1 / 0")
            return connection.show_warnings()

    recording = record(tmp_path, lambda: body())
    assert assert_matches(recording, lambda: body()).outcome[0][1] == 1365
    assert findings(recording, lambda: body("shop")) == ["answer-missing"]
