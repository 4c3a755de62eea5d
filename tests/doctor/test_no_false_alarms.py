"""Real workers in states that look like trouble and are none."""

import asyncio

import pytest

from tests.doctor.conftest import PATIENCE_SECONDS
from tests.support.queues import read_queue
from tests.support.waiting import wait_until

# Longer than any condition has to last at the tests' poll interval.
LONG_ENOUGH_SECONDS = 3.5


@pytest.mark.long_on_rabbitmq
async def test_ordinary_life_has_no_finding(broker_url, clinic, start_worker, producer, tmp_path):
    doctor, app = await clinic(broker_url), producer(broker_url)
    gate, shut = tmp_path / "gate", tmp_path / "shut"
    options = {"queues": "celery,paused", "args": ["--include", "tests.doctor.prompt_exit"]}
    *pair, busy, spare, limited = await asyncio.gather(
        *(start_worker(broker_url, **options) for _ in range(2)),
        start_worker(broker_url, queues="later,mine"),
        start_worker(broker_url, queues="later"),
        start_worker(broker_url, queues="limited"),
    )
    await doctor.holds(limited, running=0)

    async def is_healthy():
        return (await doctor.findings())["healthy"]

    await wait_until(is_healthy, PATIENCE_SECONDS)
    assert not doctor.ever, "an idle system"

    # These three last through everything below.
    app.send_task("tasks.block", (str(shut),), queue="mine")
    # While it is busy taking that one, the spare worker could take every ETA task.
    await wait_until(lambda: busy.executions)
    # On RabbitMQ 4, four of these on a worker really do block it.
    for _ in range(12 if broker_url.startswith("redis") else 6):
        app.send_task("tasks.add", (1, 2), queue="later", countdown=600)
    for _ in range(12):
        app.send_task("tasks.add_limited", (1, 2), queue="limited")
    await doctor.api.post("/api/queues/paused/pause")
    await doctor.holds(pair[0], queues=["celery"])
    await doctor.holds(pair[1], queues=["celery"])
    for _ in range(3):
        app.send_task("tasks.add", (1, 2), queue="paused")

    # Evenly saturated, with more on the broker.
    for _ in range(14):
        app.send_task("tasks.block", (str(gate),))
    for worker in pair:
        await doctor.holds(worker, running=1, reserved=4)
    await doctor.checked_for(1.5)
    gate.touch()

    # Thousands of quick tasks, and a rolling restart in the middle of them.
    async def restart_in_turn():
        for worker in pair:
            await asyncio.to_thread(worker.restart)

    def send_quick_tasks():
        for _ in range(2000):
            app.send_task("tasks.succeed")

    async def all_have_run():
        await doctor.findings()
        return len({task for worker in pair for task in worker.executions}) >= 2014

    await asyncio.gather(
        asyncio.to_thread(send_quick_tasks),
        restart_in_turn(),
        wait_until(all_have_run, 90, 0.2),
        doctor.checked_for(LONG_ENOUGH_SECONDS),
    )

    async def is_full_and_has_eta_tasks():
        return (await doctor.holds(busy, running=1))["delayed"]

    async def limited_tasks_still_wait():
        # The worker holds four, and starts one each minute.
        return (await read_queue(doctor.api, "limited"))["depth"] == 12 - 4 - len(limited.executions)

    await wait_until(is_full_and_has_eta_tasks)
    await doctor.holds(spare, running=0)
    await wait_until(limited_tasks_still_wait)
    assert doctor.ever == {}


@pytest.mark.chaos
async def test_neither_a_restart_of_the_only_worker_nor_stopped_ingest_is_a_finding(
    redis_url, clinic, start_worker, producer
):
    doctor, app = await clinic(redis_url), producer(redis_url)
    worker = await start_worker(redis_url, config={"worker_send_task_events": False}, args=["-E"])
    await doctor.holds(worker, running=0)
    await doctor.api.stop("ingest")
    app.send_task("tasks.add", (1, 2))
    await wait_until(lambda: worker.executions)
    await asyncio.to_thread(worker.stop)
    # Their sent events are lost, and their other events will not be.
    for _ in range(3):
        app.send_task("tasks.add", (1, 2))
    await doctor.checked_for(2)
    await doctor.api.start("ingest")
    await doctor.checked_for(1)
    await asyncio.to_thread(worker.start)
    await wait_until(lambda: len(worker.executions) == 4)
    await doctor.checked_for(3)
    assert doctor.ever == {}
