"""The middleware as it is deployed: nginx, then a Unix socket, then gunicorn or uvicorn, then Redis."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support import ROOT, free_port, redis_server, require, serving, stalled

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{}}
http {{
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    access_log off;
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://unix:{socket};
            proxy_http_version 1.1;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $http_connection;
        }}
    }}
}}
"""
SERVERS = {
    "gunicorn": "gunicorn --bind unix:{socket} tests.live.apps:wsgi_app",
    "uvicorn": "uvicorn --uds {socket} --no-proxy-headers --lifespan off tests.live.apps:asgi_app",
}
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs all of 127.0.0.0/8")


@contextmanager
def deployed(server):
    """Yields `get(client's address, headers)` and Redis's port."""
    with (
        tempfile.TemporaryDirectory() as folder,
        redis_server(folder) as redis_port,
    ):  # a socket's path is short
        socket, port = Path(folder, "app.sock"), free_port()
        Path(folder, "nginx.conf").write_text(NGINX.format(port=port, socket=socket))

        def get(address, headers=None):
            with (
                httpx.Client(transport=httpx.HTTPTransport(local_address=address)) as client,
                client.stream("GET", f"http://127.0.0.1:{port}/", headers=headers) as response,
            ):
                return response

        command = [sys.executable, "-m", *SERVERS[server].format(socket=socket).split()]
        env = {**os.environ, "REDIS_PORT": str(redis_port)}
        with subprocess.Popen(command, cwd=ROOT, env=env) as app:
            try:
                with serving([require("nginx"), "-p", f"{folder}/", "-c", "nginx.conf"], port):
                    while get("127.0.0.1").status_code == 502:
                        assert app.poll() is None
                        time.sleep(0.05)
                    yield get, redis_port
            finally:
                app.terminate()


@pytest.mark.parametrize("server", SERVERS)
def test_each_client_has_its_own_key_and_a_stalled_redis_holds_up_one_request(server):
    with deployed(server) as (get, redis_port):
        claims = [{"X-Forwarded-For": f"198.51.100.{number}"} for number in range(3)]
        assert [get("127.0.0.2", claim).status_code for claim in claims] == [200, 200, 429]
        assert get("127.0.0.3").headers["ratelimit"] == '"api";r=1;t=1800'
        with stalled(redis_port):
            started = time.monotonic()
            assert [get("127.0.0.2").status_code for _ in range(10)] == [200] * 10
            assert time.monotonic() - started < 2


def test_websocket_handshakes_are_limited():
    pytest.importorskip("wsproto")
    with deployed("uvicorn") as (get, _):
        first, second, denied = (get("127.0.0.2", HANDSHAKE) for _ in range(3))
    assert [first.status_code, second.status_code, denied.status_code] == [101, 101, 429]
    assert first.headers["ratelimit"].startswith('"api";r=1;') and "retry-after" in denied.headers
