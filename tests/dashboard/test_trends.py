"""From the table to a task's charts, zooming, and comparing around a mark."""

from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.async_api import expect

from tests.insights.history import store_deploy, watch

LABEL = "Deploy <img src=x> 42"


async def test_finding_what_a_deploy_changed(redis_url, database, stack, signed_in):
    at = await store_deploy(database)
    await watch(database, (at - 7200, at + 5400), (at + 6000, None))
    api = await stack(redis_url, ("api",))
    ada = await signed_in(api, "/insights?hours=6")
    page = ada.page
    await expect(ada.rows).to_have_count(4)
    await ada.follow(page.get_by_role("link", name="app.slowed"))
    await page.get_by_role("button", name="Add a mark").click()
    await ada.dialog.get_by_label("What happened").fill(LABEL)
    await ada.dialog.get_by_label("When").fill(datetime.fromtimestamp(at, UTC).isoformat())
    await ada.dialog.get_by_role("button", name="Add mark").click()
    await expect(ada.dialog).to_contain_text(f"Marked {LABEL}")
    await page.keyboard.press("Escape")
    for drawn in (".moment", ".gap"):
        await expect(page.locator(f".trends {drawn}")).to_have_count(5)

    chart = page.locator("#throughput svg")
    await chart.scroll_into_view_if_needed()
    box = await chart.bounding_box()
    await page.mouse.move(box["x"] + box["width"] / 3, box["y"] + 50)
    await page.mouse.down()
    await page.mouse.move(box["x"] + box["width"] * 2 / 3, box["y"] + 50)
    async with page.expect_navigation():
        await page.mouse.up()

    def shown():
        query = parse_qs(urlsplit(page.url).query)
        moments = (datetime.fromisoformat(query[name][0]) for name in ("date_from", "date_to"))
        return [moment.replace(tzinfo=UTC).timestamp() - at for moment in moments]

    assert shown() == pytest.approx([-3600, 3600], abs=300)
    await ada.follow(page.get_by_role("link", name="Zoom in"))
    assert shown() == pytest.approx([-1800, 1800], abs=300)
    await page.locator("#runtime svg").press("ArrowLeft")
    await expect(page.locator("#runtime output")).to_contain_text("p50 7.0 s")

    await ada.go("/insights/compare")
    await expect(ada.rows.first).to_contain_text("Runs 7 times slower")
    await page.set_viewport_size({"width": 375, "height": 700})
    for path in ("/insights/trends?hours=6", "/insights/compare"):
        await ada.go(path)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 375
    await page.get_by_role("button", name="Delete").click()
    await ada.dialog.get_by_role("button", name="Delete mark").click()
    await expect(ada.main).to_contain_text("Choose a moment")
