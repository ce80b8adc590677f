"""A report names the real cause of a difference."""

import subprocess
import sys

import pytest

from tests.effects.support import recordings_in, replay_cli, write_app
from tests.support import run_cli

APP = """
from rewound.effects.wsgi import RecordMiddleware
import functools, sqlite3
from flask import Flask
from rewound.effects import port

site, db = Flask(__name__), sqlite3.connect(":memory:")
db.executescript("CREATE TABLE users (name); CREATE TABLE orders (total); CREATE TABLE rates (rate)")
mail = port("mail", shadow="stub", operation="send")(lambda text: None)
rates = functools.cache(lambda: db.execute("SELECT rate FROM rates").fetchall())

@site.get("/")
def page():
    # first
    users = db.execute("SELECT name FROM users WHERE name = ?", ["a"]).fetchall()
    return {"users": users, "rates": rates(), "tags": " ".join(["new", "red", "big"])}

app = RecordMiddleware(site, "recordings")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("causes")
    write_app(folder, APP)
    script = "import app, werkzeug.test as t; [t.Client(app.app).get('/', buffered=True) for _ in 'ab']"
    subprocess.run([sys.executable, "-Bc", script], cwd=folder, check=True)
    return folder


def first(folder, old, new):
    write_app(folder, APP.replace(old, new))
    return replay_cli(folder, "recordings", "--app", "app:app")[1]["recordings"][0]


def test_an_exception_that_the_framework_turns_into_a_500_is_shown_with_its_line(folder):
    crash = "raise ValueError('no postgresql://app:Zq7w-local@db/shop')"
    assert first(folder, "# first", crash)["exception"].startswith(
        "ValueError at app.py:14: no postgresql://app:"
    )
    text = run_cli("replay", "recordings", "--app", "app:app", cwd=folder).stdout
    assert "the app raised ValueError at app.py:14" in text and "Zq7w" not in text


def test_a_call_that_only_reports_an_error_leads_to_that_error(folder):
    found = first(folder, "# first", "try: {}['user']\n    except KeyError: mail('it failed')")
    assert found["exception"] == "KeyError at app.py:14: 'user'"
    assert "Production's next call was sqlite.execute, at app.py:15" in found["causes"][0]


def test_an_unrelated_query_is_not_offered_as_the_nearest(folder):
    assert "is a new call" in first(folder, "# first", "db.execute('SELECT total FROM orders')")["message"]
    assert "nearest differs at request.sql" in first(folder, "name = ?", "name <> ?")["message"]


def test_another_order_of_the_same_values_is_named(folder):
    assert "order" in first(folder, '["new", "red", "big"]', '["red", "big", "new"]')["causes"][0]
    assert first(folder, '"red"', '"blue"')["causes"] == []


def test_a_cache_that_no_recording_fills_is_named(folder, tmp_path):
    write_app(folder, APP)
    (tmp_path / "startup").symlink_to(folder / "recordings" / "startup")
    recordings_in(folder / "recordings")[1].save(tmp_path / "second.json")
    (found,) = replay_cli(folder, tmp_path / "second.json", "--app", "app:app")[1]["recordings"]
    assert found["verdict"] == "diverged" and "in a cache" in found["causes"][-1]


def test_like_differences_of_two_entry_points_are_shown_apart(tmp_path):
    app = """
    from rewound.effects import recorded
    @recorded
    def quote(): return {"total": 1250}
    @recorded
    def refund(): return {"total": 125}
    """
    write_app(tmp_path, app)
    script = "import app, rewound.effects as e\nwith e.Recorder('recordings'): app.quote(), app.quote(), app.refund()"
    subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, check=True)
    write_app(tmp_path, app.replace("125", "12500"))
    text = run_cli("replay", "recordings", "--app", "app", cwd=tmp_path).stdout
    assert "~ 2 recordings" in text and "(app:refund)" in text


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return f'{token} {crc32(token.encode())}'", "is a stand-in for a secret"),
        ("return ' ' * 500 + f'{token} {crc32(token.encode())}'", "a replay has its stand-in"),
    ],
)
def test_a_value_that_is_worked_out_from_a_stand_in_is_named(tmp_path, body, cause):
    write_app(
        tmp_path,
        f"from zlib import crc32\nfrom rewound.effects import recorded\n@recorded\ndef f(token): {body}",
    )
    script = (
        "import app, rewound.effects as e\nwith e.Recorder('recordings'): app.f('Zq81mNb72KdPw03LxYt54RsA')"
    )
    subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, check=True)
    (found,) = replay_cli(tmp_path, "recordings", "--app", "app")[1]["recordings"]
    assert cause in found["causes"][0]


def test_a_client_without_an_adapter_is_named(tmp_path):
    (library := tmp_path / "site-packages").mkdir()
    (library / "pigeon.py").write_text("def send(sock, address): sock.connect(address)")
    write_app(
        tmp_path,
        """
        import socket, sys
        from rewound.effects import Recorder, recorded
        sys.path.append("site-packages")
        import pigeon

        @recorded
        def notify(port):
            with socket.socket() as sock:
                pigeon.send(sock, ("127.0.0.1", port))

        if __name__ == "__main__":
            with socket.create_server(("127.0.0.1", 0)) as server, Recorder("recordings"):
                notify(server.getsockname()[1])
        """,
    )
    subprocess.run([sys.executable, "-B", "app.py"], cwd=tmp_path, check=True)
    (found,) = replay_cli(tmp_path, "recordings", "--app", "app")[1]["recordings"]
    assert found["verdict"] == "refused" and "used pigeon here, which has no adapter" in found["causes"][0]
