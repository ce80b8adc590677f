"""The harness's rules, one by one."""

import asyncio
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from typing import Literal

import pytest

from rewound import ReplayRefusedError
from rewound.effects import (
    RecordedResponder,
    ReplayRunner,
    ShadowHarness,
    ShadowStatus,
    compare,
    opaque,
    port,
)
from rewound.effects.guard import seccomp_filter
from tests.effects.support import assert_matches, findings, record, replay

serial = count(1)


class Declined(Exception):
    def __init__(self, code, *, retry):
        super().__init__(f"declined: {code}")
        self.retry = retry


@dataclass
class Receipt:
    id: str
    total: Decimal
    lines: list[int]
    state: Literal["paid"]


@port("payments", shadow="stub")
def charge(card: str, cents: int = 100) -> Receipt:
    if cents < 0:
        raise Declined(51, retry=False)
    return Receipt(f"ch_{next(serial)}", Decimal(cents) / 100, [], "paid")


@port("db", shadow="stub")
def write(what: str) -> int:
    return next(serial)


@port("db", shadow="stub", reads=True)
def read(what: str) -> int:
    return next(serial)


@port("db", shadow="stub")
async def awrite(what: str, seconds: float = 0) -> int:
    await asyncio.sleep(seconds)
    return next(serial)


@port("mail", shadow="deny")
def mail():
    return None


@port("fax")
def fax():
    return None


@opaque("legacy-erp")
def sync_erp():
    return write("erp")


def shadow(body, *args, **options):
    with ShadowHarness(**options) as harness:
        return harness.run(body, *args)


def reasons(result):
    return [refusal.reason for refusal in result.refusals]


def test_stub_answers_follow_the_request_and_the_annotation():
    first, again, other = shadow(lambda: [charge("a"), charge(cents=100, card="a"), charge("b")]).outcome
    assert first == again != other
    assert (type(first.total), type(first.lines[0]), first.state) == (Decimal, int, "paid")


def test_a_port_may_bring_its_own_stub():
    quote = port("fx", shadow="stub", stub=lambda amount: amount * 2)(lambda amount: 0)
    assert shadow(quote, 21).outcome == 42


def test_a_port_whose_annotation_has_no_stub_is_refused():
    @port("fx", shadow="stub")
    def lock() -> threading.Event: ...

    assert reasons(shadow(lock)) == ["stub-unavailable"]


def test_replay_gives_recorded_answers_and_raises_recorded_exceptions(tmp_path):
    def body():
        try:
            charge("a", -1)
        except Declined as error:
            return charge("a"), str(error), error.retry

    recording = record(tmp_path, body)
    assert assert_matches(recording, body).outcome == (recording.calls[1].value, "declined: 51", False)


@pytest.mark.parametrize(("body", "reason"), [(mail, "port-denied"), (fax, "port-unclassified")])
def test_denied_and_unclassified_ports_refuse_both_kinds_of_run(tmp_path, body, reason):
    for result in (shadow(body), replay(record(tmp_path, body), body)):
        assert (result.status, reasons(result), result.suppression_claim) == (
            ShadowStatus.REFUSED,
            [reason],
            True,
        )
        assert not ReplayRunner.replayable(result)


def test_the_harness_overrides_a_classification():
    assert reasons(shadow(write, "a", ports={"db": "deny"})) == ["port-denied"]
    assert shadow(fax, ports={"fax": "stub"}).replayable


def test_an_unrecorded_request_is_shown_beside_the_nearest_one(tmp_path):
    recording = record(tmp_path, lambda: (charge("a", 1), charge("b", 2)))
    (refusal,) = replay(recording, lambda: charge("b", 3)).refusals
    assert refusal.reason == "answer-missing"
    assert refusal.message.endswith("request.cents: recorded 2, now 3")
    assert "test_rules.py:" in refusal.call.site


