"""gRPC's clients against a real server."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from queue import Queue

import grpc
import pytest
from google.protobuf.struct_pb2 import Struct

from tests.effects.adapters import grpc_service
from tests.effects.adapters.contract import AdapterContract
from tests.effects.adapters.grpc_service import message
from tests.effects.support import (
    assert_matches,
    findings,
    record,
    replay,
    replay_cli,
    text_on_disk,
    write_app,
)
from tests.support import free_port, serving

DIRECT = [("grpc.enable_http_proxy", 0)]
KINDS = ["unary_unary", "unary_stream", "stream_unary", "stream_stream"]


@contextmanager
def service():
    port = free_port()
    with serving([sys.executable, "-P", grpc_service.__file__, port], port):
        yield f"127.0.0.1:{port}"


@pytest.fixture(scope="module")
def address():
    with service() as address:
        yield address


@pytest.fixture
def channel(address):
    with grpc.insecure_channel(address, DIRECT) as channel:
        yield channel


def stub(channel, kind):
    return getattr(channel, kind)(f"/Shop/{kind}", Struct.SerializeToString, Struct.FromString)


def begin(method, kind, fields, **options):
    return method(iter([message(**fields)]) if kind.startswith("stream") else message(**fields), **options)


@contextmanager
def steady_errors():
    """Older releases give the parts of an error's debug string in any order."""
    try:
        yield
    except grpc.RpcError as error:
        error._debug_error_string = getattr(error, "_state", error).debug_error_string = ""
        raise


class User:
    read = None

    def __init__(self, channel, address, kind):
        self.channel, self.address, self.kind = channel, address, kind

    @steady_errors()
    def ask(self, **fields):
        answer = begin(stub(self.channel, self.kind), self.kind, fields)
        return str(list(answer) if self.kind.endswith("stream") else answer)

    def write(self, value):
        return self.ask(text=value)

    def fail(self):
        return self.ask(fail=True)

    def write_secret(self, secret):
        return self.ask(password=secret)

    def witnessed(self):
        return int(self.channel.unary_unary("/Shop/count")(b""))


class AsyncUser(User):
    async def ask(self, **fields):
        async with grpc.aio.insecure_channel(self.address, DIRECT) as channel:
            call = begin(stub(channel, self.kind), self.kind, fields)
            with steady_errors():
                return str([each async for each in call] if self.kind.endswith("stream") else await call)

    async def write(self, value):
        return await super().write(value)


@pytest.mark.parametrize("kind", KINDS)
class TestGrpc(AdapterContract):
    @pytest.fixture(params=[User, AsyncUser])
    def subject(self, request, channel, address, kind):
        return request.param(channel, address, kind)


def status_of(call):
    return call.code(), call.details(), list(call.initial_metadata()), list(call.trailing_metadata())


def test_futures_statuses_and_metadata_replay(channel, tmp_path):
    def body(tenant="a"):
        one, heard = stub(channel, "unary_unary"), Queue()
        metadata = [("tenant", tenant), ("authorization", "Bearer planted-7Hq2xLp9")]
        grpc.channel_ready_future(channel).result(30)
        _, call = one.with_call(message(), metadata=metadata)
        future = stub(channel, "stream_unary").future(iter([message(n=1), message(n=2)]))
        future.add_done_callback(heard.put)
        with pytest.raises(grpc.RpcError) as late:
            one(message(stall=True), timeout=0.05)
        failed = one.future(message(fail=True)).exception()
        return status_of(call), str(heard.get().result()), late.value.code(), status_of(failed)

    recording = record(tmp_path, lambda: body())
    assert assert_matches(recording, lambda: body()).outcome[2] is grpc.StatusCode.DEADLINE_EXCEEDED
    assert findings(recording, lambda: body("b")) == ["answer-missing"]
    assert "planted" not in text_on_disk(tmp_path)


def test_a_new_call_with_a_short_timeout_is_caught(channel, tmp_path):
    def body():
        with pytest.raises(grpc.RpcError):
            stub(channel, "unary_unary")(message(), timeout=0.001)

    assert findings(record(tmp_path, lambda: None), body) == ["answer-missing"]


@pytest.mark.parametrize("library", [grpc, grpc.aio])
def test_the_target_and_the_timeout_are_compared_and_a_deadline_may_drift(library, address, tmp_path):
    def asking(timeout, target=address):
        async def body():
            channel = library.insecure_channel(target, DIRECT)
            answer = stub(channel, "unary_unary")(message(), timeout=timeout())
            if library is grpc.aio:
                await answer
                await channel.close()

        return body

    def changed(recording, body):
        return [change.path for refusal in replay(recording, body).refusals for change in refusal.changes]

    fixed, elsewhere = record(tmp_path, asking(lambda: 30)), address.replace("127.0.0.1", "localhost")
    assert_matches(fixed, asking(lambda: 30.0))
    assert changed(fixed, asking(lambda: 29.5)) == changed(fixed, asking(lambda: None)) == ["timeout"]
    assert changed(fixed, asking(lambda: 30, elsewhere)) == ["target"]
    assert_matches(fixed, asking(lambda: 30, elsewhere), map_hosts={"127.0.0.1": "localhost"})

    deadline = time.time() + 300
    left = record(tmp_path, asking(lambda: deadline - time.time()))
    assert_matches(left, asking(lambda: deadline - time.time()))
    assert_matches(left, asking(lambda: left.calls[0].manner["timeout"] + 0.7))
    assert changed(left, asking(lambda: deadline - 200 - time.time())) == ["timeout"]


