import pytest

from queuescope.api.pages import frame
from queuescope.api.web import readings
from tests.dashboard.browsing import Visitor, chromium
from tests.support.access import add_user


@pytest.fixture
def unshared(monkeypatch):
    """Every page reads the broker afresh, so that a test need not wait for a shared reading to age."""
    monkeypatch.setattr(frame, "MAX_AGE_SECONDS", 0)
    monkeypatch.setattr(readings, "_REST_FACTOR", 0)
    monkeypatch.setattr(readings, "_PATIENCE_SECONDS", 60)


@pytest.fixture
async def visit():
    """`await visit(url)` opens a browser with no cookies. Any problem left in it fails the test."""
    visitors = []
    async with chromium() as browser:

        async def open_page(url, **options):
            visitors.append(Visitor(await browser.new_page(**options), url))
            return visitors[-1]

        yield open_page
        assert [problem for visitor in visitors for problem in visitor.problems] == []


@pytest.fixture
def signed_in(visit):
    """Name it after `stack`, so that the browser closes before the services do."""

    async def sign_in(api, path="/", role="admin", **options):
        await add_user(api, f"the-{role}", role)
        visitor = await visit(api.url, **options)
        await visitor.go(path)
        await visitor.sign_in(f"the-{role}")
        return visitor

    return sign_in
