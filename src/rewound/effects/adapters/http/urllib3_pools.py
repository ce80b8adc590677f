"""urllib3, at one attempt on one connection. requests and botocore send through it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from rewound.effects.adapters.http import wire
from rewound.effects.adapters.http.round_trip import RoundTrip
from rewound.effects.adapters.patching import Function, around, live_only
from rewound.effects.gateway import Scope, current, replaying


def install() -> None:
    from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
    from urllib3.util.request import body_to_chunks

    wire.install()
    pools: Any = HTTPConnectionPool
    make_request = pools._make_request

    @wraps(make_request)
    def _make_request(
        self: Any,
        conn: Any,
        method: str,
        url: str,
        body: Any = None,
        headers: Any = None,
        *args: Any,
        **options: Any,
    ) -> Any:
        scope = current()
        if scope is None:
            return make_request(self, conn, method, url, body, headers, *args, **options)
        trip = _trip(scope, self, method, url, headers)
        if (held := body.encode() if isinstance(body, str) else wire.held_bytes(body)) is not None:
            trip.send(held)
        else:
            body = trip.upload(body_to_chunks(body, method, conn.blocksize).chunks or ())
        if not scope.replaying:
            with wire.recording(trip):
                return make_request(self, conn, method, url, body, headers, *args, **options)
        with _as_if_connected(self, conn):
            reply = trip.serve()
        conn.sock, conn.is_verified = wire.ServedSocket(reply), True
        response = make_request(self, conn, method, url, None, {}, *args, **options)
        response.headers.update(wire.recorded_length(reply))
        return response

    pools._make_request = _make_request
    around(pools, "_get_conn", _connection)
    live_only(pools, "_put_conn")
    around(HTTPSConnectionPool, "_prepare_proxy", _tunnel)


def _trip(scope: Scope, pool: Any, method: str, url: str, headers: Any) -> RoundTrip:
    scheme, host = pool.scheme, f"[{pool.host}]" if ":" in pool.host else pool.host
    if pool.port:
        host = f"{host}:{pool.port}"
    if not url.startswith("/") and "://" in url:  # The pool is a proxy's.
        scheme, netloc, path, query, _ = urlsplit(url)
        host, url = netloc.rpartition("@")[2], f"{path}?{query}"
    return RoundTrip(scope, method.upper(), scheme, host, url, list(headers.items()) if headers else [])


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
    return pool._new_conn() if replaying() and pool.pool is not None else live(pool, *args, **options)


def _tunnel(live: Function, pool: Any, conn: Any) -> None:
    """Opens a proxy's tunnel, except in a replay. That comes before the request, so its failure is no answer."""
    try:
        if not replaying():
            live(pool, conn)
    except Exception:
        if scope := current():
            scope.incomplete("a tunnel through a proxy that could not be opened")
        raise
