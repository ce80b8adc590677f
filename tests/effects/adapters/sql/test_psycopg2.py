"""psycopg2, its extras and its pools, and SQLAlchemy on top, against a real server."""

import io
from contextlib import closing, contextmanager
from decimal import Decimal

import psycopg2
import pytest
from psycopg2 import errors, extensions, extras, pool, sql
from sqlalchemy import create_engine, text

from tests.effects.adapters.contract import AdapterContract
from tests.effects.adapters.sql.databases import DbApiUser, SqlAlchemySuite, TransactionSuite
from tests.effects.adapters.sql.django_site import assert_django_replays
from tests.effects.adapters.sql.test_postgres import INSERT, TYPES, server, url, witnessed  # noqa: F401
from tests.effects.servers import DATABASE_PASSWORD
from tests.effects.support import assert_matches, findings, record, text_on_disk
from tests.support import free_port


@pytest.fixture
def connect(url):  # noqa: F811
    def connect(autocommit=False, **options):
        connection = psycopg2.connect(url, **options)
        connection.autocommit = autocommit
        return connection

    return connect


@pytest.fixture
def warm(connect):
    with closing(connect()) as connection:
        yield connection


@pytest.fixture
def engine(url):  # noqa: F811
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg2:"), pool_pre_ping=True)
    yield engine
    engine.dispose()


class TestPool(AdapterContract):
    @pytest.fixture
    def subject(self, url, witnessed):  # noqa: F811
        connections = pool.ThreadedConnectionPool(1, 2, url)

        @contextmanager
        def borrowed():
            connection = connections.getconn()
            try:
                yield connection
            finally:
                connections.putconn(connection)

        yield DbApiUser(borrowed, witnessed)
        connections.closeall()


class TestTransactions(TransactionSuite):
    mark = "%s"


class TestSqlAlchemy(SqlAlchemySuite):
    def test_results_can_be_streamed(self, engine, tmp_path):
        def body():
            with engine.connect() as connection:
                query = text("SELECT generate_series(1, 5)").execution_options(stream_results=True)
                return list(connection.execute(query).scalars())

        assert assert_matches(record(tmp_path, body), body).outcome == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_every_column_type_comes_back_as_it_was(connect, tmp_path, zone):
    def body():
        with closing(connect(options=f"-c TimeZone={zone}")) as connection, connection.cursor() as cursor:
            extras.register_uuid(conn_or_curs=connection)
            cursor.execute(TYPES + ", '', ARRAY['é'], NULL::json, NULL::date")
            cells = [bytes(cell) if type(cell) is memoryview else repr(cell) for cell in cursor.fetchone()]
            return cells, [tuple(column) for column in cursor.description], connection.server_version

    assert_matches(record(tmp_path, body), body)


@pytest.mark.parametrize("name", [None, "big"])
@pytest.mark.parametrize("factory", [None, extras.DictCursor, extras.RealDictCursor, extras.NamedTupleCursor])
def test_cursor_factories_and_every_way_of_fetching_replay(connect, tmp_path, factory, name):
    def body(suffix):
        with closing(connect(cursor_factory=factory)) as connection, connection:
            cursor = connection.cursor(name and name + suffix, scrollable=name and True)
            cursor.itersize = 2
            cursor.execute("SELECT n, 'w' || n AS word FROM generate_series(1, %s) n", [8])
            seen = [cursor.fetchone(), cursor.fetchmany(2), cursor.rownumber, cursor.fetchall()]
            cursor.scroll(1, "absolute")
            seen += [
                list(cursor),
                cursor.fetchone(),
                cursor.rowcount,
                cursor.statusmessage,
                connection.status,
            ]
            cursor.close()
            return repr(seen), cursor.closed

    assert_matches(record(tmp_path, lambda: body("1")), lambda: body("2"))


