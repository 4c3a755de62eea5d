"""The runaway incident in the browser, on RabbitMQ with no recorded run."""

import re

import pytest
from playwright.async_api import expect

from tests.support.backlog import operate
from tests.support.queues import wait_for_queue
from tests.support.rabbit_backlog import RabbitBacklog

_REFRESH = """() => new Promise((resolve) => {
    document.addEventListener("page:refreshed", () => resolve(), { once: true });
    document.dispatchEvent(new Event("page:changed"));
})"""


@pytest.mark.chaos
async def test_a_runaway_task_is_counted_removed_put_back_and_cancelled(amqp_url, stack, signed_in, producer):
    api, backlog = await stack(amqp_url, services=["api"]), RabbitBacklog(producer(amqp_url))
    sent = backlog.fill((["shop.sync"] * 29 + ["shop.receipt"]) * 40)
    await wait_for_queue(api, "celery", depth=1_200)
    ada = await signed_in(api, "/queue?name=celery&task_name=shop.sync")
    page = ada.page
    await expect(page.locator("#messages")).to_contain_text("No recorded run matches")
    await ada.press("Delete all matching")
    await ada.read("Delete every match?")
    await expect(ada.dialog).to_contain_text("up to 1,200 more")
    await page.keyboard.press("Escape")

    await ada.press("Count exactly")
    await expect(ada.dialog).to_contain_text("passes through Queuescope's database")
    await ada.answer("Count 1,200 messages exactly?", "Count them")
    await expect(ada.dialog).to_contain_text(re.compile(r"1,160\s*shop.sync"))
    await ada.close("Counted 1,200 messages")
    await expect(page.locator("#messages")).to_contain_text("1,160 matching messages")
    await ada.press("Delete all matching")
    await ada.answer("Delete 1,160 messages?", "Delete 1,160 messages")
    await ada.close("Deleted 1,160 messages")
    assert backlog.depth() == 40

    await ada.follow(page.get_by_role("link", name="Operations"))
    await ada.press("Undo")
    await ada.answer("Put 1,160 messages back?", "Put them back")
    await ada.close("Restored 1,160 messages")

    await ada.go("/tasks?task_name=shop.sync")
    await ada.press("Cancel all matching")
    await ada.answer("Cancel 1,160 tasks?", "Cancel 1,160 tasks")
    await ada.close("Cancelled 1,160 tasks")
    messages = backlog.drain()
    assert [each.headers["id"] for each in messages] == sent
    assert [each.headers["id"] for each in messages if not each.headers["expires"]] == sent[29::30]


@pytest.mark.chaos
async def test_a_look_outlasts_a_refresh_but_not_a_change(
    amqp_url, management_url, stack, signed_in, producer
):
    settings = {"queue_browser_amqp": True, "rabbitmq_management_url": management_url}
    api = await stack(amqp_url, services=["api"], **settings)
    first, _ = RabbitBacklog(producer(amqp_url)).fill(["shop.sync"] * 2)
    await wait_for_queue(api, "celery", depth=2)
    ada = await signed_in(api, "/queue?name=celery&look=true")
    messages = ada.page.locator("#messages")
    await ada.page.evaluate(_REFRESH)
    await expect(messages).to_contain_text(first)

    await operate(api, f"/api/queues/celery/messages/{first}", "DELETE")
    await ada.page.evaluate(_REFRESH)
    await expect(messages).not_to_contain_text(first)
    await expect(messages).to_contain_text("Look at the first messages")
