"""Code as people write it replays without a false alarm, and a change in it is not taken for a match."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

import msgspec
import pydantic
import pytest
from sqlalchemy import orm

from rewound.effects import Recorder, ShadowHarness, compare, port, recorded
from tests.effects.support import (
    assert_matches,
    findings,
    record,
    recordings_in,
    replay,
    replay_cli,
    write_app,
)


@port("api", shadow="stub")
def send(what):
    return "ok"


class Tags(pydantic.RootModel[list[str]]):
    def __iter__(self):
        return iter(self.root)


class Hook(pydantic.BaseModel, extra="allow"):
    url: pydantic.HttpUrl
    address: pydantic.IPvAnyAddress
    tries: int = pydantic.Field(1, alias="Tries")
    _seen: int = 0

    def model_post_init(self, context):
        self.tries += 1
        self._seen = 5


@dataclass
class Order:
    count: int

    def __post_init__(self):
        self.total = self.count * 2


class Doubled(msgspec.Struct):
    count: int

    def __post_init__(self):
        self.count *= 2


@pytest.mark.parametrize(
    ("value", "read"),
    [
        (Tags(["a"]), list),
        (
            Hook(url="https://a.test/x", address="127.0.0.1", z=1),
            lambda h: [h.url.host, h.tries, h._seen, h.z],
        ),
        (Order(2), lambda order: order.total),
        (Doubled(2), lambda doubled: doubled.count),
    ],
)
def test_an_object_comes_back_as_its_hooks_left_it(tmp_path, value, read):
    def body(given):
        return send(read(given)), given

    assert_matches(record(tmp_path, body, value), body)


def test_a_validation_error_is_raised_again_by_a_port(tmp_path):
    fetch = port("api", shadow="stub")(lambda: Hook(url="nowhere", address="?"))

    def body():
        try:
            return fetch()
        except pydantic.ValidationError as error:
            return error.errors(include_url=False)

    assert_matches(record(tmp_path, body), body)


class DeclinedError(Exception):
    __slots__ = ("code",)


def test_an_exceptions_slots_are_compared(tmp_path):
    def declining(code):
        def body():
            error = DeclinedError()
            error.code = code
            raise error

        return body

    assert findings(record(tmp_path, declining(1), raises=DeclinedError), declining(2)) == ["outcome"]


@pytest.mark.timeout(20)
def test_values_that_lead_back_to_their_owner_do_not_hang_the_live_call(tmp_path):
    def body():
        orders = [Order(count) for count in range(30)]
        for order in orders:
            order.siblings = orders
        context = {"orders": orders}
        context["error"] = error = ValueError(context)
        error.context = context
        raise error

    assert_matches(record(tmp_path, body, raises=ValueError), body)


def test_the_order_of_keys_counts_only_in_an_ordered_dict(tmp_path):
    recording = record(tmp_path, lambda: send({1: 2, "$a": 4}) and {1: 2, 3: 4})
    assert findings(recording, lambda: send({"$a": 4, 1: 2}) and {3: 4, 1: 2}) == []
    result = replay(recording, lambda: send({1: 2, "$a": 4}) and {3: 5, 1: 2})
    assert [difference.path for difference in compare(recording, result).differences] == ["outcome[3]"]
    assert "outcome" in findings(
        record(tmp_path, lambda: OrderedDict(a=1, b=2)), lambda: OrderedDict(b=2, a=1)
    )


def test_subclasses_that_share_a_port_are_told_apart(tmp_path):
    class Table:
        @classmethod
        @port("db", shadow="stub")
        def drop(cls): ...

    class Users(Table): ...

    class Orders(Table): ...

    recording = record(tmp_path, lambda: Users.drop())
    assert (findings(recording, Users.drop), findings(recording, Orders.drop)) == ([], ["answer-missing"])


def test_objects_that_share_a_port_are_told_apart_by_their_target_and_not_their_counters(tmp_path):
    class Queue:
        def __init__(self, name):
            self._queue_name, self.sent = name, 0

        @port("queue", shadow="stub")
        def push(self):
            self.sent += 1

    sms, mail = Queue("sms"), Queue("mail")
    recording = record(tmp_path, lambda: sms.push())
    assert (findings(recording, sms.push), findings(recording, mail.push)) == ([], ["answer-missing"])


@port("api", shadow="stub")
def pages(count) -> Iterator[int]:
    for page in range(count):
        send(page)
        yield page


@port("api", shadow="stub")
async def events():
    yield "first"
    raise TimeoutError


@contextmanager
@port("db", shadow="stub")
def transaction():
    try:
        yield "t1"
    except KeyError:
        send("rollback")


def test_a_port_may_be_a_generator(tmp_path):
    async def body():
        with transaction() as name:
            raise KeyError
        seen = [name, list(pages(2)), next(pages(5))]
        try:
            async for event in events():
                seen.append(event)
        except TimeoutError:
            return seen

    recording = record(tmp_path, body)
    assert assert_matches(recording, body).outcome == ["t1", [0, 1], 0, "first"]
    assert "api.send" not in [call.name for call in recording.calls]
    assert findings(record(tmp_path, lambda: sum(pages(2)) * 0), lambda: next(pages(2))) == ["unserved"] * 2
    assert [type(page) for page in ShadowHarness().run(pages, 3).outcome] == [int]


def test_an_entry_point_may_be_a_generator(tmp_path):
    def export(scale=1):
        for page in range(2):
            yield send(page), page * scale

    async def stream():
        yield send("a")
        raise TimeoutError

    async def consume():
        async for _ in recorded(stream)():
            pass

    with Recorder(tmp_path):
        for _ in recorded(export)():
            send("the caller's own")
        with pytest.raises(TimeoutError):
            asyncio.run(consume())
        next(recorded(export)())
    whole, failed, abandoned = recordings_in(tmp_path)
    assert findings(whole, export) == findings(failed, stream) == []
    assert findings(whole, lambda: export(2)) == ["outcome"]
    assert findings(abandoned, export) == ["recording-incomplete"]


def test_work_in_a_multiprocessing_thread_pool_is_recorded(tmp_path):
    def body():
        with ThreadPool(2) as pool:
            mapped = pool.map(send, [1, 2]), pool.starmap(send, [(3,)])
            return mapped, pool.apply(send, [4]), list(pool.imap(send, [5, 6]))

    recording = record(tmp_path, body)
    assert sorted(call.request["what"] for call in recording.calls) == [1, 2, 3, 4, 5, 6]
    assert_matches(recording, body)


def test_a_pools_callbacks_are_recorded(tmp_path):
    def body():
        added = threading.Event()
        with ThreadPoolExecutor(1) as executor:
            executor.submit(added.wait).add_done_callback(lambda _: send("done"))
            added.set()
        with ThreadPool(1) as pool:
            pool.apply_async(int, callback=send).get()
            pool.map_async(int, ["1"], callback=send).get()

    recording = record(tmp_path, body)
    assert [call.request["what"] for call in recording.calls] == ["done", 0, [1]]
    assert_matches(recording, body)


def test_a_new_call_left_to_a_thread_pool_is_seen(tmp_path):
    pools = []

    def body():
        pools.append(ThreadPool(1))
        pools[0].apply_async(lambda: time.sleep(0.002) or send("late"))

    assert findings(record(tmp_path, lambda: None), body) == ["answer-missing"]


def test_an_object_whose_fields_may_run_queries_is_not_read(tmp_path):
    class Base(orm.MappedAsDataclass, orm.DeclarativeBase): ...

    class User(Base):
        __tablename__ = "users"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    assert record(tmp_path, lambda: User(id=1)).incomplete


def test_dropping_work_that_outlived_the_invocation_is_no_match(tmp_path):
    over = threading.Event()
    recording = record(
        tmp_path, lambda: threading.Thread(target=lambda: over.wait() and send("mail"), daemon=True).start()
    )
    over.set()
    assert findings(recording, lambda: None) == ["recording-incomplete"]


async def after(seconds, work):
    await asyncio.sleep(seconds)
    return work()


@pytest.mark.parametrize(
    "leave_behind",
    [
        lambda: asyncio.get_running_loop().call_later(1, send, "late"),
        lambda: asyncio.create_task(after(3600, lambda: send("late"))),
        lambda: asyncio.create_task(after(1, lambda: asyncio.create_task(after(1, lambda: send("late"))))),
    ],
)
def test_a_new_call_left_for_later_is_seen(tmp_path, leave_behind):
    async def body():
        leave_behind()

    assert findings(record(tmp_path, lambda: None), body) == ["answer-missing"]


SCRIPT = """
from dataclasses import dataclass, field
from datetime import datetime

