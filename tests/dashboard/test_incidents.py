"""What an on-call engineer does in the browser, checked against the broker."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.support.backlog import Backlog
from tests.support.unacked import take, wait_for_report, wait_for_states, waiting_ids
from tests.support.waiting import wait_until


async def test_a_runaway_task_is_found_removed_and_put_back(redis_server, stack, signed_in, producer):
    client, app = redis_server.client(), producer(redis_server.url)
    api = await stack(redis_server.url, services=["api"], task_queues=["emails", "slow"])
    sent = Backlog(client, app, "emails").fill(["shop.sync", "shop.sync", "shop.sync", "shop.receipt"] * 500)
    receipts = sent[3::4]
    ada = await signed_in(api)
    page = ada.page

    await expect(ada.rows.filter(has_text="emails")).to_contain_text("2,000")
    await ada.follow(page.get_by_role("link", name="emails"))
    await ada.follow(page.locator("#census").get_by_role("link", name=re.compile(r"shop.sync\s+1,500\s+75%")))
    await ada.press("Delete all matching")
    await ada.read("Delete 1,500 messages?")
    await expect(ada.dialog.get_by_label("Skip the trash")).not_to_be_checked()
    await page.keyboard.press("Enter")
    await expect(ada.dialog).to_be_hidden()
    assert waiting_ids(client, "emails") == sent

    await ada.press("Delete all matching")
    await ada.answer("Delete 1,500 messages?", "Delete 1,500 messages")
    await ada.close("Deleted 1,500 messages")
    assert waiting_ids(client, "emails") == receipts
    await expect(page.locator("#census")).not_to_contain_text("shop.sync")
    await expect(page.locator("#messages")).to_contain_text("No message matches")

    await ada.follow(page.get_by_role("link", name="Operations"))
    await ada.press("Undo")
    await ada.answer("Put 1,500 messages back?", "Put them back")
    await ada.close("Restored 1,500 messages")
    await expect(ada.rows.filter(has_text="Deleted")).to_contain_text("undone")
    waiting = waiting_ids(client, "emails")
    assert waiting == sent

    await ada.go("/queue?name=emails")
    for task_id in waiting[1:3]:
        await page.get_by_label(f"Select {task_id}").check()
    await ada.press("Move 2 selected")
    await ada.dialog.get_by_label("To the end of").select_option("slow")
    await ada.press("Continue", ada.dialog)
    await ada.answer("Move 2 messages?", "Move 2 messages")
    await ada.close("Moved 2 messages")
    assert waiting_ids(client, "slow") == waiting[1:3]

    await ada.press("Purge")
    name = ada.dialog.get_by_label("Type the queue's name")
    await name.fill("slow")
    await ada.answer("Purge 1,998 messages from emails?", "Purge queue")
    await expect(ada.dialog.get_by_role("alert")).to_contain_text("nothing was purged")
    assert client.llen("emails") == 1_998
    await name.fill(" emails ")
    await name.press("Enter")
    await ada.read("Purged 1,998 messages")
    assert (client.llen("emails"), client.llen("slow")) == (0, 2)
    await ada.follow(ada.dialog.get_by_role("link", name="Details"))
    await expect(ada.main.get_by_role("link", name=waiting[0])).to_be_visible()

    await ada.follow(page.get_by_role("link", name="Audit log"))
    await expect(ada.rows).to_have_count(5)
    await expect(ada.rows.first).to_contain_text(re.compile(r"the-admin\s+Purge\s+emails"))
    await ada.forgive(400)


@pytest.mark.chaos
async def test_an_operator_cancels_restores_pauses_and_grows(
    redis_server, stack, signed_in, start_worker, producer, tmp_path
):
    url, client, app = redis_server.url, redis_server.client(), producer(redis_server.url)
    api = await stack(url, worker_silence_seconds=3)
    doomed = await start_worker(url, queues="video")
    await wait_for_report(api, doomed)
    orphan = app.send_task("tasks.block_late", (str(tmp_path / "gate"),), queue="video").id
    await wait_for_states(api, {orphan: "running"})
    await asyncio.to_thread(doomed.kill)
    unproven = app.send_task("tasks.succeed", queue="other").id
    take(client, "other")
    picked, kept = ([app.send_task("tasks.add", (1, 2)).id for _ in range(2)] for _ in range(2))
    for _ in range(5):
        app.send_task("tasks.fail")

    async def all_recorded():
        return (await api.get("/api/tasks", queue="celery"))["total"] == 9

    await wait_until(all_recorded)
    ola = await signed_in(api, "/tasks?status=queued", "operator")
    page = ola.page
    for task_id in picked:
        await page.get_by_label(f"Select {task_id}").check()
    await ola.press("Cancel 2 selected")
    await expect(ola.dialog).to_contain_text(re.compile(r"2\s*tasks.add queued"))
    await expect(ola.dialog.get_by_label("Terminate running tasks")).not_to_be_checked()
    await ola.answer("Cancel 2 tasks?", "Cancel 2 tasks")
    await ola.close("Cancelled 2 tasks")

    await page.get_by_label("Task name").fill("tasks.fail")
    await ola.follow(page.get_by_role("button", name="Filter"))
    assert page.url.endswith("/tasks?status=queued&task_name=tasks.fail")
    await ola.press("Cancel all matching")
    await ola.answer("Cancel 5 tasks?", "Cancel 5 tasks")
    await ola.close("Cancelled 5 tasks")

    await wait_for_states(api, {orphan: "orphaned", unproven: "unknown"})
    await ola.go("/held")
    await page.get_by_label("Select all on this page").check()
    await ola.press("Restore 2 selected")
    await expect(ola.dialog).to_contain_text("may run twice")
    await expect(ola.dialog.get_by_label("Force")).not_to_be_checked()
    await ola.press("Restore", ola.dialog)
    await expect(ola.dialog).to_contain_text("1 refused")
    await ola.close("Restored 1 message")
    assert (waiting_ids(client, "video"), waiting_ids(client, "other")) == ([orphan], [])
    await expect(ola.rows).to_have_count(1)
    await ola.rows.get_by_role("checkbox").check()
    await ola.press("Restore 1 selected")
    await ola.dialog.get_by_label("Force").check()
    await ola.press("Restore", ola.dialog)
    await ola.close("Restored 1 message")
    assert waiting_ids(client, "other") == [unproven]

    worker = await start_worker(url, queues="celery")

    async def all_settled():
        return not (await api.get("/api/tasks", queue="celery", status="queued"))["total"]

    await wait_until(all_settled)
    await wait_until(lambda: worker.executions == kept)
    await wait_for_report(api, worker)

    await ola.go("/queue?name=celery")
    await ola.press("Pause")
    await ola.answer("Pause celery?", "Pause queue")
    await expect(ola.dialog).to_contain_text(worker.hostname)
    await ola.close("celery is paused")
    await ola.press("Resume")
    await ola.close("celery is running")

    await ola.go("/workers")
    row = ola.rows.filter(has_text=worker.hostname)
    await ola.press("Resize", row)
    await ola.press("Resize", ola.dialog)
    await ola.close(f"{worker.hostname} went from 1 slot to 2")
    await expect(row.locator(".slots").first.locator("i")).to_have_count(2)


async def test_the_same_search_twice_and_one_of_two_messages_of_a_task(
    redis_server, stack, signed_in, producer
):
    app = producer(redis_server.url)
    api = await stack(redis_server.url, services=["api"])
    app.send_task("shop.sync", ("first",), {"customer": 1472}, task_id="twin")
    ada = await signed_in(api, "/queue?name=celery")
    page, messages = ada.page, ada.page.locator("#messages")
    await page.get_by_label("Name, id or arguments").fill("1472")
    await ada.follow(page.get_by_role("button", name="Search"))
    await expect(messages.locator("mark:visible")).to_have_text("1472")

    app.send_task("shop.sync", ("second",), {"customer": 1472}, task_id="twin")
    async with page.expect_event("load"):
        await page.get_by_role("button", name="Search").click()
    await expect(messages).to_contain_text("2 matching messages")
    await page.get_by_label("Select twin").last.check()
    await ada.press("Delete 1 selected")
    await ada.answer("Delete 1 message?", "Delete 1 message")
    await ada.close("Deleted 1 message")
    left = (await api.get("/api/queues/celery/messages"))["messages"]
    assert [each["args"] for each in left] == ["('first',)"]
