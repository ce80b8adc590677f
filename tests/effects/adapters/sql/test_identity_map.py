"""A session forgets an object in a reference cycle when the garbage collector runs, and then queries for it again."""

import gc

import pytest
from sqlalchemy import Column, Integer, create_engine
from sqlalchemy.orm import Session, declarative_base

from tests.effects.support import assert_matches, findings, record

Base = declarative_base()


class Row(Base):
    __tablename__ = "rows"
    id = Column(Integer, primary_key=True)


@pytest.fixture
def reading(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/rows.db")
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add_all([Row(id=1), Row(id=2)])

    def make(between, keeps=False):
        def body():
            with Session(engine) as session:

                def load(number):
                    row = session.get(Row, number)
                    row.itself = row
                    return row

                kept = [load(1)] * keeps
                between()
                load(2)
                return load(1).id, len(kept) >= 0

        return body

    gc.disable()
    yield make
    gc.enable()
    engine.dispose()


def queries(recording):
    return sum(call.operation == "execute" for call in recording.calls)


def test_a_replay_forgets_what_production_did_and_nothing_that_is_still_used(tmp_path, reading):
    recording = record(tmp_path, reading(gc.collect))
    assert queries(recording) == 3
    assert_matches(recording, reading(list))
    assert findings(recording, reading(list, keeps=True)) == ["unserved"]


def test_a_replay_keeps_what_production_did(tmp_path, reading):
    recording = record(tmp_path, reading(list))
    assert queries(recording) == 2
    assert_matches(recording, reading(lambda: (gc.enable(), [[] for _ in range(200_000)])))
