"""`http.client` used directly, one step at a time."""

import http.client
import io
import json
from contextlib import closing

import pytest

from tests.effects.faults import survive_every_fault
from tests.effects.support import assert_matches, findings, record
from tests.support import free_port


def connected(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port))


def in_steps(server, *pieces):
    def body():
        with connected(server.port) as connection:
            connection.connect()
            connection.putrequest("PUT", "/echo")
            connection.putheader("Content-Length", 6)
            connection.endheaders()
            for piece in pieces:
                connection.send(piece() if callable(piece) else piece)
            first = json.load(connection.getresponse())["size"]
            connection.request("GET", "/document")
            return first, connection.getresponse().read()

    return body


def test_a_request_sent_in_steps_is_compared_by_its_bytes(server, tmp_path):
    recording = record(tmp_path, in_steps(server, b"one", lambda: io.BytesIO(b"two")))
    assert recording.calls[0].request["body"] == "onetwo"
    assert assert_matches(recording, in_steps(server, [b"on", b"etwo"])).outcome[0] == 6
    assert findings(recording, in_steps(server, b"one", b"too")) == ["answer-missing"]


def test_a_fault_never_reaches_a_request_sent_in_steps(server, tmp_path):
    survive_every_fault(tmp_path, in_steps(server, b"one", lambda: io.BytesIO(b"two")))


def test_a_request_whose_answer_nobody_asks_for_is_still_an_effect(server, tmp_path):
    def notifying(times, then=lambda connection: None):
        def body():
            for _ in range(times):
                with connected(server.port) as connection:
                    connection.request("POST", "/echo", b"ping")
                    then(connection)

        return body

    recording = record(tmp_path, notifying(1))
    assert_matches(recording, notifying(1))
    assert findings(recording, notifying(0)) == ["unserved"]
    assert findings(recording, notifying(2)) == ["answers-exhausted"]
    assert findings(recording, notifying(1, lambda one: one.getresponse())) == ["recording-incomplete"]


@pytest.mark.parametrize(
    "step", [lambda one: one.connect(), lambda one: one.request("GET", "/")], ids=["connect", "request"]
)
def test_a_refused_connection_raises_at_the_same_step(step, tmp_path):
    port = free_port()

    def body():
        with connected(port) as connection, pytest.raises(ConnectionRefusedError):
            step(connection)

    assert_matches(record(tmp_path, body), body)


def test_bytes_outside_a_request_mark_the_recording(server, tmp_path):
    def body():
        with connected(server.port) as connection:
            connection.send(b"GET /echo HTTP/1.1\r\n\r\n")

    assert "outside a request" in record(tmp_path, body).incomplete[0]
