"""A real server for every client, plain and over TLS: `python server.py PORT TLS_PORT CERTIFICATE`."""

import gzip
import json
import ssl
import sys
import threading
import time
import zlib
from base64 import b64encode
from collections import defaultdict
from contextlib import suppress
from hashlib import sha1, sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl

import brotli
import zstandard

ISSUED = "issued-9Kd3mQ7vXw2b"
COOKIE = "cookie-5Tn8cR4yLp6z"
DOCUMENT = json.dumps({"name": "Zoë", "rows": list(range(200))}, ensure_ascii=False).encode()
COMPRESS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": zstandard.compress,
    "br": brotli.compress,
    "": bytes,
}
serial = count(1)
seen = {"writes": 0, "last": None}
gates = defaultdict(threading.Event)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def route(self):
        path, _, query = self.path.partition("?")
        self.query = dict(parse_qsl(query))
        self.body = self.read_body()
        name = path.rpartition("/")[2]
        if name != "seen":
            seen["writes"] += self.command not in ("GET", "HEAD")
            seen["last"] = [self.requestline, self.headers.items(), sha256(self.body).hexdigest()]
        getattr(self, f"on_{name}", self.on_echo)()

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = route

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def head(self, headers, status=200, reason=None):
        self.send_response(status, reason)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body, *headers, status=200, reason=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        coding = self.query.get("coding", "")
        body = COMPRESS[coding](body)
        headers += (("Content-Encoding", coding),) * bool(coding)
        self.head(
            [("Content-Type", "application/json"), ("Content-Length", len(body)), *headers], status, reason
        )
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, pieces):
        packer = zlib.compressobj(wbits=31) if "coding" in self.query else None
        headers = [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")]
        self.head(headers + [("Content-Encoding", "gzip")] * bool(packer))
        for piece in pieces:
            self.chunk(packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) if packer else piece)
            time.sleep(0.002)
        if packer:
            self.chunk(packer.flush())
        self.chunk(b"")

    def chunk(self, piece):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def on_seen(self):
        self.reply(seen)

    def on_echo(self):
        time.sleep(float(self.query.get("wait", 0)))
        self.reply({"serial": next(serial), "size": len(self.body)})

    def on_document(self):
        self.reply(DOCUMENT, ("Vary", "Accept"), ("Vary", "Origin"), ("X-Name", "Zo\xeb"))

    def on_binary(self):
        self.reply(bytes(range(256)) * 4)

    def on_blank(self):
        self.reply(b"")

    def on_empty(self):
        self.head([], 204)

    def on_teapot(self):
        self.reply({"error": "short and stout"}, status=418, reason="No Coffee")

    def on_mislabelled(self):
        self.reply(DOCUMENT, ("Content-Encoding", "gzip"))

    def on_unframed(self):
        self.head([("Connection", "close")])
        self.wfile.write(DOCUMENT)

    def on_redirect(self):
        self.reply(b"", ("Location", "/document"), ("Set-Cookie", "lang=en"), status=302)

    def on_moved(self):
        self.reply(b"", ("Location", "/echo"), status=307)

    def on_flaky(self):
        self.reply(b"", status=200 if next(serial) % 3 == 0 else 503)

    def on_login(self):
        cookie = f"session={COOKIE}; Max-Age=3600; Path=/"
        self.reply({"access_token": ISSUED, "user": "ada"}, ("Set-Cookie", cookie))

    def on_login_events(self):
        event = json.dumps({"access_token": ISSUED, "credentials": {"value": COOKIE}}).encode()
        self.stream([b"data: " + event[:25], event[25:] + b"\n\n"])

    def on_balanced(self):
        self.reply({}, ("Set-Cookie", f"{self.query['cookie']}=node-{next(serial):08}; Path=/"))

    def on_events(self):
        def events():
            yield b"data: one\n\n"
            opened = "gate" not in self.query or gates[self.query["gate"]].wait(5)
            yield b"data: two\n\n" if opened else b"data: never released\n\n"
            yield b"data: three\n\n"

        self.stream(events())

    def on_release(self):
        gates[self.query["gate"]].set()
        self.reply({})

    def on_stall(self):
        self.head([("Transfer-Encoding", "chunked")])
        self.chunk(b"data: one\n\n")
        time.sleep(5)

    def on_cut(self):
        chunked = "chunked" in self.query
        self.head([("Transfer-Encoding", "chunked") if chunked else ("Content-Length", 100)])
        self.wfile.write(b"64\r\nhalf" if chunked else b"half")
        self.close_connection = True

    def on_socket(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = b64encode(sha1(key.encode()).digest()).decode()
        self.head(
            [("Upgrade", "websocket"), ("Connection", "upgrade"), ("Sec-WebSocket-Accept", accept)], 101
        )
        self.wfile.write(b"\x81\x05hello")
        self.close_connection = True

    def on_hang_up(self):
        self.close_connection = True

    def on_completions(self):
        chunk = {
            "id": f"chatcmpl-{next(serial)}",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": "m",
        }
        deltas = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in ("Hel", "lo ", "Zoë")]
        self.stream(
            [*(b"data: %b\n\n" % json.dumps(chunk | delta).encode() for delta in deltas), b"data: [DONE]\n\n"]
        )


if __name__ == "__main__":
    port, tls_port, certificate = sys.argv[1:]
    ThreadingHTTPServer.request_queue_size = 128
    secure = ThreadingHTTPServer(("127.0.0.1", int(tls_port)), Handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=secure.serve_forever, daemon=True).start()
    ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
