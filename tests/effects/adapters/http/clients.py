"""Each library behind one small async face, so that one test drives them all. Each keeps one long-lived client.

A library is imported only when its client is made, and the test is skipped where it is not installed.
"""

import http.client
import urllib.error
import urllib.request
import zlib
from contextlib import asynccontextmanager, closing
from http.cookiejar import Cookie
from urllib.parse import urljoin, urlsplit

import brotli
import pytest
import zstandard


class Client:
    keeps_cookies = True

    def __init__(self, server, base):
        self.server, self.base = server, base
        self.library = pytest.importorskip(self.module)

    async def fetch(self, path, method="GET", body=None, headers=None, timeout=10):
        """The status, the reason, the headers and the decoded body."""
        url = path if "://" in path else self.base + path
        async with self.open(method, url, body, headers or {}, timeout) as (*head, pieces):
            return [*head, b"".join([piece async for piece in pieces])]

    def stream(self, path, timeout=10):
        return self.open("GET", self.base + path, None, {}, timeout)

    def set_cookie(self, name, value):
        cookie = Cookie(
            0, name, value, None, False, "", False, False, "/", True, False, None, True, None, None, {}
        )
        getattr(self.jar, "jar", self.jar).set_cookie(cookie)

    def fresh(self):
        return type(self)(self.server, self.base)

    def close(self):
        pass


async def each(pieces):
    for piece in pieces:
        yield piece


def streamed(body):
    return body if body is None or isinstance(body, bytes) else each(body)


class Httpx(Client):
    module = "httpx"

    def __init__(self, server, base):
        super().__init__(server, base)
        self.client = self.library.Client(verify=server.trust, follow_redirects=True)
        self.close, self.jar = self.client.close, self.client.cookies

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        with self.client.stream(method, url, content=body, headers=headers, timeout=timeout) as got:
            yield got.status_code, got.reason_phrase, got.headers.multi_items(), each(got.iter_bytes())


class Httpx2(Httpx):
    module = "httpx2"


class AsyncHttpx(Client):
    module = "httpx"

    def __init__(self, server, base):
        super().__init__(server, base)
        # Each test's body has an event loop of its own, which no connection may outlive.
        limits = self.library.Limits(max_keepalive_connections=0)
        self.client = self.library.AsyncClient(verify=server.trust, follow_redirects=True, limits=limits)
        self.jar = self.client.cookies

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        async with self.client.stream(
            method, url, content=streamed(body), headers=headers, timeout=timeout
        ) as got:
            yield got.status_code, got.reason_phrase, got.headers.multi_items(), got.aiter_bytes()


class AsyncHttpx2(AsyncHttpx):
    module = "httpx2"


class Requests(Client):
    module = "requests"

    def __init__(self, server, base):
        super().__init__(server, base)
        self.session = self.library.Session()
        self.close, self.jar = self.session.close, self.session.cookies

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        options = {"timeout": timeout, "stream": True, "verify": self.server.authority}
        with self.session.request(method, url, data=body, headers=headers, **options) as got:
            yield got.status_code, got.reason, list(got.headers.items()), each(got.iter_content(512))


class Urllib3(Client):
    module = "urllib3"
    keeps_cookies = False

    def __init__(self, server, base):
        super().__init__(server, base)
        retries = self.library.Retry(connect=0, read=0, other=0)
        headers = self.library.make_headers(accept_encoding=True)
        self.pool = self.library.PoolManager(ssl_context=server.trust, retries=retries, headers=headers)
        self.close = self.pool.clear

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        options = {"headers": self.pool.headers | headers, "timeout": timeout, "preload_content": False}
        with self.pool.request(method, url, body=body, **options) as got:
            yield (
                got.status,
                got.reason,
                list(got.headers.items()),
                each(got.stream(512, decode_content=True)),
            )


class Urllib(Client):
    module = "urllib.request"

    def __init__(self, server, base):
        super().__init__(server, base)
        handlers = urllib.request.HTTPSHandler(context=server.trust), urllib.request.HTTPCookieProcessor()
        self.opener = urllib.request.build_opener(*handlers)
        self.jar = handlers[1].cookiejar

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        request = urllib.request.Request(url, body, {"Accept-Encoding": "gzip"} | headers, method=method)
        try:
            got = self.opener.open(request, timeout=timeout)
        except urllib.error.HTTPError as error:
            got = error
        with got:
            yield got.status, got.reason, got.headers.items(), each(decoded(got))


class HttpClient(Client):
    module = "http.client"
    keeps_cookies = False

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        scheme, host, path, query, _ = urlsplit(url)
        if scheme == "https":
            connection = http.client.HTTPSConnection(host, timeout=timeout, context=self.server.trust)
        else:
            connection = http.client.HTTPConnection(host, timeout=timeout)
        with closing(connection):
            connection.request(method, f"{path}?{query}", body, {"Accept-Encoding": "gzip"} | headers)
            with connection.getresponse() as got:
                if got.status == 302:
                    async with self.open(
                        "GET", urljoin(url, got.headers["Location"]), None, {}, timeout
                    ) as moved:
                        yield moved
                else:
                    yield got.status, got.reason, got.headers.items(), each(decoded(got))


def decoded(got):
    """The standard library leaves decompression to its caller."""
    decoders = {
        "gzip": zlib.decompressobj(31).decompress,
        "deflate": zlib.decompressobj().decompress,
        "zstd": zstandard.ZstdDecompressor().decompressobj().decompress,
        "br": brotli.Decompressor().process,
    }
    if coding := got.headers["Content-Encoding"]:
        return filter(None, map(decoders[coding], iter(got.read1, b"")))
    return iter(got.read1 if got.chunked else got.read, b"")


class Aiohttp(Client):
    module = "aiohttp"

    def __init__(self, server, base):
        super().__init__(server, base)
        self.jar = None

    def set_cookie(self, name, value):
        self.jar.update_cookies({name: value})

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        self.jar = self.library.CookieJar() if self.jar is None else self.jar
        options = {
            "headers": headers,
            "ssl": self.server.trust,
            "timeout": self.library.ClientTimeout(timeout),
        }
        async with (
            self.library.ClientSession(cookie_jar=self.jar) as session,
            session.request(method, url, data=streamed(body), **options) as got,
        ):
            yield (
                got.status,
                got.reason,
                [(str(k), v) for k, v in got.headers.items()],
                got.content.iter_any(),
            )


CLIENTS = [Httpx, AsyncHttpx, Httpx2, AsyncHttpx2, Requests, Urllib3, Urllib, HttpClient, Aiohttp]
