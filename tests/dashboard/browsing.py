"""A real Chromium, and what a person does in it."""

import shutil
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from playwright.async_api import async_playwright, expect

from tests.support.access import PASSWORD
from tests.support.waiting import wait_until

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_PATIENCE_MS = 30_000


@asynccontextmanager
async def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "The browser tests need Chromium on PATH."
    expect.set_options(timeout=_PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser
        await browser.close()


class Visitor:
    """`problems` collects console errors, script errors, and requests that leave `url`."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.dialog = page.get_by_role("dialog")
        self.main = page.get_by_role("main")
        self.rows = page.locator("#page tbody tr")
        self.problems = []
        page.set_default_timeout(_PATIENCE_MS)
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("request", self._check_request)

    def _check_request(self, request):
        own = request.url == self.url or request.url.startswith(f"{self.url}/")
        if not own and urlsplit(request.url).scheme != "data":
            self.problems.append(f"A request for {request.url}")

    async def forgive(self, *statuses):
        """Chromium logs every refused request, so a test that provokes some names them."""
        await wait_until(lambda: len(self.problems) >= len(statuses))
        assert len(self.problems) == len(statuses), self.problems
        for status, problem in zip(statuses, self.problems, strict=True):
            assert f"status of {status}" in problem
        self.problems.clear()

    async def go(self, path):
        await self.page.goto(self.url + path)

    async def sign_in(self, username, password=PASSWORD):
        await self.page.get_by_label("Username").fill(username)
        await self.page.get_by_label("Password").fill(password)
        async with self.page.expect_navigation():
            await self.page.keyboard.press("Enter")

    async def follow(self, link):
        async with self.page.expect_navigation():
            await link.click()

    async def press(self, button, within=None):
        await (within or self.main).get_by_role("button", name=button, exact=True).click()

    async def read(self, title):
        await expect(self.dialog.get_by_role("heading")).to_have_text(title)

    async def answer(self, question, button):
        await self.read(question)
        await self.press(button, self.dialog)

    async def close(self, title):
        await self.read(title)
        await self.dialog.get_by_role("link", name="Close").click()