def test_answers_come_first_in_first_out_and_are_never_repeated(tmp_path):
    recording = record(tmp_path, lambda: [write("a"), write("a")])
    first, second = assert_matches(recording, lambda: [write("a"), write(what="a")]).outcome
    assert second == first + 1
    assert [[call.value for call in queue] for queue in recording.response_queues().values()] == [
        [first, second]
    ]
    assert findings(recording, lambda: [write("a") for _ in range(3)]) == ["answers-exhausted"]


def test_unserved_lists_every_answer_left_with_repeats(tmp_path):
    recording = record(tmp_path, lambda: [write(what) for what in "aaab"])
    responder = RecordedResponder(recording)
    assert responder.answer("db", "write", {"what": "a"}) == recording.calls[0].value
    assert responder.unserved() == recording.calls[1:]
    assert list(replay(recording, lambda: write("a")).unserved) == recording.calls[1:]


def test_a_swallowed_refusal_still_refuses_and_reports_the_calls_so_far():
    def body():
        write("a")
        with suppress(BaseException):
            mail()
        return "fine"

    result = shadow(body)
    assert (result.status, [call.name for call in result.calls]) == (ShadowStatus.REFUSED, ["db.write"])


def test_an_effect_around_the_gateway_is_blocked_and_voids_the_claim(tmp_path):
    result = shadow((tmp_path / "out").touch)
    assert (result.status, reasons(result)[0], result.suppression_claim) == (
        "refused",
        "unported-effect",
        False,
    )
    assert not (tmp_path / "out").exists()


def test_an_opaque_extension_aborts_before_the_body_runs(tmp_path):
    recording = record(tmp_path, lambda: sync_erp())
    result = replay(recording, lambda: os._exit(1))
    assert (recording.calls, result.status, reasons(result)) == (
        [],
        ShadowStatus.ABORTED,
        ["opaque-extension"],
    )
    assert shadow(sync_erp).status is ShadowStatus.ABORTED


@pytest.mark.parametrize(
    ("body", "options", "why"),
    [
        (lambda: [write("a"), write("b")], {"max_calls": 1}, "max_calls=1"),
        (lambda: write("a" * 1000), {"max_bytes": 500}, "max_bytes=500"),
        (lambda: write(threading.Lock()), {}, "db.write has a value of type _thread.lock"),
    ],
)
def test_an_incomplete_recording_aborts_before_the_body_runs(tmp_path, body, options, why):
    result = replay(record(tmp_path, body, **options), lambda: os._exit(1))
    assert (result.status, reasons(result)) == (ShadowStatus.ABORTED, ["recording-incomplete"])
    assert why in result.refusal.message


def test_a_call_still_under_way_at_the_end_is_a_lost_call(tmp_path):
    async def body():
        task = asyncio.ensure_future(awrite("late", 5))
        await asyncio.sleep(0)
        return task.done()

    assert record(tmp_path, body, background_seconds=0).incomplete == [
        "db.awrite was still under way when the recording ended"
    ]


def test_without_a_guard_the_run_aborts_and_names_both_ways_on(monkeypatch, tmp_path):
    monkeypatch.setattr(seccomp_filter, "program", lambda **_: b"\xff" * 8)  # The kernel rejects this one.
    result = shadow((tmp_path / "out").touch)
    assert (result.status, reasons(result), result.suppression_claim) == (
        "aborted",
        ["guard-unavailable"],
        False,
    )
    assert "Linux container" in result.refusal.message and 'guard="process"' in result.refusal.message
    assert not (tmp_path / "out").exists()


def test_a_crash_and_a_hang_are_failures():
    crashed, hung = shadow(lambda: os._exit(3)), shadow(lambda: threading.Event().wait(), timeout=0.2)
    assert (crashed.status, reasons(crashed)) == (ShadowStatus.FAILED, ["worker-crashed"])
    assert (hung.status, reasons(hung)) == (ShadowStatus.FAILED, ["worker-timeout"])
    assert "status 3" in crashed.refusal.message