FORKING = """
import os, pathlib, sys, grpc
from rewound.effects import ShadowHarness

def polling():
    tasks = [task for task in pathlib.Path("/proc/self/task").iterdir() if task.name != str(os.getpid())]
    return [task.name for task in tasks if "poll" in (task / "wchan").read_text()]

with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
    for _ in range(10):
        channel.unary_unary("/Shop/count")(b"", timeout=30)
        result = ShadowHarness().run(polling)
        assert (result.replayable, result.outcome) == (True, []), result
"""


def test_a_harness_stops_the_threads_that_grpc_restarts_after_a_fork(address):
    defaults = {name: value for name, value in os.environ.items() if not name.startswith("GRPC_")}
    subprocess.run([sys.executable, "-c", FORKING, address], env=defaults, check=True)


def test_a_wait_that_gave_up_gives_up_again(channel, tmp_path):
    def body():
        gate = Queue()
        future = stub(channel, "stream_unary").future(iter(gate.get, None))
        with grpc.insecure_channel(nowhere, DIRECT) as dead:
            ready = grpc.channel_ready_future(dead)
            for waited in (future, ready):
                with pytest.raises(grpc.FutureTimeoutError):
                    waited.result(0.01)
            ready.cancel()
        gate.put(None)
        return future.exception(30)

    nowhere = f"127.0.0.1:{free_port()}"
    assert_matches(record(tmp_path, body), body)


def test_a_changed_message_is_shown_by_field(channel, tmp_path):
    def sending(count):
        return lambda: bool(stub(channel, "unary_unary")(message(sku="tea", count=count)))

    (refusal,) = replay(record(tmp_path, sending(1)), sending(2)).refusals
    assert [change.path for change in refusal.changes] == ["request.message.fields.count"]


def test_a_conversation_replays_turn_by_turn(channel, address, tmp_path):
    def body(turns=3):
        requests = Queue()
        responses = stub(channel, "stream_stream")(iter(requests.get, None))
        heard = [requests.put(message(n=n)) or next(responses)["n"] for n in range(turns)]
        requests.put(None)
        return heard, len(list(responses)), responses.code()

    async def async_body(turns=3):
        async with grpc.aio.insecure_channel(address, DIRECT) as channel:
            await channel.channel_ready()
            call = stub(channel, "stream_stream")()
            heard = [await call.write(message(n=n)) or (await call.read())["n"] for n in range(turns)]
            await call.done_writing()
            return heard, await call.read() is grpc.aio.EOF, list(await call.trailing_metadata())

    for talk in (body, async_body):
        recording = record(tmp_path, talk)
        assert assert_matches(recording, talk).outcome[0] == [0, 1, 2]
        assert findings(recording, lambda talk=talk: talk(4))[0] == "answer-missing"
        assert "unserved" in findings(recording, lambda talk=talk: talk(2))


def test_a_stream_is_replayed_only_as_far_as_it_was_read(channel, tmp_path):
    def reading(count):
        def body():
            responses = stub(channel, "unary_stream")(message())
            return len([next(responses) for _ in range(count)]), responses.cancel()

        return body

    recording = record(tmp_path, reading(1))
    assert_matches(recording, reading(1))
    assert findings(recording, reading(2)) == ["recording-incomplete"]


def test_a_stream_from_before_the_invocation_is_named(channel, tmp_path):
    responses = stub(channel, "unary_stream")(message())
    assert "outside" in record(tmp_path, lambda: len(list(responses))).incomplete[0]


def test_a_call_that_the_app_gave_up_on_is_given_up_again(address, tmp_path):
    async def body():
        async with grpc.aio.insecure_channel(address, DIRECT) as channel:
            await asyncio.wait_for(stub(channel, "unary_unary")(message(stall=True)), 0.05)

    assert_matches(record(tmp_path, body, raises=TimeoutError), body)


APP = """
import os

from rewound.effects import Recorder, recorded

recorder = Recorder("recordings").start()
import grpc

channel = grpc.insecure_channel(os.environ["SHOP"], [("grpc.enable_http_proxy", 0)])
count = channel.unary_unary("/Shop/count")


@recorded
def ask():
    if __name__ != "__main__":
        assert type(channel._channel).__module__.startswith("rewound")
    return count(b"", timeout=30)


if __name__ == "__main__":
    ask(), ask()
"""


def test_a_channel_made_at_import_replays_with_no_server_and_no_core(tmp_path):
    write_app(tmp_path, APP)
    with service() as address:
        subprocess.run(
            [sys.executable, "app.py"], cwd=tmp_path, env=os.environ | {"SHOP": address}, check=True
        )
    _, report = replay_cli(tmp_path, "recordings", "--app", "app", env={"SHOP": "localhost:1"})
    assert [each["verdict"] for each in report["recordings"]] == ["matched"] * 2
