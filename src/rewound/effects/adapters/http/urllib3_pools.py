"""urllib3, at one attempt on one connection. requests and botocore send through it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from rewound.effects.adapters.http import wire
from rewound.effects.adapters.http.exchange import Exchange
from rewound.effects.gateway import Scope, current, replaying


def install() -> None:
    from urllib3 import HTTPConnectionPool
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
        exchange = _exchange(scope, self, method, url, headers)
        if (held := body.encode() if isinstance(body, str) else wire.held_bytes(body)) is not None:
            exchange.send(held)
        else:
            body = exchange.upload(body_to_chunks(body, method, conn.blocksize).chunks or ())
        if not scope.replaying:
            with wire.recording(exchange):
                return make_request(self, conn, method, url, body, headers, *args, **options)
        with _as_if_connected(self, conn):
            reply = exchange.serve()
        conn.sock, conn.is_verified = wire.ServedSocket(reply), True
        response = make_request(self, conn, method, url, None, {}, *args, **options)
        response.headers.update(wire.recorded_length(reply))
        return response

    pools._make_request = _make_request
    _keep_replays_off_the_pool()


def _exchange(scope: Scope, pool: Any, method: str, url: str, headers: Any) -> Exchange:
    scheme, host = pool.scheme, f"[{pool.host}]" if ":" in pool.host else pool.host
    if pool.port:
        host = f"{host}:{pool.port}"
    if not url.startswith("/") and "://" in url:  # The pool is a proxy's.
        scheme, netloc, path, query, _ = urlsplit(url)
        host, url = netloc.rpartition("@")[2], f"{path}?{query}"
    return Exchange(scope, method.upper(), scheme, host, url, list(headers.items()) if headers else [])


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


def _keep_replays_off_the_pool() -> None:
    """Taking a warm connection polls its socket, and a tunnel is dug before the request is made."""
    import urllib3

    pools: Any = urllib3.HTTPConnectionPool
    tls_pools: Any = urllib3.HTTPSConnectionPool
    get_conn, put_conn, prepare_proxy = pools._get_conn, pools._put_conn, tls_pools._prepare_proxy

    @wraps(get_conn)
    def _get_conn(self: Any, timeout: float | None = None) -> Any:
        return self._new_conn() if replaying() and self.pool is not None else get_conn(self, timeout)

    @wraps(put_conn)
    def _put_conn(self: Any, conn: Any) -> None:
        if not replaying():
            put_conn(self, conn)

    @wraps(prepare_proxy)
    def _prepare_proxy(self: Any, conn: Any) -> None:
        try:
            if not replaying():
                prepare_proxy(self, conn)
        except Exception:
            if scope := current():
                scope.incomplete("a tunnel through a proxy that could not be opened")
            raise

    pools._get_conn, pools._put_conn, tls_pools._prepare_proxy = _get_conn, _put_conn, _prepare_proxy
