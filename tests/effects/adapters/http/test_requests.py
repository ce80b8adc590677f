"""Which changes to a request are caught, and which are none."""

import asyncio
import gzip
import io
import json
import sys
import time
import urllib.request
from urllib.parse import urlencode

import aiohttp
import httpx
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from rewound.effects.adapters.http.request import describe
from rewound.effects.adapters.http.round_trip import RoundTrip
from rewound.effects.codec import encode, identity
from rewound.effects.record.capture import Capture
from tests.effects.adapters.http.clients import Aiohttp, AsyncHttpx, Httpx, Requests
from tests.effects.support import assert_matches, findings, record, replay, run
from tests.support import free_port

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def key(target="/", body=b"", headers=None):
    return identity(encode(describe("https://api.test", target, (headers or {}).items(), [body])))


def multipart(boundary, *parts):
    sections = [f"--{boundary}\r\nContent-Disposition: form-data; {part}\r\n" for part in parts]
    body = "".join([*sections, f"--{boundary}--\r\n"]).encode()
    return key(body=body, headers={"Content-Type": f"multipart/form-data; boundary={boundary}"})


def aws_chunked(data, checksum):
    body = b"%x\r\n%b\r\n0\r\nx-amz-checksum-crc32:%b\r\n\r\n" % (len(data), data, checksum)
    return key(body=body, headers={"Content-Encoding": "aws-chunked"})


FIELD, FILE = 'name="a"\r\n\r\n1', 'name="f"; filename="x.txt"\r\n\r\nhello'
SAME = {
    "query order": (key("/?a=1&b=2"), key("/?b=2&a=1")),
    "query escapes": (key("/?q=a+b%2Fc"), key("/?q=a%20b/c")),
    "form order": (key("/", b"a=1&b=2", FORM), key("/", b"b=2&a=1", FORM)),
    "JSON layout": (
        key("/", b'{"a":1.50,"b":"\xc3\xa9"}', JSON),
        key("/", b'{ "b": "\\u00e9", "a": 1.5 }', JSON),
    ),
    "JSON under another type": (key("/", b'{"a":1,"b":2}', FORM), key("/", b'{"b":2,"a":1}', FORM)),
    "names with a dollar": (key("/?$top=1&$skip=2"), key("/?$skip=2&$top=1")),
    "keys with a dollar": (
        key("/", b'[{"$gt":1.5,"$lt":2}]', JSON),
        key("/", b'[{"$lt":2,"$gt":1.5}]', JSON),
    ),
    "boundary and part order": (multipart("one", FIELD, FILE), multipart("two", FILE, FIELD)),
    "cookie order": (key(headers={"Cookie": "a=1; b=2"}), key(headers={"cookie": "b=2;a=1"})),
    "a load balancer's cookie": (key(), key(headers={"Cookie": "__cf_bm=x; AWSALB=y"})),
    "S3's framing": (aws_chunked(b"data", b"AAAA"), key(body=b"data")),
    "gzip's timestamp": tuple(
        key("/", gzip.compress(b"data", mtime=at), {"Content-Encoding": "gzip"}) for at in (1, 2)
    ),
}
DIFFERENT = {
    "repeated field order": (key("/?a=1&a=2"), key("/?a=2&a=1")),
    "blank field": (key("/?a="), key("/?a")),
    "bytes that are no UTF-8": (key("/?a=%FF"), key("/?a=%FE")),
    "escaped separator": (key("/?a=1%26b=2"), key("/?a=1&b=2")),
    "trailing slash": (key("/a"), key("/a/")),
    "array order": (key("/", b"[1,2]", JSON), key("/", b"[2,1]", JSON)),
    "number or text": (key("/", b"[1]", JSON), key("/", b'["1"]', JSON)),
    "one or true": (key("/", b"[1]", JSON), key("/", b"[true]", JSON)),
    "18 decimals": (key("/", b"[1.000000000000000001]", JSON), key("/", b"[1.000000000000000002]", JSON)),
    "30 digits": (key("/", b"[1%029d]" % 1, JSON), key("/", b"[1%029d]" % 2, JSON)),
    "null or nothing": (key("/", b"null", JSON), key("/", b"", JSON)),
    "file name": (multipart("b", FILE), multipart("b", FILE.replace("x.txt", "y.txt"))),
    "file content": (multipart("b", FILE), multipart("b", FILE + "!")),
    "DynamoDB's target": (
        key(headers={"X-Amz-Target": "GetItem"}),
        key(headers={"X-Amz-Target": "DeleteItem"}),
    ),
    "idempotency key": (key(headers={"Idempotency-Key": "1"}), key(headers={"Idempotency-Key": "2"})),
    "cookie value": (key(headers={"Cookie": "lang=en"}), key(headers={"Cookie": "lang=de"})),
}
VARYING = """User-Agent Accept-Encoding Connection Content-Length Transfer-Encoding Expect Host Date traceparent
X-Request-ID X-B3-TraceId X-Stainless-OS X-Stripe-Client-User-Agent amz-sdk-invocation-id X-Amz-Date
X-Amz-Security-Token X-Amz-Content-SHA256 x-amz-checksum-crc32"""


