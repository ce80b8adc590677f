"""uvloop makes its tasks in C, past asyncio's adapter."""

import asyncio

import pytest

from rewound.effects import port
from tests.effects.support import assert_matches, record

uvloop = pytest.importorskip("uvloop")


@port("mail", shadow="stub")
async def send(to):
    await asyncio.sleep(0)
    return to.upper()


async def send_both():
    return await asyncio.gather(send("ada"), send("bob"))


def test_each_task_has_its_own_place_and_replays(tmp_path):
    def body():
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            return runner.run(send_both())

    recording = record(tmp_path, body)
    assert len({call.task for call in recording.calls}) == 2
    assert assert_matches(recording, body).outcome == ["ADA", "BOB"]
