"""Futures come back in production's order, although they are kept in sets."""

import asyncio
from concurrent import futures
from functools import partial

import pytest

from rewound.effects import port
from tests.effects.support import assert_matches, findings, record

NAMES = "abcdefgh"


@port("quotes", shadow="stub", reads=True)
def quote(name):
    return name


def completed(names):
    with futures.ThreadPoolExecutor(4) as pool:
        return [each.result() for each in futures.as_completed({pool.submit(quote, name) for name in names})]


def in_waves(names):
    with futures.ThreadPoolExecutor(4) as pool:
        pending, waves = {pool.submit(quote, name) for name in names}, []
        while pending:
            done, pending = futures.wait(pending, return_when=futures.FIRST_COMPLETED)
            waves.append([each.result() for each in done])
        return waves


def awaited(names):
    async def gather():
        done, _ = await asyncio.wait([asyncio.create_task(asyncio.to_thread(quote, name)) for name in names])
        return done.pop().result(), [each.result() for each in done]

    return asyncio.run(gather())


@pytest.mark.parametrize("body", [completed, in_waves, awaited])
def test_the_order_is_the_same_and_a_dropped_future_is_still_a_difference(tmp_path, body):
    recording = record(tmp_path, lambda: body(NAMES))
    assert_matches(recording, partial(body, NAMES))
    assert "unserved" in findings(recording, partial(body, NAMES[:-1]))
