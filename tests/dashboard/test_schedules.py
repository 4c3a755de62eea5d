import time

from playwright.async_api import expect

from queuescope.shared.schedules.rhythms import DAY, HOUR
from tests.schedules.test_keeping import record, study


async def test_schedules_are_stated_and_dismissed_on_their_page(stack, redis_url, database, signed_in):
    api, now = await stack(redis_url, services=["api"]), time.time()
    await record(database, "<b>nightly</b>", [now - 3 * HOUR - days * DAY for days in range(1, 11)])
    await record(database, "shop.sync", [now - 60 - turn * 900 for turn in range(30)])
    await study(database, (now - 30 * DAY, now))
    visitor = await signed_in(api, "/schedules", "operator")
    await expect(visitor.rows.first).to_contain_text("<b>nightly</b>")
    await expect(visitor.rows.first.locator(".badge")).to_have_text("late")

    await visitor.press("State a schedule")
    await visitor.dialog.get_by_label("Task name").fill("shop.close_books")
    await visitor.dialog.get_by_label("Or by cron").fill("0 2 * * 1-5")
    await visitor.dialog.get_by_label("In the time zone").fill("Europe/Berlin")
    await visitor.answer("State a schedule", "Save schedule")
    await visitor.close("Saved shop.close_books")
    await expect(visitor.rows).to_have_count(3)
    await visitor.press("Dismiss", visitor.rows.first)
    await visitor.close("Dismissed <b>nightly</b>")
    await expect(visitor.rows).to_have_count(2)
