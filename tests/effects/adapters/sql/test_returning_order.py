"""SQLAlchemy takes the columns that a DELETE returns from a set. They have one order in every process."""

import pytest
import sqlalchemy
from sqlalchemy.dialects import postgresql

from tests.effects.support import assert_matches, findings, record


def deleting(names):
    def body():
        columns = [sqlalchemy.Column(name, sqlalchemy.Integer, primary_key=True) for name in names]
        table = sqlalchemy.Table("t", sqlalchemy.MetaData(), *columns)
        statement = table.delete().return_defaults(*table.primary_key)
        return str(statement.compile(dialect=postgresql.dialect())).partition("RETURNING ")[2]

    return body


@pytest.mark.skipif(sqlalchemy.__version__.startswith("1."), reason="a DELETE returns no defaults before 2.0")
def test_a_delete_returns_its_columns_in_the_order_that_was_asked_for(tmp_path):
    recording = record(tmp_path, deleting("hgfabcde"))
    assert assert_matches(recording, deleting("hgfabcde")).outcome == ", ".join(
        f"t.{name}" for name in "hgfabcde"
    )
    assert findings(recording, deleting("abcdefgh")) == ["outcome"]