from prices import FEE
from rewound.effects import Recorder, recorded

@dataclass
class Bill:
    cents: int

@dataclass
class Stamp:
    at: datetime = field(default_factory=datetime.now)

class Billing:
    @recorded
    def bill(self, cents):
        return Bill(cents + FEE)

    @classmethod
    @recorded
    def refund(cls, bill):
        return -bill.cents

billing = Billing()

if __name__ == "__main__":
    with Recorder("recordings"):
        Billing.refund(billing.bill(100))
"""


def test_a_script_in_a_folder_replays_its_methods_and_warns_of_its_stored_clock(tmp_path):
    write_app(tmp_path / "jobs", SCRIPT, "nightly")
    write_app(tmp_path / "jobs", "FEE = 1", "prices")
    done = subprocess.run([sys.executable, "jobs/nightly.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "nightly stored a clock" in done.stderr
    status, document = replay_cli(tmp_path, "recordings", "--app", "jobs/nightly.py", "--workers", "1")
    assert (status, document["summary"]["matched"]) == (0, 2)


FLASK = """
from flask import Flask
from rewound.effects.wsgi import RecordMiddleware

app = Flask(__name__)
app.wsgi_app = RecordMiddleware(app.wsgi_app, "recordings")
app.get("/")(lambda: "hello")
if __name__ == "__main__":
    assert app.test_client().get("/").status_code == 200
    kept_until_exit = app.test_client().get("/")
