"""Each library behind one small async face, so that one test drives them all. Each keeps one long-lived client."""

import urllib.error
import urllib.request
from contextlib import asynccontextmanager

import aiohttp
import httpx
import httpx2
import requests
import urllib3


class Client:
    keeps_cookies = True

    def __init__(self, server, base):
        self.server, self.base = server, base

    async def fetch(self, path, method="GET", body=None, headers=None, timeout=10):
        """The status, the reason, the headers and the decoded body."""
        url = path if "://" in path else self.base + path
        async with self.open(method, url, body, headers or {}, timeout) as (*head, pieces):
            return [*head, b"".join([piece async for piece in pieces])]

    def stream(self, path, timeout=10):
        return self.open("GET", self.base + path, None, {}, timeout)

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
    library = httpx

    def __init__(self, server, base):
        super().__init__(server, base)
        self.client = self.library.Client(verify=server.trust, follow_redirects=True)
        self.close = self.client.close

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        with self.client.stream(method, url, content=body, headers=headers, timeout=timeout) as got:
            yield got.status_code, got.reason_phrase, got.headers.multi_items(), each(got.iter_bytes())


class Httpx2(Httpx):
    library = httpx2


class AsyncHttpx(Client):
    library = httpx

    def __init__(self, server, base):
        super().__init__(server, base)
        # Each test's body has an event loop of its own, which no connection may outlive.
        limits = self.library.Limits(max_keepalive_connections=0)
        self.client = self.library.AsyncClient(verify=server.trust, follow_redirects=True, limits=limits)

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        async with self.client.stream(
            method, url, content=streamed(body), headers=headers, timeout=timeout
        ) as got:
            yield got.status_code, got.reason_phrase, got.headers.multi_items(), got.aiter_bytes()


class AsyncHttpx2(AsyncHttpx):
    library = httpx2


class Requests(Client):
    def __init__(self, server, base):
        super().__init__(server, base)
        self.session = requests.Session()
        self.close = self.session.close

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        options = {"timeout": timeout, "stream": True, "verify": self.server.authority}
        with self.session.request(method, url, data=body, headers=headers, **options) as got:
            yield got.status_code, got.reason, list(got.headers.items()), each(got.iter_content(512))


class Urllib3(Client):
    keeps_cookies = False

    def __init__(self, server, base):
        super().__init__(server, base)
        retries = urllib3.Retry(connect=0, read=0, other=0)
        headers = urllib3.make_headers(accept_encoding=True)
        self.pool = urllib3.PoolManager(ssl_context=server.trust, retries=retries, headers=headers)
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
    def __init__(self, server, base):
        super().__init__(server, base)
        handlers = urllib.request.HTTPSHandler(context=server.trust), urllib.request.HTTPCookieProcessor()
        self.opener = urllib.request.build_opener(*handlers)

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        request = urllib.request.Request(url, body, {"Accept-Encoding": "gzip"} | headers, method=method)
        try:
            got = self.opener.open(request, timeout=timeout)
        except urllib.error.HTTPError as error:
            got = error
        with got:
            yield got.status, got.reason, got.headers.items(), each(self.decoded(got))

    def decoded(self, got):
        """urllib leaves decompression to its caller."""
        if coding := got.headers["Content-Encoding"]:
            decoder = urllib3.response._get_decoder(coding)
            return filter(None, map(decoder.decompress, iter(got.read1, b"")))
        return iter(got.read1 if got.chunked else got.read, b"")


class Aiohttp(Client):
    def __init__(self, server, base):
        super().__init__(server, base)
        self.jar = None

    @asynccontextmanager
    async def open(self, method, url, body, headers, timeout):
        self.jar = aiohttp.CookieJar() if self.jar is None else self.jar
        options = {"headers": headers, "ssl": self.server.trust, "timeout": aiohttp.ClientTimeout(timeout)}
        async with (
            aiohttp.ClientSession(cookie_jar=self.jar) as session,
            session.request(method, url, data=streamed(body), **options) as got,
        ):
            yield (
                got.status,
                got.reason,
                [(str(k), v) for k, v in got.headers.items()],
                got.content.iter_any(),
            )


CLIENTS = [Httpx, AsyncHttpx, Httpx2, AsyncHttpx2, Requests, Urllib3, Urllib, Aiohttp]
