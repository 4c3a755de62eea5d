"""The plugin's buttons, in a browser."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.plugin.wire import worker_state
from tests.support.waiting import wait_until


@pytest.mark.chaos
async def test_run_now_and_give_back(redis_url, stack, start_worker, producer, signed_in, unshared, tmp_path):
    app = producer(redis_url)
    queuescope, worker = await asyncio.gather(stack(redis_url), start_worker(redis_url, plugin=True))
    later = app.send_task("tasks.block", [str(tmp_path / "gate")], countdown=600)
    await worker_state(queuescope, worker, delayed=1)
    ada = await signed_in(queuescope, "/held/delayed")
    await ada.press("Run now")
    await ada.answer("Run this task now?", "Run now")
    await ada.close(f"{worker.hostname} runs it now")
    await wait_until(lambda: worker.executions == [later.id])

    app.send_task("tasks.succeed")
    await worker_state(queuescope, worker, reserved=1)
    await ada.go("/workers")
    await expect(ada.rows.first).to_contain_text("plugin 0.")
    await ada.press("Give back")
    await ada.answer(f"Take tasks back from {worker.hostname}?", "Give back")
    await ada.close(f"{worker.hostname} gave back 1 task")
