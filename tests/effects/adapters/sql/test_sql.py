"""Reading a statement's text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewound.effects.adapters.sql.text import parse, stub_result
from rewound.effects.codec import Secret


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("INSERT INTO users (name, password) VALUES (?, ?), (?, ?)", [1, 3]),
        (
            'INSERT INTO secrets ("api_key", b) VALUES (crypt(?, ?), ?) ON CONFLICT (b) DO UPDATE SET b = ?',
            [0, 1],
        ),
        ("INSERT INTO users (a, token) SELECT ?, ? FROM t WHERE b = ?", [1]),
        ("UPDATE users SET name = ?, password_hash = lower(?), age = ? WHERE id = ?", [1]),
        ("UPDATE users SET (password, name) = (?, ?)", [0]),
        (
            "SELECT password FROM secrets WHERE secrets.id = ? AND u.token IN (?, ?) AND (a = ?) LIMIT ?",
            [1, 2],
        ),
        ("SELECT 1 WHERE password IS NOT NULL AND ? = name OR ? = users.password", [1]),
        ("SELECT '?', [a?] /* ? */ FROM t WHERE password = ?2 AND name = ?1", [1]),
        ("SELECT ?, ? FROM t WHERE idempotency_key = ? AND max_tokens = ?", []),
    ],
)
def test_the_binds_of_secret_columns_are_found(text, secret):
    for dialect, spelled in (("sqlite", text), ("postgresql", text.replace("?", "%s::text"))):
        if dialect == "sqlite" or "?2" not in text:
            binds = parse(spelled, dialect).binds(range(6), frozenset([int]), str)
            assert [place for place, bind in enumerate(binds) if isinstance(bind, Secret)] == secret


@pytest.mark.parametrize(
    ("text", "reads"),
    [
        ("select count(*) from t where a in (1) and b = 'update';", True),
        ("WITH a AS (SELECT 1) SELECT * FROM a", True),
        ("WITH a AS (DELETE FROM t RETURNING 1) SELECT * FROM a", False),
        ("SELECT * FROM t FOR UPDATE", False),
        ("SELECT nextval('ids')", False),
        ("SELECT 1 INTO t", False),
        ("SELECT 1; DROP TABLE t", False),
    ],
)
def test_only_a_plain_select_reads(text, reads):
    assert parse(text, "postgresql").reads == reads


def test_a_pragma_inspects_only_if_it_sets_nothing():
    asking = ['PRAGMA "main".table_list', "pragma table_xinfo([a b]);", "PRAGMA user_version"]
    setting = ["PRAGMA user_version = 2", "PRAGMA user_version(2)", "PRAGMA table_info(a); DROP TABLE a"]
    assert [text for text in asking + setting if parse(text, "sqlite").inspects] == asking


def test_layout_is_dropped_outside_strings_only():
    text = "SELECT  'a  --b',\n $x$ /* c */ $x$, E'\\'  ' /* d */ -- e"
    assert parse(text, "postgresql").text == "SELECT 'a  --b', $x$ /* c */ $x$, E'\\'  '"


PIECES = [*"(),.=;?'\"$ ", "password", " VALUES ", " select ", "%s", "%(a)s", "--", "/*", " returning "]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["sqlite", "postgresql"]))
def test_any_text_can_be_read(text, dialect):
    assert len(parse(text, dialect).text) <= len(text)
    result = stub_result(text, dialect, "0")
    assert len(result.get("columns", ())) == len(result.get("values", ()))
