"""An app for each kind of server, which admits two requests from each client."""

import os

import redis
import redis.asyncio

from rewound.limiter import Limiter, RedisStore
from rewound.live import asgi, wsgi


def hello(environ, start_response):
    start_response("200 OK", [("Content-Length", "0")])
    return []


async def hello_or_accept(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
    elif scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        await receive()


def limited(middleware, app, library):
    store = RedisStore(library.Redis(host="127.0.0.1", port=int(os.environ["REDIS_PORT"])))
    return middleware.RateLimitMiddleware(
        app, Limiter("gcra 2/1h", store, name="api"), on_store_error="admit"
    )


wsgi_app = limited(wsgi, hello, redis)
asgi_app = limited(asgi, hello_or_accept, redis.asyncio)
