"""Calling the wrong object or file is a difference, and another machine's settings are none."""

import os
import sqlite3
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from rewound.effects import compare, port
from tests.effects.support import assert_matches, findings, record, text_on_disk

LIVE_KEY, TEST_KEY = "Zq81mNb72KdPw03LxYt54RsA", "Hb9MfZ4sJg7EuAYc6nR3wKp8"


@dataclass
class Region:
    code: str


class Account:
    def __init__(self, url, key=None, test_mode=False, region="eu"):
        self.address, self._key = url.rstrip("/"), key
        self.mode = "test" if test_mode else "live"
        self.region = Region(region)
        self.calls, self.last = 0, url
        self.identity = id(self)

    @port("pay", shadow="stub")
    def charge(self, cents):
        self.calls, self.last = self.calls + 1, str(cents)
        return "ok"


def charging(*args, **options):
    account = Account(*args, **options)
    return lambda: [account.charge(5), account.charge(6)]


@pytest.mark.parametrize(
    "other", [{"url": "https://sandbox.test"}, {"test_mode": True}, {"region": "us"}], ids=str
)
def test_another_object_of_a_port_s_class_is_a_difference(other, tmp_path):
    recording = record(tmp_path, charging("https://pay.test"))
    assert not compare(recording, assert_matches(recording, charging("https://pay.test/"))).unseen
    assert findings(recording, charging(**{"url": "https://pay.test"} | other)) == ["answer-missing"]


def test_an_object_s_address_may_be_mapped_or_come_from_the_environment(tmp_path, monkeypatch):
    recording = record(tmp_path, charging("https://pay.test/v1"))
    assert_matches(recording, charging("http://localhost:1/v1"), map_hosts={"pay.test": "localhost:1"})
    monkeypatch.setenv("PAY_URL", "https://pay.test")
    recording = record(tmp_path, charging("https://pay.test/v1"))
    monkeypatch.setenv("PAY_URL", "http://localhost:1")
    result = assert_matches(recording, charging("http://localhost:1/v1"))
    assert compare(recording, result).unseen == {"pay self.address": 2}
    assert findings(recording, charging("http://localhost:1/v2")) == ["answer-missing"]
    assert findings(recording, charging("https://sandbox.test/v1")) == ["answer-missing"]
    monkeypatch.delenv("PAY_URL")
    assert_matches(recording, charging("http://localhost:2"))


def test_an_object_s_key_is_known_by_its_variable_and_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setenv("LIVE", LIVE_KEY)
    recording = record(tmp_path, charging("https://ann:hunter2hunter2@pay.test", LIVE_KEY))
    assert LIVE_KEY not in text_on_disk(tmp_path) and "hunter2" not in text_on_disk(tmp_path)
    monkeypatch.setenv("LIVE", "dummy")
    assert_matches(recording, charging("https://ann:other@pay.test", "dummy"))
    assert findings(recording, charging("https://ann:other@pay.test", TEST_KEY)) == ["answer-missing"]
    monkeypatch.delenv("LIVE")
    assert_matches(recording, charging("https://ann:other@pay.test", None))


def reading(*paths):
    return lambda: [sqlite3.connect(path).execute("select 1").fetchall() for path in paths]


@pytest.mark.parametrize("spell", [str, lambda path: Path(path).resolve(), "file:{}?mode=rwc".format])
def test_another_tenant_s_file_is_a_difference_wherever_the_checkout_is(spell, tmp_path, monkeypatch):
    for folder in ("production/a", "production/b", "elsewhere/checkout"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "production")
    recording = record(tmp_path, reading(spell("a/data.db"), spell("b/data.db")))
    monkeypatch.chdir(tmp_path / "elsewhere/checkout")
    result = assert_matches(recording, reading(spell("a/data.db"), spell("b/data.db")))
    assert not compare(recording, result).unseen
    for tenants in ("aa", "bb", "ba"):
        assert findings(recording, reading(*(spell(f"{t}/data.db") for t in tenants))) == ["answer-missing"]


def test_a_database_s_folder_may_come_from_the_environment(tmp_path, monkeypatch):
    (tmp_path / "live/a").mkdir(parents=True)
    monkeypatch.setenv("DATA", str(tmp_path / "live"))
    recording = record(tmp_path, reading(tmp_path / "live/a/data.db"))
    monkeypatch.setenv("DATA", "/var/local")
    assert_matches(recording, reading("/var/local/a/data.db"))
    assert findings(recording, reading("/var/local/b/data.db")) == ["answer-missing"]
    monkeypatch.delenv("DATA")
    assert compare(recording, assert_matches(recording, reading("data.db"))).unseen == {"sqlite folder": 1}


class Gateway:
    def __init__(self, **options):
        address = options.get("url", "https://pay.test")
        self.http, self.options = httpx.Client(base_url=address, verify=False), options
        self.seen = {}

    @port("pay", shadow="stub")
    def ping(self):
        self.seen["url"] = "only in production"


def test_an_object_s_client_and_options_tell_it_apart_and_its_cache_does_not(tmp_path):
    def pinging(**options):
        gateway = Gateway(**options)
        return lambda: [gateway.ping(), gateway.ping()]

    recording = record(tmp_path, pinging(env="live"))
    assert_matches(recording, pinging(env="live"))
    assert findings(recording, pinging(env="test")) == ["answer-missing"]
    assert findings(recording, pinging(env="live", url="https://sandbox.test")) == ["answer-missing"]


def test_a_changed_timeout_of_a_subprocess_or_mode_of_a_descriptor_is_a_difference(tmp_path):
    def working(seconds, mode):
        def body():
            subprocess.run(["true"], timeout=seconds)
            with tempfile.TemporaryFile() as file:
                os.fchmod(file.fileno(), mode)

        return body

    recording = record(tmp_path, working(20, 0o600))
    assert_matches(recording, working(20, 0o600))
    assert (
        findings(recording, working(None, 0o600))
        == findings(recording, working(20, 0o666))
        == ["answer-missing"]
    )


def test_the_apps_own_sql_functions_are_counted_as_not_compared(tmp_path):
    def body():
        db = sqlite3.connect(":memory:")
        db.create_function("fee", 1, lambda cents: cents // 10)
        return db.execute("select fee(50)").fetchall()

    recording = record(tmp_path, body)
    assert compare(recording, assert_matches(recording, body)).unseen == {"sqlite functions": 1}
