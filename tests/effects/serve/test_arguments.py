"""What code does to its arguments, and what its models work out, is a part of what it does."""

import socket
from dataclasses import dataclass, field
from functools import cached_property

import pydantic
import pytest

from rewound.effects import compare, port
from tests.effects.support import assert_matches, findings, record, replay, text_on_disk

RATE = {"percent": 20}


@dataclass
class Basket:
    items: list = field(default_factory=list)


class Order(pydantic.BaseModel):
    cents: int
    id: int | None = None

    @pydantic.computed_field
    @cached_property
    def tax(self) -> int:
        return self.cents * RATE["percent"] // 100


@port("db", shadow="stub")
def insert(*documents):
    for document in documents:
        document.update(_id=7) if isinstance(document, dict) else setattr(document, "id", 7)


@port("db", shadow="stub")
async def ainsert(document):
    document["_id"] = 8


def paths(recording, body, ignore=()):
    return [found.path for found in compare(recording, replay(recording, body), ignore).differences]


def test_a_changed_lost_or_new_change_of_an_argument_is_a_difference(tmp_path):
    recording = record(tmp_path, lambda order: order.update(total=10), {"cents": 5})
    assert_matches(recording, lambda order: order.update(total=10))
    assert paths(recording, lambda order: order.update(total=20)) == ["outcome.arguments.order.total"]
    assert paths(recording, lambda order: None) == ["outcome.arguments.order.total"]
    assert paths(recording, lambda order: None, "arguments.order") == []
    untouched = record(tmp_path, lambda basket: None, Basket(["tea"]))
    assert not untouched.outcome.arguments
    assert paths(untouched, lambda basket: basket.items.clear()) == ["outcome.arguments.basket.items[0]"]


def test_an_argument_may_gain_a_secret_or_what_no_recording_can_hold(tmp_path):
    def body(user, state):
        user["password"], state["kind"] = user.pop("password")[:], socket.socket

    assert_matches(record(tmp_path, body, {"password": "hunter2-Hunter2", "name": "ann"}, {}), body)

    def signing(key):
        return lambda headers: headers.update(api_key=key)

    assert_matches(record(tmp_path, signing("Zq81mNb72KdPw03L"), {}), signing("dummy"))
    assert "hunter2" not in text_on_disk(tmp_path) and "Zq81mNb7" not in text_on_disk(tmp_path)


def test_a_port_changes_its_arguments_in_a_replay_as_it_did(tmp_path):
    async def body(batch):
        first, order = batch["documents"][0], Order(cents=5)
        insert(*batch["documents"], order)
        await ainsert(batch)
        return first["_id"], order, batch["_id"]

    recording = record(tmp_path, body, {"documents": [{"n": 1}, {"n": 2}]})
    assert assert_matches(recording, body).outcome == (7, Order(cents=5, id=7), 8)


@pytest.mark.parametrize(
    ("body", "found"),
    [(lambda: [Order(cents=50)], "outcome"), (lambda: insert(Order(cents=50)), "answer-missing")],
)
def test_a_computed_field_is_compared(body, found, tmp_path, monkeypatch):
    recording = record(tmp_path, body)
    assert_matches(recording, body)
    monkeypatch.setitem(RATE, "percent", 10)
    assert findings(recording, body) == [found]


def test_recording_leaves_a_computed_field_uncached(tmp_path):
    order = Order(cents=50)
    record(tmp_path, lambda: order)
    assert "tax" not in vars(order)
