import asyncio
import time

from tests.support.events import event, publish, sent
from tests.support.waiting import wait_until


async def statuses(api):
    return {run["task_id"]: run["status"] for run in (await api.get("/api/tasks"))["items"]}


async def wait_for_status(api, task_id, status):
    async def has_it():
        return (await statuses(api)).get(task_id) == status

    await wait_until(has_it, timeout=40)


async def test_only_what_is_nowhere_is_lost(broker_url, stack, start_worker, producer, tmp_path):
    api = await stack(broker_url, worker_silence_seconds=3)
    doomed, _ = await asyncio.gather(
        start_worker(broker_url, queues="doomed"), start_worker(broker_url, queues="busy")
    )
    send, gate = producer(broker_url).send_task, (str(tmp_path / "gate"),)
    killed = send("tasks.block", gate, queue="doomed")
    safe = {
        send("tasks.add_limited", (1, 2), queue="busy").id: "succeeded",
        send("tasks.add_limited", (1, 2), queue="busy").id: "queued",
        send("tasks.block", gate, queue="busy").id: "started",
        send("tasks.add", (1, 2), queue="busy").id: "queued",
        send("tasks.add", (1, 2), queue="busy", countdown=600).id: "queued",
        send("tasks.add", (1, 2), queue="unserved").id: "queued",
    }
    publish(broker_url, [sent("never arrived", time.time(), queue="busy")])

    async def worker_is_known():
        return any(
            w["name"] == doomed.hostname and w["running"] for w in (await api.get("/api/workers"))["workers"]
        )

    await wait_until(worker_is_known)
    await asyncio.to_thread(doomed.kill)
    await wait_for_status(api, killed.id, "lost")
    await wait_for_status(api, "never arrived", "lost")
    assert await statuses(api) == safe | {killed.id: "lost", "never arrived": "lost"}

    publish(broker_url, [event("succeeded", killed.id, time.time(), runtime=1)])
    await wait_for_status(api, killed.id, "succeeded")
