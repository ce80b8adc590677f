import asyncio
from wsgiref.validate import validator

import httpx
import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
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
        limiter = Limiter(
            "gcra 9/1h", RedisStore(redis.Redis("127.0.0.1", port, retry=Retry(NoBackoff(), 0)))
        )
        with pytest.raises(ValueError, match="on_store_error"):
            serve(limiter)
        admitting, denying = serve(limiter, on_store_error="admit"), serve(limiter, on_store_error="deny")
        assert [admitting().status_code, denying().status_code] == [200, 200]
    assert [admitting().status_code, denying().status_code] == [200, 503]
