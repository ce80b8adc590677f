"""The example shop: recorded against real servers, replayed with all of them stopped."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import psycopg
import pytest
import redis

from examples.shop import rig
from tests.effects.servers import DATABASE_PASSWORD, postgres_server
from tests.effects.support import recordings_in, replay_cli, text_on_disk
from tests.support import redis_server, require

REDIS_PASSWORD = "planted-Sh3n7Kd1"
SOURCE = (rig.HERE / "shop.py").read_text()


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    """500 requests, all at once. Every server has stopped by the time a test gets this."""
    folder = tmp_path_factory.mktemp("shop")
    with (
        postgres_server() as database,
        redis_server(folder, "--requirepass", REDIS_PASSWORD) as redis_port,
        rig.outside_world() as world,
    ):
        settings = world.settings | {
            "DATABASE_URL": database.replace("postgresql:", "postgresql+psycopg:"),
            "REDIS_URL": f"redis://:{REDIS_PASSWORD}@127.0.0.1:{redis_port}",
        }
        with rig.running_shop(folder, settings) as port:
            statuses = Counter(rig.send(port, rig.traffic(500), at_once=500))
        with psycopg.connect(database) as witness, redis.Redis.from_url(settings["REDIS_URL"]) as sales:
            orders = witness.execute("SELECT reference::text, cents FROM orders").fetchall()
            hashes = [text for (text,) in witness.execute("SELECT password_hash FROM customers")]
            (connections,) = witness.execute("SELECT sum(sessions) FROM pg_stat_database").fetchone()
            revenue = int(sales.get("revenue"))
    return SimpleNamespace(
        recordings=folder / "recordings",
        settings=settings,
        statuses=statuses,
        world=world,
        orders=orders,
        hashes=hashes,
        connections=connections,
        revenue=revenue,
    )


@pytest.fixture(scope="module")
def one_order(day):
    return next(
        each for each in recordings_in(day.recordings) if each.calls and each.calls[-1].port == "smtp"
    )


def test_recording_changes_nothing(day):
    assert day.statuses.keys() == {201, 402, 404, 409}
    assert len(day.orders) == len(day.world.mails) == day.statuses[201] - len(day.hashes)
    assert sorted(cents for _, cents in day.orders) == sorted(day.world.charges)
    assert day.revenue == sum(day.world.charges)


def test_all_replay_as_matched_whether_they_met_a_cold_pool_or_a_warm_one(day):
    assert 10 < day.connections < 450  # Some requests opened a connection, and the others had one pinged.
    status, report = replay_cli(rig.HERE, day.recordings, "--app", "shop:app", env=day.settings)
    assert (status, report["guard"], report["summary"]["matched"]) == (0, "kernel", 500)
    assert all(each["suppression_claim"] for each in report["recordings"])


def test_create_all_is_in_the_start_up_recording(day):
    assert "CREATE TABLE orders" in text_on_disk(day.recordings / "startup")


def test_generated_ids_and_times_are_compared(day, one_order):
    (insert,) = (call.request for call in one_order.calls if "INSERT" in call.request.get("sql", ""))
    assert insert["params"]["reference"]["$uuid"] in dict(day.orders)
    assert "$datetime" in insert["params"]["created_at"]


def test_no_password_is_on_disk(day):
    text = text_on_disk(day.recordings)
    pieces = [piece for stored in day.hashes for piece in stored.split(":")]
    assert pieces
    for secret in (DATABASE_PASSWORD, REDIS_PASSWORD, "correct-horse", rig.GOOD_CARD, *pieces):
        assert secret not in text


ADD, COMMIT = "        session.add(order)\n", "        session.commit()\n"
FLUSH = "        session.flush()\n"
CHARGE, MAIL = "        charge_id = charge(", "    send_receipt(cart.customer, cents)\n"
CHANGES = {
    "parameter": ([("quantity=cart.quantity,", "quantity=cart.quantity + 1,")], "params.quantity"),
    "added query": ([(ADD, ADD + "        session.get(Customer, cart.customer)\n")], "FROM customers"),
    "dropped commit": ([(COMMIT, FLUSH)], "postgresql.rollback"),
    "commit before its insert": ([(ADD + COMMIT, COMMIT + ADD + FLUSH)], "postgresql.rollback"),
    "mail before the charge": ([(MAIL, ""), (CHARGE, "    " + MAIL + CHARGE)], "smtp.send now comes before"),
    "recipient": ([("send_receipt(cart.customer,", "send_receipt('audit@shop.test',")], "audit@shop.test"),
}


@pytest.mark.parametrize(("edits", "shown"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_caught(day, one_order, tmp_path, edits, shown):
    source = SOURCE
    for old, new in edits:
        assert source.count(old) == 1
        source = source.replace(old, new)
    (tmp_path / "shop.py").write_text(source)
    status, report = replay_cli(tmp_path, one_order.path, "--app", "shop:app", env=day.settings)
    (verdict,) = report["recordings"]
    assert (status, verdict["verdict"], verdict["suppression_claim"]) == (1, "diverged", True)
    assert shown in json.dumps(verdict)


def test_a_customer_over_the_limit_gets_429_and_it_replays(tmp_path):
    with rig.outside_world() as world:
        settings = world.settings | {"SHOP_LIMIT": "gcra 1/1h burst=2", "DATABASE_URL": "sqlite:///shop.db"}
        with rig.running_shop(tmp_path, settings) as port:
            assert rig.send(port, rig.traffic(3, customers=1), at_once=1) == [201, 201, 429]
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        assert database.execute("SELECT count(*) FROM orders").fetchone() == (2,)
    status, report = replay_cli(rig.HERE, tmp_path / "recordings", "--app", "shop:app", env=settings)
    assert (status, report["summary"]["matched"]) == (0, 3)


def test_the_tutorial_shows_each_bug_and_charges_nobody(tmp_path, monkeypatch):
    require("patch")
    for name in ("DATABASE_URL", "REDIS_URL"):
        monkeypatch.delenv(name, raising=False)
    shop = shutil.copytree(rig.HERE, tmp_path / "shop", ignore=shutil.ignore_patterns(".*"))
    installed = [f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.shop"]
    done = subprocess.run([require("make"), *installed, "tutorial", "replay"], cwd=shop, capture_output=True)
    printed = done.stdout.decode()
    assert done.returncode == 0, printed + done.stderr.decode()
    assert printed.count("Replay: 12 matched") == 2
    assert "answers-exhausted" in printed
    for block in re.findall(r"```text\n(.*?)```", (shop / "README.md").read_text(), re.DOTALL):
        assert set(block.splitlines()) <= set(printed.splitlines())
