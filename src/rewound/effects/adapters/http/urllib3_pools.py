"""urllib3, at one attempt on one connection. requests and botocore send through it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rewound.effects.adapters.http import wire
from rewound.effects.adapters.http.request import text
from rewound.effects.adapters.http.round_trip import RoundTrip
from rewound.effects.adapters.intercepting import intercept, live_only
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import MUTED, Instead, Watching
from rewound.effects.patching import Function


def install() -> None:
    from urllib3 import HTTPConnectionPool, HTTPSConnectionPool

    intercept(HTTPConnectionPool, "_make_request", _watch, _serve)
    intercept(HTTPConnectionPool, "_get_conn", serve=_connection)
    live_only(HTTPConnectionPool, "_put_conn")
    intercept(HTTPSConnectionPool, "_prepare_proxy", _watch_tunnel, lambda *_, **__: None)


def _trip(scope: Scope, pool: Any, method: str, url: str, headers: Any) -> RoundTrip:
    place = wire.locate(pool.scheme, pool.host, pool.port, url)
    return RoundTrip(scope, text(method).upper(), *place, list(headers.items()) if headers else [])


def _watch(scope: Scope, pool: Any, conn: Any, method: str, url: str, **options: Any) -> Watching:
    trip = wire.awaited[conn] = _trip(scope, pool, method, url, options.get("headers"))
    call = trip.record()
    if not trip.hold(body := options.get("body")):
        options["body"] = trip.tee(body)
    _, error = yield Instead(call, (pool, conn, method, url), options)
    if error is not None:
        wire.awaited.pop(conn, None)
    if trip.head is None and error is None:
        scope.incomplete("a response that urllib3 got without http.client")


def _serve(live: Function, pool: Any, conn: Any, method: str, url: str, **options: Any) -> Any:
    if (scope := current()) is None:
        return live(pool, conn, method, url, **options)
    trip = _trip(scope, pool, method, url, options.get("headers"))
    trip.read(options.get("body"))
    with _as_if_connected(pool, conn):
        reply = trip.reply(trip.serve())
    conn.sock, conn.is_verified = wire.ServedSocket(reply), True
    response = live(pool, conn, method, url, **options | {"body": None, "headers": {}})
    wire.restore_length(reply, response.headers)
    return response


@contextmanager
def _as_if_connected(pool: Any, conn: Any) -> Iterator[None]:
    """Gives a recorded exception back the objects that a recording cannot hold."""
    from urllib3.exceptions import ConnectTimeoutError, NewConnectionError, PoolError

    conn._has_connected_to_proxy = True
    try:
        yield
    except PoolError as error:
        error.pool = pool
        raise
    except ConnectTimeoutError as error:
        conn._has_connected_to_proxy = False
        if isinstance(error, NewConnectionError):
            error.conn = conn
        elif len(error.args) == 2:
            error.args = (conn, error.args[1])
        raise


def _connection(live: Function, pool: Any, *args: Any, **options: Any) -> Any:
    """Taking a warm connection from the pool would poll its socket."""
    return live(pool, *args, **options) if pool.pool is None else pool._new_conn()


def _watch_tunnel(scope: Scope, pool: Any, conn: Any) -> Watching:
    """A proxy's tunnel is opened before the request, so its failure is no answer."""
    _, error = yield MUTED
    if error is not None:
        scope.incomplete("a tunnel through a proxy that could not be opened")