def test_a_changed_typecaster_shows_in_the_outcome(warm, tmp_path):
    def price(cast=None):
        cursor = warm.cursor()
        if cast:
            extensions.register_type(
                extensions.new_type((1700,), "PRICE", lambda cell, _: cast(cell)), cursor
            )
        cursor.execute("SELECT 1.10")
        return cursor.fetchone()

    assert findings(record(tmp_path, lambda: price()), lambda: price(float)) == ["outcome"]


@pytest.mark.parametrize(
    ("value", "changed"),
    [
        (extras.Json({"a": "é\\"}), extras.Json({"a": 2})),
        (extras.DateRange("2024-01-01", "2024-02-01"), extras.DateRange("2024-01-01")),
        (["é'\\", None], ["a"]),
        (Decimal("1.10"), Decimal("1.11")),
        (psycopg2.Binary(b"\xff\n"), b""),
        (b"", b"a"),
    ],
)
def test_a_parameter_of_any_type_is_compared_inline_too(connect, tmp_path, value, changed):
    def send(parameter):
        with closing(connect()) as connection, connection.cursor() as cursor:
            cursor.execute(sql.SQL("SELECT %s::text AS {}").format(sql.Identifier("é b")), [parameter])
            sent = cursor.query
            return sent, extras.execute_values(cursor, "VALUES %s", [[parameter]], "(%s::text)", fetch=True)

    recording = record(tmp_path, lambda: send(value))
    assert_matches(recording, lambda: send(value))
    assert findings(recording, lambda: send(changed)) == ["answer-missing"]


def test_an_error_keeps_its_code_its_diagnostics_and_the_state_of_its_transaction(warm, tmp_path):
    def body():
        with pytest.raises(errors.NotNullViolation) as caught:
            warm.cursor().execute(INSERT, [None])
        status, error = warm.get_transaction_status(), caught.value
        warm.rollback()
        return error, error.pgerror, error.pgcode, error.diag.column_name, status

    assert assert_matches(record(tmp_path, body), body).outcome[2:] == ("23502", "body", 3)


def test_a_lost_connection_is_lost_in_the_replay_too(connect, tmp_path):
    def body():
        connection = connect()
        with pytest.raises(psycopg2.OperationalError):
            connection.cursor().callproc("pg_terminate_backend", [extensions.AsIs("pg_backend_pid()")])
        return connection.closed

    assert assert_matches(record(tmp_path, body), body).outcome == 2


def test_a_changed_isolation_level_is_caught(connect, tmp_path):
    def body(level):
        with closing(connect()) as connection:
            connection.set_session(level)
            connection.cursor().execute("SELECT 1")
            connection.reset()

    recording = record(tmp_path, lambda: body("serializable"))
    assert_matches(recording, lambda: body(extensions.ISOLATION_LEVEL_SERIALIZABLE))
    assert findings(recording, lambda: body(None))[0] == "answer-missing"


def test_a_server_that_was_down_and_a_pool_that_was_exhausted_are_so_again(url, tmp_path):  # noqa: F811
    port = free_port()

    def body():
        with pytest.raises(psycopg2.OperationalError) as down:
            psycopg2.connect(host="127.0.0.1", port=port, password=DATABASE_PASSWORD)
        connections = pool.SimpleConnectionPool(0, 1, url)
        with closing(connections.getconn()), pytest.raises(pool.PoolError) as exhausted:
            connections.getconn()
        return down.value, exhausted.value

    assert_matches(record(tmp_path, body), body)
    assert DATABASE_PASSWORD not in text_on_disk(tmp_path)


def test_secret_columns_are_not_kept_and_still_load(warm, tmp_path):
    def body():
        cursor = warm.cursor()
        cursor.execute(
            """SELECT 'plan' || 'ted-1a' AS password, ('plan' || 'ted-2b')::bytea AS api_key,
            jsonb_build_object('v', 'plan' || 'ted-5e') AS credentials"""
        )
        return [type(cell).__name__ for cell in cursor.fetchone()]

    assert_matches(record(tmp_path, body), body)
    assert "planted" not in text_on_disk(tmp_path)


