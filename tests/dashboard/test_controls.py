"""A worker's page, and the button that turns events on."""

import asyncio
import re

from playwright.async_api import expect


async def test_an_admin_turns_events_on_limits_a_rate_and_shuts_a_worker_down(
    redis_url, stack, signed_in, start_worker, producer, tmp_path
):
    api, app = await stack(redis_url), producer(redis_url)
    worker = await start_worker(redis_url, concurrency=2, config={"worker_send_task_events": False})
    ada = await signed_in(api, "/")
    page = ada.page
    await ada.press("Turn events on")
    # The sampler enforces the same order, and may reach the worker first.
    await expect(ada.dialog).to_contain_text(re.compile("task events (already )?enabled"))
    await ada.close("Events are kept on")

    gate = tmp_path / "gate"
    for _ in range(2):
        app.send_task("tasks.block", (str(gate),))
    for name in ("tasks.add", "tasks.succeed", "tasks.succeed"):
        app.send_task(name, (17, 25) if name == "tasks.add" else ())
    await ada.go("/workers")
    await expect(page.locator("#orders")).to_contain_text("Events are kept on")
    await expect(page.locator("#workers .buffer small")).to_contain_text("tasks.succeed and 1 more")
    await ada.go("/held")
    await expect(ada.rows.filter(has_text="tasks.add")).to_contain_text("(17, 25)")

    await ada.go("/workers")
    await ada.follow(page.get_by_role("link", name=worker.hostname).first)
    await expect(page.locator("#running tbody tr")).to_have_count(2)
    await ada.press("Limit", page.locator("#registered tr").filter(has_text="tasks.add_limited"))
    await ada.dialog.get_by_label("Rate").fill("10 / min")
    await ada.press("Save limit", ada.dialog)
    await ada.close("Limited to 10/m")

    await ada.press("Shut down")
    await ada.answer(f"Shut down {worker.hostname}?", "Shut down")
    await ada.read("Shutdown")
    gate.touch()
    # Early releases of Celery 5.3 exit with 1 when they are told to shut down.
    assert await asyncio.to_thread(worker.wait) in (0, 1)
