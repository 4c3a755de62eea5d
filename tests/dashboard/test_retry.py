import time

from playwright.async_api import expect

from tests.retries.runs import drain, failed_run, seed_failures
from tests.support.events import store
from tests.support.waiting import wait_until


async def test_retrying_from_tasks_with_a_pace_and_stopping_it(
    redis_server, redis_url, stack, database, signed_in
):
    await seed_failures(database, ["kept-1", "kept-2", "kept-3"])
    at = time.time() - 60
    await store(database, [*failed_run("shown", at), *failed_run("cut", at, args="('a...',)")])
    visitor = await signed_in(await stack(redis_url, services=["api"]), "/tasks?status=failed", "operator")
    dialog = visitor.dialog

    await visitor.main.get_by_role("button", name="Retry all matching").click()
    await expect(dialog.get_by_role("heading")).to_have_text("Retry 3 tasks?")
    await dialog.get_by_role("button", name="Rebuild those").click()
    await expect(dialog).to_contain_text("A rebuilt message loses its chain")
    assert drain(redis_url) == []
    await dialog.get_by_label("Tasks a second").fill("0.01")
    await dialog.get_by_label("Tasks a second").press("Enter")
    await visitor.follow(dialog.get_by_role("link", name="Follow its progress"))
    await expect(visitor.main.get_by_role("heading", level=1)).to_contain_text("Retried 1 task so far")
    await visitor.main.get_by_role("button", name="Stop").click()
    await expect(dialog).to_contain_text("by the-operator, with 4 runs left")

    await visitor.go("/task?id=kept-3")
    await visitor.main.get_by_role("button", name="Retry").click()
    await dialog.get_by_role("button", name="Retry 1 task").click()
    await expect(visitor.page.locator("#attempt-2")).to_contain_text("at the request of the-operator")
    await wait_until(lambda: redis_server.client().llen("celery") >= 2)
    assert [message.headers["id"] for message in drain(redis_url)] == ["kept-1", "kept-3"]