def test_what_a_transaction_forbids_is_caught(connect, tmp_path):
    def body(change=None):
        with closing(connect()) as connection:
            (cursor := connection.cursor("rows")).execute("SELECT 1")
            if change == "mode":
                connection.autocommit = True
            steps = [cursor.fetchall, connection.commit]
            for step in reversed(steps) if change == "order" else steps:
                step()

    recording = record(tmp_path, lambda: body())
    assert "outcome" in findings(recording, lambda: body("mode"))
    assert findings(recording, lambda: body("order")) == ["reordered"]


def test_a_statement_composed_in_another_encoding_replays(connect, tmp_path):
    def body():
        with closing(connect(client_encoding="LATIN1")) as connection:
            return extras.execute_values(
                connection.cursor(), "VALUES %s", ["é"], fetch=True
            ), connection.info.status

    assert assert_matches(record(tmp_path, body), body).outcome == ([("é",)], 0)


class CopyUser(DbApiUser):
    read = None

    def write(self, value):
        with self.connection() as connection, connection, connection.cursor() as cursor:
            cursor.copy_from(io.StringIO(f"{value}\n"), "notes", null="None", columns=["body"])
            return cursor.rowcount

    def write_secret(self, secret):
        return super().write("ada", secret)


class TestCopy(AdapterContract):
    sweeps_only_a_write = True

    @pytest.fixture
    def subject(self, connect, witnessed):  # noqa: F811
        return CopyUser(lambda: closing(connect()), witnessed)


def test_copy_reads_and_writes_the_apps_files_as_far_as_it_did(connect, tmp_path):
    class Broken(io.StringIO):
        def read(self, size):
            return super().read(size) or 1 / 0

    def body(size=8192):
        with closing(connect(autocommit=True)) as connection, connection.cursor() as cursor:
            text, binary, cut, unread = io.StringIO(), io.BytesIO(), io.StringIO(), io.StringIO("a\n")
            cursor.execute("CREATE TEMP TABLE pairs (n int, word text)")
            cursor.copy_expert(sql.SQL("COPY pairs FROM STDIN CSV"), io.BytesIO("1,é\n2,\n".encode()), size)
            cursor.copy_to(text, "pairs", sep=";")
            cursor.copy_expert("COPY pairs TO STDOUT BINARY", file=binary)
            with pytest.raises(errors.DivisionByZero):
                cursor.copy_expert("COPY (SELECT 1 / (2 - n) FROM pairs) TO STDOUT", cut)
            with pytest.raises(errors.UndefinedTable):
                cursor.copy_from(unread, "missing")
            with pytest.raises(errors.QueryCanceled):
                cursor.copy_from(Broken("3\tc\n"), "pairs")
            return text.getvalue(), cut.getvalue(), unread.tell(), binary.getvalue()

    recording = record(tmp_path, lambda: body())
    assert assert_matches(recording, lambda: body(size=3)).outcome[:3] == ("1;é\n2;\\N\n", "1\n", 0)


def test_a_secret_column_in_a_copy_is_named_and_not_kept(warm, tmp_path):
    def body():
        warm.cursor().copy_from(io.StringIO("a\tplanted-2Vb\n"), "notes", columns=["body", "password"])

    assert "secret column" in record(tmp_path, body).incomplete[0]
    assert "planted" not in text_on_disk(tmp_path)


def test_django_replays_on_cold_and_warm_connections(url, tmp_path):  # noqa: F811
    database = {name.upper().removeprefix("DB"): value for name, value in extensions.parse_dsn(url).items()}
    database |= {"ENGINE": "django.db.backends.postgresql", "OPTIONS": {"isolation_level": 3}}
    assert_django_replays(tmp_path, database, "import sys; sys.modules['psycopg'] = None")