@pytest.mark.parametrize("case", SAME)
def test_another_spelling_is_the_same_request(case):
    assert len(set(SAME[case])) == 1


@pytest.mark.parametrize("case", DIFFERENT)
def test_another_meaning_is_another_request(case):
    assert len(set(DIFFERENT[case])) == 2


def test_headers_that_vary_by_run_are_not_in_the_key():
    assert key(headers=dict.fromkeys(VARYING.split(), "1")) == key()


fields = st.dictionaries(st.text(min_size=1, max_size=4), st.text(max_size=4), max_size=3)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(fields, fields)
def test_forms_have_one_key_exactly_when_they_are_equal(first, second):
    def sent(items):
        return key("/", urlencode(list(items)).encode(), FORM)

    assert sent(first.items()) == sent(reversed(first.items()))
    assert (sent(first.items()) == sent(second.items())) == (first == second)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.sampled_from([b"--b", b"--", b"\r\n", b"{", b"\xff", b"a=%", b"1e999", b"\x1f\x8b"])).map(
        b"".join
    ),
    st.sampled_from([*JSON.values(), *FORM.values(), "multipart/form-data; boundary=b", "multipart/mixed"]),
    st.sampled_from(["", "gzip", "deflate", "aws-chunked"]),
)
def test_a_malformed_body_still_has_a_key(body, kind, coding):
    assert key("/", body, {"Content-Type": kind, "Content-Encoding": coding})


def test_each_client_is_caught_on_meaning_and_not_on_spelling(client, tmp_path):
    def charge(
        query="a=1&b=2", order='{"cents": 500, "to": "ada"}', form=b"x=1&y=2", version="1", trace="t1"
    ):
        async def body():
            headers = JSON | {"Api-Version": version, "traceparent": trace}
            await client.fetch(f"/echo?{query}", "POST", order.encode(), headers)
            await client.fetch("/echo", "POST", form, FORM)

        return body

    recording = record(tmp_path, charge())
    assert_matches(recording, charge("b=2&a=1", '{"to":"ada","cents":500}', b"y=2&x=1", trace="t2"))
    (amount,) = replay(recording, charge(order='{"cents": 501, "to": "ada"}')).refusals
    assert "request.json.cents: recorded 500, now 501" in amount.message
    (header,) = replay(recording, charge(version="2")).refusals
    assert "api-version" in header.message


def test_an_expiry_moved_by_a_day_is_caught_and_an_added_clock_read_is_not(server, tmp_path):
    client = Httpx(server, server.http)

    def issue(days, *, timed=False):
        async def body():
            if timed:
                print("began at", time.time())
            expiry = json.dumps({"expires": time.time() + days * 86_400})
            await client.fetch("/echo", "POST", expiry.encode(), JSON)

        return body

    recording = record(tmp_path, issue(1))
    assert_matches(recording, issue(1, timed=True))
    assert findings(recording, issue(2)) == ["answer-missing"]


@pytest.mark.parametrize("library", [AsyncHttpx, Aiohttp])
def test_a_gather_may_finish_in_another_order(library, server, tmp_path):
    client = library(server, server.http)

    async def post(wait):
        return (await client.fetch(f"/echo?wait={wait}", "POST", b"x"))[3]

    async def body():
        return await asyncio.gather(post(0.1), post(0.05), post(0))

    recording = record(tmp_path, body)
    assert recording.calls[0].ended > recording.calls[-1].ended
    assert_matches(recording, body)


def test_recording_sends_exactly_what_would_have_been_sent(client, server, tmp_path):
    seen = []

    async def body():
        for content in (b'{"b": 1,  "a": 2}', iter([b"one", b"two"])):
            await client.fetch("/echo?b=%20&a=+", "POST", content, {"X-Mixed-Case": "kept"})
            seen.append(server.seen()["last"])

    run(body)
    record(tmp_path, body)
    assert seen[2:] == seen[:2]