@pytest.mark.parametrize(
    ("body", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: sys.exit(2), SystemExit)]
)
def test_an_exception_of_the_bodys_own_completes_the_run(body, error):
    result = shadow(body)
    assert (result.status, result.guard, type(result.outcome)) == (ShadowStatus.COMPLETED, "kernel", error)
    assert ReplayRunner.replayable(result)


def test_only_the_outermost_port_is_recorded(tmp_path):
    outer = port("outer", shadow="stub", operation="both")(lambda: write("a") + write("b"))
    assert [call.name for call in record(tmp_path, lambda: outer()).calls] == ["outer.both"]


def test_compare_raises_on_a_result_that_is_no_replay_of_the_recording(tmp_path):
    recording = record(tmp_path, lambda: write("a"))
    for result in (replay(recording, lambda: write("b")), shadow(write, "a")):
        with pytest.raises(ReplayRefusedError):
            compare(recording, result)


@pytest.mark.parametrize("path", ["items[*].at", "outcome.items.*.at", "$.items", "items.0.at"])
def test_the_outcome_is_diffed_by_path_and_what_is_ignored_is_counted(tmp_path, path):
    recording = record(tmp_path, lambda: {"items": [{"at": 1}], "items2": 1})
    result = replay(recording, lambda: {"items": [{"at": 2}], "items2": 1.0})
    assert [d.path for d in compare(recording, result).differences] == [
        "outcome.items[0].at",
        "outcome.items2",
    ]
    comparison = compare(recording, result, ignore=[path])
    assert ([d.path for d in comparison.differences], comparison.ignored) == (["outcome.items2"], 1)


def steps(*calls):
    return lambda: [call(what) for call, what in calls] and None


def test_two_swapped_effects_are_reordered_but_two_reads_may_swap(tmp_path):
    recording = record(tmp_path, steps((read, "a"), (read, "b"), (write, "insert"), (write, "commit")))
    assert findings(recording, steps((read, "b"), (read, "a"), (write, "insert"), (write, "commit"))) == []
    assert findings(recording, steps((read, "a"), (read, "b"), (write, "commit"), (write, "insert"))) == [
        "reordered"
    ]
    assert findings(recording, steps((read, "a"), (write, "insert"), (read, "b"), (write, "commit"))) == [
        "reordered"
    ]


def test_order_holds_across_a_spawn_and_a_join(tmp_path):
    def in_thread(what):
        with ThreadPoolExecutor() as pool:
            pool.submit(write, what).result()

    recording = record(tmp_path, steps((write, "a"), (in_thread, "b"), (write, "c")))
    assert findings(recording, steps((write, "a"), (in_thread, "b"), (write, "c"))) == []
    assert findings(recording, steps((in_thread, "b"), (write, "a"), (write, "c"))) == ["reordered"]
    assert findings(recording, steps((write, "a"), (write, "c"), (in_thread, "b"))) == ["reordered"]


def test_concurrent_tasks_are_unordered_and_each_keeps_its_own_answers(tmp_path):
    def body_with(delays):
        async def branch(name, delay):
            await asyncio.sleep(delay)
            return await awrite(name), await awrite("commit")

        async def body():
            return await asyncio.gather(*map(branch, "ab", delays))

        return body

    assert_matches(record(tmp_path, body_with([0.01, 0])), body_with([0, 0.01]))


def test_a_call_that_timed_out_in_production_times_out_again(tmp_path):
    async def body():
        try:
            return await asyncio.wait_for(awrite("slow", 60), 0.01)
        except TimeoutError:
            return "gave up"

    assert assert_matches(record(tmp_path, body), body).outcome == "gave up"


def test_work_that_outlived_the_recorded_invocation_is_not_taken_for_a_match(tmp_path):
    def body():
        threading.Timer(0.05, write, ["late"]).start()

    assert findings(record(tmp_path, body, background_seconds=0), body) == ["recording-incomplete"]


def test_a_pool_that_was_warm_before_the_run_still_works():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, 0).result()
        assert len(shadow(lambda: pool.submit(write, "a").result(), timeout=5).calls) == 1
