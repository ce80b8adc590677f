"""What holds for every SQL database. Each driver's tests inherit these suites and supply the fixtures."""

import uuid
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from sqlalchemy import (
    JSON,
    Column,
    DateTime,
    ForeignKey,
    Integer,
    Numeric,
    String,
    create_engine,
    event,
    func,
    select,
    text,
    update,
)
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, declarative_base, relationship

from rewound.effects import ShadowHarness
from rewound.effects.gateway import current
from tests.effects.faults import survive_every_fault
from tests.effects.support import assert_matches, findings, record, text_on_disk


class TransactionSuite:
    """Needs `connect(autocommit=False)`, `witnessed()`, the placeholder `mark`, and a table `notes`."""

    shows_transactions = True  # Otherwise every commit and rollback is a call.
    unsendable = object()

    def script(self, connect, *steps, **options):
        def body():
            connection = connect(**options)
            for step in steps:
                if step in ("commit", "rollback"):
                    getattr(connection, step)()
                else:
                    query, *params = [step] if isinstance(step, str) else step
                    connection.cursor().execute(query.replace("?", self.mark), params)
            connection.close()

        return body

    READ, WRITE = "SELECT count(*) FROM notes", ("INSERT INTO notes (body) VALUES (?)", "a")

    @pytest.mark.parametrize(
        ("changed", "found"),
        [
            ([(WRITE[0], "b"), "commit"], "answer-missing"),
            ([WRITE, READ, "commit"], "answer-missing"),
            ([WRITE], "unserved"),
            (["commit", WRITE], "unserved"),
            ([WRITE, "rollback"], "answer-missing"),
        ],
        ids=["parameter", "added query", "dropped commit", "early commit", "rollback"],
    )
    def test_a_change_is_caught(self, connect, witnessed, tmp_path, changed, found):
        recording = record(tmp_path, self.script(connect, self.WRITE, "commit"))
        before = witnessed()
        if changed[0] == "commit" and not self.shows_transactions:
            found = "reordered"
        assert findings(recording, self.script(connect, *changed))[0] == found
        assert witnessed() == before

    def test_a_commit_moved_before_an_insert_of_its_transaction_is_reordered(self, connect, tmp_path):
        second = (self.WRITE[0], "b")
        recording = record(tmp_path, self.script(connect, self.WRITE, second, "commit"))
        assert findings(recording, self.script(connect, self.WRITE, "commit", second)) == ["reordered"]

    def test_a_write_moved_to_a_connection_that_never_commits_is_caught(self, connect, tmp_path):
        def body(moved=False):
            first, second = connect(), connect()
            first.cursor().execute("BEGIN" if self.mark == "?" else self.READ)
            (second if moved else first).cursor().execute(self.WRITE[0].replace("?", self.mark), ["a"])
            second.close()
            first.commit()
            first.close()

        recording = record(tmp_path, lambda: body())
        assert_matches(recording, lambda: body())
        assert findings(recording, lambda: body(moved=True)) == ["answer-missing"]

    def test_a_read_moved_to_a_connection_that_cannot_see_the_write_is_caught(self, connect, tmp_path):
        def body(moved=False):
            with closing(connect()) as first, closing(connect()) as second:
                first.cursor().execute(self.WRITE[0].replace("?", self.mark), ["a"])
                (second if moved else first).cursor().execute(self.READ)

        assert findings(record(tmp_path, lambda: body()), lambda: body(moved=True)) == ["answer-missing"]

    @pytest.mark.parametrize("closed", ["cursor", "connection"])
    def test_a_statement_moved_behind_a_close_is_caught(self, connect, tmp_path, closed):
        def body(early=False):
            opened = {"connection": (connection := connect()), "cursor": connection.cursor()}
            if early:
                opened[closed].close()
            opened["cursor"].execute(self.READ)
            connection.close()

        assert findings(record(tmp_path, lambda: body()), lambda: body(early=True))

    def test_ending_no_transaction_and_reformatting_are_no_difference(self, connect, tmp_path):
        recording = record(tmp_path, self.script(connect, self.WRITE, "commit"))
        tidy = ("INSERT INTO notes (body)\n    VALUES (?) -- one row", "a")
        idle = self.shows_transactions
        assert_matches(recording, self.script(connect, *["rollback"] * idle, tidy, *["commit"] * (1 + idle)))

    def test_leaving_autocommit_loses_the_row_and_is_caught(self, connect, tmp_path):
        recording = record(tmp_path, self.script(connect, self.WRITE, autocommit=True))
        assert_matches(
            recording,
            self.script(connect, self.WRITE, *["commit"] * self.shows_transactions, autocommit=True),
        )
        assert findings(recording, self.script(connect, self.WRITE)) == ["answer-missing"]

    def test_executemany_takes_a_generator_and_keeps_its_secrets(self, connect, witnessed, tmp_path):
        def body(names):
            def rows():
                row = [None, "planted-8Kd3mZ"]
                for row[0] in names:
                    yield row

            with closing(connect()) as connection:
                cursor = connection.cursor()
                cursor.executemany(
                    f"INSERT INTO notes (body, password) VALUES ({self.mark}, {self.mark})", rows()
                )
                connection.commit()
                return cursor.rowcount

        before = witnessed()
        recording = record(tmp_path, lambda: body("abc"))
        assert assert_matches(recording, lambda: body("abc")).outcome == 3
        assert findings(recording, lambda: body("xbc"))[0] == "answer-missing"
        assert witnessed() == before + 3
        assert "planted" not in text_on_disk(tmp_path)

    def batch(self, connect, rows):
        def body():
            with closing(connect()) as connection:
                connection.cursor().executemany(f"INSERT INTO notes (body) VALUES ({self.mark})", rows())
                connection.commit()

        return body

    def test_a_fault_while_recording_an_iterator_loses_no_row(self, connect, witnessed, tmp_path):
        counts = [witnessed()]
        body = self.batch(connect, lambda: iter([["a"], ["b"]]))
        survive_every_fault(tmp_path, body, after_each=lambda: counts.append(witnessed()))
        assert counts == list(range(counts[0], counts[0] + 2 * len(counts), 2))

    @pytest.mark.parametrize(
        "rows", [lambda: iter([["a"], [None], ["c"]]), lambda: ([str(1 / n)] for n in (1, 0))]
    )
    def test_an_executemany_that_fails_half_way_fails_alike(self, connect, tmp_path, rows):
        body = self.batch(connect, rows)
        assert_matches(record(tmp_path, body, raises=Exception), body)

    def test_an_iterator_that_now_raises_after_its_last_row_is_caught(self, connect, tmp_path):
        recording = record(tmp_path, self.batch(connect, lambda: iter([["1.0"]])))
        assert "outcome" in findings(recording, self.batch(connect, lambda: ([str(1 / n)] for n in (1, 0))))

    def test_rows_count_towards_max_bytes_while_the_app_runs(self, connect, tmp_path):
        def body():
            with closing(connect()) as connection:
                cursor = connection.cursor()
                cursor.execute(f"SELECT '{'x' * 10_000}' FROM (VALUES (1){', (1)' * 199}) t")
                rows = cursor.fetchall()
            seen.extend([len(rows), current()])

        seen = []
        assert record(tmp_path, body, max_bytes=1_000_000).incomplete == ["it outgrew max_bytes=1,000,000"]
        assert seen == [200, None]

    def test_a_password_written_into_the_statement_is_not_kept(self, connect, tmp_path):
        body = self.script(connect, "INSERT INTO notes (password, body) VALUES ('hunter2', 'a')", "commit")
        assert_matches(record(tmp_path, body), body)
        assert "hunter2" not in text_on_disk(tmp_path)

    def test_a_statement_that_the_driver_rejects_fails_alike(self, connect, tmp_path):
        body = self.script(connect, (self.WRITE[0], self.unsendable))
        assert_matches(record(tmp_path, body, raises=Exception), body)