def test_a_streamed_upload_is_compared_and_may_make_calls_of_its_own(client, server, tmp_path):
    def upload(*chunks):
        def source():
            yield urllib.request.urlopen(f"{server.http}/document").read(5)
            yield from chunks

        async def body():
            return (await client.fetch("/echo", "PUT", source()))[3]

        return body

    recording = record(tmp_path, upload(b"one", b"two"))
    assert json.loads(assert_matches(recording, upload(b"on", b"etwo")).outcome)["size"] == 11
    assert findings(recording, upload(b"one", b"too")) == ["answer-missing"]


def test_an_upload_that_found_no_server_replays_as_the_same_failure(client, tmp_path):
    url = f"http://127.0.0.1:{free_port()}/"

    async def body():
        with pytest.raises(Exception, match=r"(?i)connect"):
            await client.fetch(url, "PUT", iter([b"one", b"two"]))

    assert_matches(record(tmp_path, body), body)


async def post_with_aiohttp(url, fields, file):
    form = aiohttp.FormData(fields)
    form.add_field("report", file, filename="report.bin")
    async with aiohttp.ClientSession() as session, session.post(url, data=form) as response:
        return await response.json()


async def post_with_httpx(url, fields, file):
    return httpx.post(url, data=fields, files={"report": ("report.bin", file)}, follow_redirects=True).json()


async def post_with_requests(url, fields, file):
    return requests.post(url, data=fields, files={"report": ("report.bin", file)}).json()


@pytest.mark.parametrize("post", [post_with_aiohttp, post_with_httpx, post_with_requests])
def test_a_multipart_form_is_compared_by_its_parts_across_a_redirect(post, server, tmp_path):
    if post is post_with_aiohttp and not hasattr(aiohttp.Payload, "consumed"):
        pytest.skip("this aiohttp cannot send a form twice")

    def upload(content, **fields):
        async def body():
            return await post(f"{server.http}/moved", fields, io.BytesIO(content))

        return body

    recording = record(tmp_path, upload(b"\xff\x00", title="Q3", password="planted-7Hq2xLp9"))
    assert [call.request["form"]["password"] for call in recording.calls] == ["<configured-secret:1>"] * 2
    assert_matches(recording, upload(b"\xff\x00", password="another-3Fw8zRt1", title="Q3"))
    assert findings(recording, upload(b"\xff\x01", title="Q3", password="x")) == ["answer-missing"]


def test_a_file_is_uploaded_with_its_length(server, tmp_path):
    path = tmp_path / "report.txt"
    path.write_text("quarterly")

    def body():
        with path.open("rb") as first, path.open("rb") as second:
            request = urllib.request.Request(f"{server.http}/echo", second, {"Content-Length": "9"})
            return requests.put(f"{server.http}/echo", data=first).json(), json.load(
                urllib.request.urlopen(request)
            )

    recording = record(tmp_path, body)
    assert ["Content-Length", "9"] in server.seen()["last"][1]
    assert [answer["size"] for answer in assert_matches(recording, body).outcome] == [9, 9]


def test_each_of_urllib3s_retries_is_a_call(server, tmp_path):
    client = Requests(server, server.http)
    retries = requests.adapters.Retry(total=3, status_forcelist=[503])
    client.session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))

    def body():
        return [client.session.get(f"{server.http}/flaky").status_code for _ in range(2)]

    recording = record(tmp_path, body)
    assert [call.answer["status"] for call in recording.calls][-3:] == [503, 503, 200]
    assert assert_matches(recording, body).outcome == [200, 200]


def test_large_bodies_are_handed_on_unparsed_and_a_full_recording_keeps_none():
    def sending(max_bytes):
        capture = Capture("function", "test", max_bytes=max_bytes)
        trip = RoundTrip(capture.root, "POST", "http", "api.test", "/", JSON.items())
        trip.record().close(None)
        trip.hold(large)
        trip.responded((200, "OK", "HTTP/1.1", []))
        trip.received(large)
        return capture

    large = json.dumps(list(range(100_000))).encode()
    references = sys.getrefcount(large)
    full = sending(max_bytes=len(large) * 3 // 2)
    assert full.over
    assert sys.getrefcount(large) == references
    (capture := sending(max_bytes=len(large) * 3)).end()
    (call,) = capture.draft().calls
    capture.release()
    assert all(any(chunk is large for chunk in snapshot) for snapshot in call[2:4])