"""


def test_a_response_that_a_test_client_leaves_unread_is_recorded_and_does_not_hang_the_exit(tmp_path):
    write_app(tmp_path, FLASK)
    subprocess.run([sys.executable, "app.py"], cwd=tmp_path, check=True, timeout=30)
    assert [recording.incomplete for recording in recordings_in(tmp_path / "recordings")] == [[]]


def test_a_django_site_replays_signed_in_with_another_key_and_keeps_no_secret(tmp_path):
    site = os.path.join(os.path.dirname(__file__), "..", "web_apps", "django_site.py")
    with open(site) as source:
        write_app(tmp_path, source.read())
    env = {**os.environ, "KEY": "production-key"}
    done = subprocess.run([sys.executable, "app.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    on_disk = "".join(path.read_text() for path in (tmp_path / "recordings").rglob("*.json"))
    assert [secret for secret in done.stdout.split() if secret in on_disk] == []
    tape = [reading for recording in recordings_in(tmp_path / "recordings") for reading in recording.readings]
    drawn = "".join(str(reading.value) for reading in tape if reading.source == "secret-draw")
    assert [secret for secret in done.stdout.split() if secret[:8] in drawn] == []
    status, document = replay_cli(tmp_path, "recordings", "--app", "app", "--workers", "1")
    assert (status, document["summary"]["matched"]) == (0, 4), document


@pytest.mark.parametrize("spell", [str, str.encode])
def test_a_configured_secret_sent_before_it_is_named_replays_and_is_never_shown(tmp_path, spell):
    @port("api", shadow="stub")
    def call(path=None, api_key=None): ...

    def job(key, what="items"):
        return lambda: [call(spell(f"/v1/{key}/{what}")), call(api_key=key)]

    recording = record(tmp_path, job("prod9f8e7d6c5b4a"))
    assert_matches(recording, job("local1a2b3c4d5e6f"))
    result = replay(recording, job("local1a2b3c4d5e6f", "orders"))
    assert result.refusal.reason == "answer-missing"
    assert "local1a2b" not in repr(result)
