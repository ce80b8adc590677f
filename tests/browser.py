"""Fixtures that drive a real browser."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import require


# Playwright keeps an event loop running in this thread, so it must not outlive the module that uses it.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        chromium = playwright.chromium.launch(executable_path=require("chromium"), args=flags)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """Fails the test on a console error, a dialog, or a request for anything but a file or loopback."""
    context = browser.new_context(timezone_id="Asia/Tokyo", permissions=["clipboard-read", "clipboard-write"])
    page, problems = context.new_page(), []
    page.problems = problems
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    local = ("file://", "http://127.0.0.1:")
    page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
    yield page
    context.close()
    assert problems == []