class DbApiUser:
    """A subject for the adapter contract. `connection()` is a context manager."""

    def __init__(self, connection, witnessed):
        self.connection, self.witnessed = connection, witnessed

    def run(self, query, *params):
        with self.connection() as connection, connection.cursor() as cursor:
            cursor.execute(query, params)
            result = list(cursor.fetchall()) if cursor.description else cursor.rowcount
            connection.commit()
            return result

    def write(self, value, secret=None):
        return self.run("INSERT INTO notes (body, password) VALUES (%s, %s)", value, secret)

    def read(self):
        return self.run("SELECT count(*) FROM notes")

    def fail(self):
        return self.write(None)

    def write_secret(self, secret):
        return self.write("ada", secret)


class SqlAlchemyUser:
    """A subject for the adapter contract."""

    def __init__(self, engine, witnessed):
        self.engine, self.witnessed = engine, witnessed

    def write(self, value, secret=None):
        with self.engine.begin() as connection:
            insert = text("INSERT INTO notes (body, password) VALUES (:value, :word) RETURNING id")
            return connection.scalar(insert, {"value": value, "word": secret})

    def read(self):
        with self.engine.connect() as connection:
            return connection.scalar(text("SELECT count(*) FROM notes"))

    def fail(self):
        self.write(None)

    def write_secret(self, secret):
        return self.write("ada", secret)


