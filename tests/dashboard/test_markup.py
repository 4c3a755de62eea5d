"""Every page, busy and with markup wherever a user's text goes, on a phone's screen."""

import time
from urllib.parse import quote

from playwright.async_api import expect

from tests.support.events import store, whole_run
from tests.support.unacked import wait_for_report
from tests.support.waiting import wait_until

MARKUP = "\"'><img class=injected src=x onerror=alert(1)></textarea>{{7*7}}"


async def test_users_text_stays_text_and_no_page_overflows(
    redis_url, database, stack, signed_in, start_worker, producer, tmp_path
):
    queue, task, argument, error = (f"{name}{MARKUP}" for name in ("queue", "task", "argument", "error"))
    api = await stack(redis_url, queue_sample_interval_seconds=1)
    worker, app = await start_worker(redis_url, name="<i>w", queues=[queue]), producer(redis_url)
    began = time.time() - 600
    runs = (whole_run(f"run-{n}", began + n, 0.1, 0.2 + n % 7 / 3, queue, name=task) for n in range(60))
    await store(database, [event for run in runs for event in run])
    failed = app.send_task("tasks.fail", (error,), queue=queue).id
    app.send_task("tasks.succeed", queue=queue, countdown=600)
    for _ in range(5):
        app.send_task("tasks.block", (str(tmp_path / "gate"),), queue=queue)
    await wait_until(lambda: len(worker.executions) == 2)
    for name in (queue, queue, f"unread{MARKUP}"):
        app.send_task(task, (argument,), queue=name)
    await wait_for_report(api, worker)
    wanted = {"action": "delete", "filter": {"task_name": task}}
    operation = await api.post(f"/api/queues/{quote(queue, safe='')}/messages/bulk", wanted)
    app.send_task(task, (argument,), queue=queue)

    async def is_diagnosed():
        return any(each["kind"] == "no_consumer" for each in (await api.get("/api/doctor"))["findings"])

    await wait_until(is_diagnosed, timeout=60, interval=0.3)
    # The page of a run that is not stored yet is a 404, which never refreshes.
    await wait_until(
        lambda: database.fetchval("SELECT status = 'failed' FROM runs WHERE task_id = $1", failed)
    )
    ada = await signed_in(api, viewport={"width": 375, "height": 700})
    page, in_url = ada.page, quote(queue, safe="")
    for path, texts in {
        "/": [queue, "No consumer"],
        f"/queue?name={in_url}": [queue, task, "argument", "onerror=alert(1)"],
        f"/tasks?q={quote(MARKUP)}": [task],
        f"/task?id={failed}": [f"ValueError: {error}", "Traceback", "before starting", "<i>w@test"],
        "/insights": [task],
        "/workers": ["<i>w@test", queue, "1 of 1"],
        "/held": [queue],
        "/held/delayed": [queue],
        "/doctor": [f"unread{MARKUP}"],
        f"/doctor/what-if?queue={in_url}&workers=3": ["Multiplier 1", "Your scenario"],
        "/operations": [queue, task],
        f"/operation?id={operation['operation_id']}": [queue, task],
        "/audit": [queue],
        "/alerts/rules": ["Deep backlog"],
    }.items():
        await ada.go(path)
        for text in texts:
            await expect(ada.main).to_contain_text(text)
        assert await page.locator(".injected, main i:not(.slots i)").count() == 0, path
        assert await page.evaluate("document.documentElement.scrollWidth") == 375, path
        if "what-if" in path:
            await expect(ada.rows.first.locator(".number small")).to_contain_text(" to ")

    await ada.go(f"/queue?name={in_url}&task_name={quote(task, safe='')}")
    await ada.press("Delete all matching")
    await expect(ada.dialog).to_contain_text(task)
    await ada.press("Delete 1 message", ada.dialog)
    await ada.read("Deleted 1 message")
    assert await page.locator(".injected").count() == 0
