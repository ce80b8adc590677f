"""A user's browser or API client. Every request states the status that it expects."""

import html
import re
import time
from dataclasses import dataclass
from typing import Any

import httpx

from apps.forms import forms
from apps.processes import LOOPBACK

# What every site believes its address to be, so that a seeded database does not depend on a port.
ORIGIN = "http://localhost"


class StepError(Exception):
    """A response is not what the journey expects."""


@dataclass(frozen=True)
class Step:
    response: httpx.Response  # With its request, and so with every cookie and token that passed.
    seconds: float

    @property
    def entry(self) -> str:
        return f"{self.response.request.method} {self.response.request.url.path}"


class Browser:
    """Keeps cookies, follows no redirect by itself, and adds each request to `steps`."""

    def __init__(self, port: int, steps: list[Step], headers: dict[str, str] | None = None) -> None:
        self._client = httpx.Client(base_url=ORIGIN, transport=_ToSite(port), headers=headers, timeout=60)
        self._steps = steps

    def request(self, method: str, url: str, status: int, *, has: str = "", **options: Any) -> httpx.Response:
        """`has` is text that the body or the Location header must hold. The other options are httpx's."""
        began = time.perf_counter()
        response = self._client.request(method, url, **options)
        self._steps.append(step := Step(response, time.perf_counter() - began))
        if response.status_code != status:
            raise StepError(f"{step.entry} gave {response.status_code}, not {status}")
        if has not in response.text + response.headers.get("location", ""):
            raise StepError(f"{step.entry} lacks {has!r}")
        return response

    def get(self, url: str, status: int = 200, **options: Any) -> httpx.Response:
        return self.request("GET", url, status, **options)

    def post(self, url: str, status: int, **options: Any) -> httpx.Response:
        return self.request("POST", url, status, **options)

    def follow(self, redirect: httpx.Response, status: int = 200, **options: Any) -> httpx.Response:
        return self.get(str(redirect.url.join(redirect.headers["location"])), status, **options)

    def submit(
        self, page: httpx.Response, fields: dict[str, Any], status: int, *, action: str = "", **options: Any
    ) -> httpx.Response:
        """Fills in and posts the page's first form that has these fields, and `action` in its address."""
        names = {*fields, *options.get("files", ())}
        for form in forms(page.text):
            if names <= form.names and action in form.action:
                return self.post(
                    str(page.url.join(form.action)), status, data=form.values | fields, **options
                )
        raise StepError(f"{page.url.path} has no form with {sorted(names)} for {action or 'any address'}")

    def close(self) -> None:
        self._client.close()


def find(page: httpx.Response, pattern: str) -> str:
    """The first group of `pattern` in a page."""
    if found := re.search(pattern, page.text):
        return html.unescape(found[1])
    raise StepError(f"{page.url.path} lacks {pattern!r}")


class _ToSite(httpx.HTTPTransport):
    """Connects to the site's port whatever the address says, so that no link leads off the machine."""

    def __init__(self, port: int) -> None:
        super().__init__(verify=False)  # It speaks no TLS, and loading certificates is slow.
        self._port = port

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url.copy_with(scheme="http", host=LOOPBACK, port=self._port)
        options = {"headers": request.headers, "stream": request.stream, "extensions": request.extensions}
        return super().handle_request(httpx.Request(request.method, url, **options))
