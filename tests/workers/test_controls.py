"""Controls, on real workers."""

import asyncio
from urllib.parse import quote

import pytest

from tests.support.waiting import wait_until


async def known(api, worker):
    async def listed():
        status, details = await api.request("GET", f"/api/workers/{quote(worker.hostname)}")
        return status == 200 and details["registered"] and details["pid"] and details

    return await wait_until(listed)


async def rate_of(api, worker, task_name):
    return next(
        task["rate_limit"]
        for task in (await known(api, worker))["registered"]
        if task["task_name"] == task_name
    )


async def test_events_and_a_rate_limit_reach_later_workers_and_lifting_restores_their_own(
    redis_url, stack, start_worker, producer
):
    api, mute = await stack(redis_url), {"worker_send_task_events": False}
    first = await start_worker(redis_url, config=mute)
    await known(api, first)
    (answer,) = (await api.post("/api/workers/events", {"enabled": True}))["workers"]
    assert answer == {"worker": first.hostname, "done": True, "message": "task events enabled"}
    path = "/api/task-types/tasks.add_limited/rate-limit"
    assert (await api.post(path, {"rate": " 600 per Minute"}))["workers"][0]["done"]
    for body, status in (({"rate": "0/m"}, 400), ({"rate": "fast"}, 400), ({}, 400)):
        assert (await api.request("POST", path, json=body)).status == status
    assert (
        await api.request("POST", "/api/task-types/nobody/rate-limit", json={"rate": "1/s"})
    ).status == 404

    later = await start_worker(redis_url, config=mute, queues="later")

    async def limited():
        return await rate_of(api, later, "tasks.add_limited") == "600/m"

    await wait_until(limited)
    sent = producer(redis_url).send_task("tasks.add", (1, 2), queue="later")

    async def recorded():
        return (await api.get(f"/api/tasks/{sent.id}"))["status"] == "succeeded"

    await wait_until(recorded)
    await api.post(path, {"rate": "5/s"})
    assert [order["value"] for order in (await api.get("/api/standing-orders"))["items"]] == ["on", "5/s"]
    await api.post(path, {"rate": None})
    assert [await rate_of(api, each, "tasks.add_limited") for each in (first, later)] == ["1/m", "1/m"]
    answers = (await api.post("/api/workers/events", {"enabled": False}))["workers"]
    assert [each["message"] for each in answers] == ["task events disabled"] * 2
    assert "Traceback" not in first.log + later.log


@pytest.mark.long_on_rabbitmq
async def test_one_worker_takes_and_drops_a_queue_scales_and_shuts_down(
    broker_url, stack, start_worker, producer, tmp_path
):
    api, app = await stack(broker_url), producer(broker_url)
    worker = await start_worker(broker_url, args=["--autoscale", "2,1"])
    path = f"/api/workers/{quote(worker.hostname)}"
    await known(api, worker)
    gate = tmp_path / "gate"
    running = app.send_task("tasks.block", (str(gate),), queue="extra")
    assert (await api.post(f"{path}/queues", {"queue": " extra\n"}))["done"]
    await wait_until(lambda: running.id in worker.executions)

    async def shown():
        page = await api.get("/worker", name=worker.hostname)
        return running.id in page and "tasks.add_limited" in page

    await wait_until(shown)
    assert (await api.request("DELETE", f"{path}/queues/extra")).body["done"]
    assert (await api.request("DELETE", f"{path}/queues/extra")).status == 404
    assert (await api.post(f"{path}/autoscale", {"min": 1, "max": 3}))["done"]
    assert (await api.post(f"{path}/shutdown"))["done"] and worker.running
    gate.touch()
    # Early releases of Celery 5.3 exit with 1 when they are told to shut down.
    assert await asyncio.to_thread(worker.wait) in (0, 1)
    assert f"[{running.id}] succeeded" in worker.log
    assert (await api.request("POST", f"{path}/shutdown")).status == 409
    actions = [entry["action"] for entry in (await api.get("/api/audit"))["items"]]
    assert actions == ["shutdown", "autoscale", "cancel_consumer", "add_consumer"]