Base = declarative_base()


class Account(Base):
    __tablename__ = "accounts"
    id = Column(Integer, primary_key=True)
    reference = Column(String(40), default=lambda: str(uuid.uuid4()), unique=True)
    password = Column(String(40))
    settings = Column(JSON, default={"theme": "dark"})
    created_at = Column(DateTime, default=lambda: datetime.now(UTC).replace(tzinfo=None))
    seen_at = Column(DateTime, server_default=func.now())
    entries = relationship("Entry")


class Entry(Base):
    __tablename__ = "entries"
    id = Column(Integer, primary_key=True)
    account_id = Column(ForeignKey("accounts.id"))
    amount = Column(Numeric(10, 2))


def open_account(engine):
    with Session(engine) as session:
        account = Account(password="planted-4Tn7vB", entries=[Entry(amount=Decimal(n)) for n in "123"])
        session.add(account)
        session.commit()
        with pytest.raises(IntegrityError), session.begin_nested():
            session.add(Account(password="planted-9Ws1cX", reference=account.reference))
        raised = update(Entry).where(Entry.account_id == account.id).values(amount=Entry.amount + 1)
        touched = session.execute(raised).rowcount
        session.commit()
        found = session.execute(select(Account).where(Account.id == account.id)).scalar_one()
        amounts = [entry.amount for entry in found.entries]
        return touched, found.reference, found.created_at, found.seen_at, found.settings, amounts


class SqlAlchemySuite:
    """Needs `engine`."""

    @pytest.fixture
    def cold(self, engine):
        """An engine that has never connected, and that asks each new connection a question of its own."""
        Base.metadata.create_all(engine)
        engines = []

        def make(**options):
            engines.append(create_engine(engine.url, pool_pre_ping=True, **options))

            @event.listens_for(engines[-1], "connect")
            def check(connection, record):
                cursor = connection.cursor()
                cursor.execute("SELECT 6 * 7")
                assert cursor.fetchone()[0] == 42
                connection.rollback()

            return engines[-1]

        yield make
        for made in engines:
            made.dispose()

    def test_cold_and_warm_recordings_replay_on_cold_and_warm_pools(self, cold, tmp_path):
        used = cold()
        recordings = [record(tmp_path, lambda: open_account(used)) for _ in ("cold", "warm")]
        assert [call.name for call in recordings[0].calls] == [call.name for call in recordings[1].calls]
        for recording in recordings:
            assert assert_matches(recording, lambda: open_account(used)).outcome[0] == 3
            assert_matches(recording, lambda: open_account(cold()))
        assert "planted" not in text_on_disk(tmp_path)

    def test_a_commit_on_return_to_the_pool_is_an_effect(self, cold, tmp_path):
        def body(engine):
            connection = engine.raw_connection()
            connection.cursor().execute("INSERT INTO notes (body) VALUES ('a')")
            connection.close()

        recording = record(tmp_path, lambda: body(cold(pool_reset_on_return="commit")))
        assert findings(recording, lambda: body(cold())) == ["unserved"]

    def test_a_shadow_run_needs_no_server(self, engine):
        def body():
            with Session(create_engine(engine.url)) as session:
                entry = Entry(account_id=1, amount=1)
                session.add(entry)
                session.flush()
                return entry.id > 0, session.execute(select(Account)).all()

        result = ShadowHarness().run(body)
        assert (result.outcome, result.suppression_claim) == ((True, []), True)
