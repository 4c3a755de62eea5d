"""Refreshing and the keyboard. The browser's clock is the test's to move."""

import time

from playwright.async_api import expect

from tests.support.backlog import Backlog

_SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
_COUNT_FETCHES = """() => {
    const original = fetch;
    window.fetches = 0;
    window.fetch = (...given) => (window.fetches++, original(...given));
}"""


async def test_a_refresh_keeps_what_the_user_did_and_says_when_it_fails(
    redis_server, database_url, unshared, tcp_proxy, stack, signed_in, producer
):
    proxy = tcp_proxy(database_url)
    api = await stack(redis_server.url, services=["api"], database_url=proxy.url)
    client = redis_server.client()
    backlog = Backlog(client, producer(redis_server.url))
    first, *_ = backlog.fill(["shop.sync"] * 30)
    ada = await signed_in(api, viewport={"width": 1280, "height": 500})
    page, stale = ada.page, ada.page.locator("#stale")
    await page.clock.install(time=time.time())
    await page.clock.pause_at(time.time() + 3600)

    await ada.go("/")
    backlog.fill(["shop.sync"] * 30)
    await page.clock.run_for(5_000)
    await expect(page.locator(".spark .line")).to_have_attribute("d", "M0 48h0L128 0")

    await ada.go("/queue?name=celery")
    await page.evaluate(_COUNT_FETCHES)
    depth = page.locator("#figures dd").first
    box, search = page.get_by_label(f"Select {first}"), page.get_by_role("searchbox")
    await page.get_by_text("Why depth and recorded queued differ").click()
    await box.check()
    await search.fill("half typed")
    await search.press("ArrowLeft")
    scrolled = await page.evaluate("scrollTo(0, 320), scrollY")
    assert scrolled == 320

    client.rpop("celery")
    await page.clock.run_for(4_900)
    assert await page.evaluate("fetches") == 0
    await page.clock.run_for(100)
    await expect(depth).to_contain_text("59")
    await expect(box).to_be_checked()
    await expect(page.get_by_role("button", name="Delete 1 selected")).to_be_visible()
    await expect(page.get_by_text("Depth is what is ready on the broker now.")).to_be_visible()
    assert await page.evaluate("scrollY") == scrolled
    await page.keyboard.type("!")
    await expect(search).to_have_value("half type!d")
    await box.uncheck()

    await page.evaluate(_SET_HIDDEN, True)
    client.rpop("celery")
    await page.clock.run_for(60_000)
    assert await page.evaluate("fetches") == 1
    await page.evaluate(_SET_HIDDEN, False)
    await expect(depth).to_contain_text("58")
    await expect(box).to_have_count(0)

    proxy.refuse()
    await page.clock.run_for(5_000)
    await expect(stale).to_contain_text("These figures are stale")
    await expect(stale).to_contain_text("database")
    await expect(depth).to_contain_text("58")
    proxy.pass_through()
    await api.stop("api")
    await page.clock.run_for(5_000)
    await expect(stale).to_contain_text("Queuescope does not answer.")
    await api.start("api")
    await page.clock.run_for(5_000)
    await expect(stale).to_be_hidden()
    assert [problem.rpartition(": ")[2] for problem in ada.problems] == [
        "the server responded with a status of 503 (Service Unavailable)",
        "net::ERR_CONNECTION_REFUSED",
    ]
    ada.problems.clear()

    await page.get_by_role("heading", name="Messages").click()
    for key in "jjx":
        await page.keyboard.press(key)
    await expect(ada.rows.nth(1).get_by_role("checkbox")).to_be_checked()
    await page.keyboard.press("p")
    fetches = await page.evaluate("fetches")
    await page.clock.run_for(60_000)
    assert await page.evaluate("fetches") == fetches
    await page.keyboard.press("t")
    async with page.expect_navigation(url="**/workers"):
        await page.keyboard.type("gw")
    await expect(page.locator("html")).to_have_css("color-scheme", "dark")

    await page.context.clear_cookies()
    async with page.expect_navigation(url="**/login?next=*workers"):
        await page.clock.run_for(5_000)
