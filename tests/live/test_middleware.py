import asyncio
from wsgiref.validate import validator

import httpx
import pytest
import redis
from starlette.responses import PlainTextResponse

from rewound import ManualClock
from rewound.limiter import Limiter, RedisStore
from rewound.live import asgi, wsgi
from tests.support import redis_server


def hello(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [b"hello"]


def over_wsgi(limiter, **options):
    app = validator(wsgi.RateLimitMiddleware(hello, limiter, **options))

    def get(peer="192.0.2.1", **headers):
        with httpx.Client(transport=httpx.WSGITransport(app, remote_addr=peer)) as client:
            return client.get("http://test/", headers={k.replace("_", "-"): v for k, v in headers.items()})

    return get


def over_asgi(limiter, **options):
    app = asgi.RateLimitMiddleware(PlainTextResponse("hello"), limiter, **options)

    async def get(peer="192.0.2.1", **headers):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app, client=(peer, 1))) as client:
            return await client.get(
                "http://test/", headers={k.replace("_", "-"): v for k, v in headers.items()}
            )

    return lambda *args, **headers: asyncio.run(get(*args, **headers))


@pytest.fixture(params=[over_wsgi, over_asgi])
def serve(request):
    return request.param


def test_denial_is_429_with_retry_after_and_ratelimit_headers(serve):
    get = serve(Limiter("fixed-window 2/1m", clock=(clock := ManualClock(500)), name='a"pi\r\n'))
    first, _, denied = get(), get(), get()
    assert (first.text, first.headers["ratelimit"]) == ("hello", '"a_pi__";r=1;t=60')
    assert first.headers["ratelimit-policy"] == '"a_pi__";q=2;w=60'
    assert (denied.status_code, denied.headers["retry-after"]) == (429, "60")
    assert get("192.0.2.2").status_code == 200
    clock.advance(60_000)
    assert get().status_code == 200


def test_key_and_cost_functions(serve):
    assert [serve("gcra 1/1h", key=lambda request: None)().headers.get("ratelimit")] == [None]
    assert serve("gcra 5/1h", cost=lambda request: 6)().status_code == 429


def test_forwarded_for_is_ignored_unless_trusted(serve):
    get = serve("gcra 1/1h")
    assert [get(x_forwarded_for=spoof).status_code for spoof in ("198.51.100.1", "198.51.100.2")] == [
        200,
        429,
    ]


@pytest.mark.parametrize("trusted", [2, ["192.0.2.0/24"]])
def test_only_what_trusted_proxies_appended_counts(serve, trusted):
    get = serve("gcra 1/1h", trusted_proxies=trusted)
    chains = [
        "a, 198.51.100.1:80, 192.0.2.9",
        "b, 198.51.100.1, 192.0.2.8",
        "[2001:db8::1]:80, 192.0.2.9",
        "2001:db8::1",
    ]
    assert [get(x_forwarded_for=chain).status_code for chain in chains] == [200, 429, 200, 429]


def test_untrusted_peer_cannot_forward(serve):
    get = serve("gcra 1/1h", trusted_proxies="192.0.2.0/24")
    assert [get("203.0.113.1", x_forwarded_for=spoof).status_code for spoof in "ab"] == [200, 429]


def test_outage_admits_or_denies_as_told(serve, tmp_path):
    with redis_server(tmp_path) as port:
        limiter = Limiter("gcra 9/1h", RedisStore(redis.Redis("127.0.0.1", port)))
        with pytest.raises(ValueError, match="on_store_error"):
            serve(limiter)
        admitting, denying = serve(limiter, on_store_error="admit"), serve(limiter, on_store_error="deny")
        assert [admitting().status_code, denying().status_code] == [200, 200]
    assert [admitting().status_code, denying().status_code] == [200, 503]


@pytest.mark.parametrize(
    "policy",
    [
        "gcra 7/1m burst=20",
        "gcra 6/1m burst=4.5",
        "token-bucket capacity=9 refill_per_sec=0.3",
        "fixed-window 9/1m",
        "sliding-window-log 9/1m",
        "sliding-window 9/1m",
        "limits 9/minute",
    ],
)
@pytest.mark.parametrize("cost", [1, 2])
def test_t_is_the_time_until_more_remains(policy, cost):
    limiter = Limiter(policy, clock=(clock := ManualClock(1_700_000_000_000)))
    get = over_wsgi(limiter, cost=lambda request: cost)

    def remaining_after(seconds):
        clock.set((now := clock.now()) + seconds * 1000)
        remaining = limiter.peek("192.0.2.1").remaining
        clock.set(now)
        return remaining

    for gap_ms in (0, 0, 0, 1300, 4000, 0, 700, 0, 0, 0, 0, 21_000, 0, 9000):
        clock.advance(gap_ms)
        response = get()
        r, t = (int(field[2:]) for field in response.headers["ratelimit"].split(";")[1:])
        assert remaining_after(t) > r and t <= int(response.headers.get("retry-after", t))
        is_a_bound = policy.startswith("sliding-window ") and (response.status_code == 200 or cost > 1)
        assert is_a_bound or remaining_after(t - 1.001) == r  # instants are rounded up to a millisecond


@pytest.mark.parametrize("trusted", [0, 1, ["10.0.0.0/8"]])
def test_behind_a_unix_socket_only_what_the_proxy_appended_counts(serve, trusted):
    get = serve("gcra 1/1h", trusted_proxies=trusted)
    chains = ["a, 198.51.100.1", "b, 198.51.100.1", "198.51.100.1, 198.51.100.2"]
    assert [get("", x_forwarded_for=chain).status_code for chain in chains] == [200, 429, 200]


def test_requests_with_no_address_share_a_key_and_say_so_once(serve, caplog):
    get = serve("gcra 1/1h")
    assert [get("").status_code for _ in range(2)] == [200, 429]
    assert caplog.text.count("X-Forwarded-For") == 1


def test_tcp_peer_without_an_address_is_no_proxy():
    scope = {
        "client": None,
        "server": ("127.0.0.1", 8000),
        "headers": [(b"x-forwarded-for", b"198.51.100.1")],
    }
    assert asgi.RateLimitMiddleware(None, "gcra 1/1h").client(scope) == "unknown"


def test_handshake_is_closed_where_the_server_cannot_send_a_response():
    sent = []

    async def send(message):
        sent.append(message["type"])

    app = asgi.RateLimitMiddleware(None, "gcra 1/1h", cost=lambda scope: 2)
    asyncio.run(app({"type": "websocket", "client": ("192.0.2.1", 1), "headers": []}, None, send))
    assert sent == ["websocket.close"]
