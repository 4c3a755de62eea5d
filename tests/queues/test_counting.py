"""What the queue list, the backlog and the history say about real workers and queues."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from queuescope.sampler import oldest
from tests.support.events import publish, sent
from tests.support.queues import read_queue, wait_for_queue
from tests.support.waiting import wait_until


async def wait_for_backlog(api, **expected):
    async def matches():
        backlog = await api.get("/api/queues/celery/backlog")
        assert {field: backlog[field] for field in expected} == expected, backlog
        return backlog

    return await wait_until(matches)


@pytest.mark.long_on_rabbitmq
async def test_prefetched_work_is_counted(broker_url, stack, start_worker, producer, tmp_path):
    api = await stack(broker_url)
    worker = await start_worker(broker_url, concurrency=2)
    app, gate = producer(broker_url), tmp_path / "gate"
    app.send_task("tasks.add", (1, 2), countdown=600)
    for name in ["tasks.block_late"] + ["tasks.block"] * 7:
        app.send_task(name, (str(gate),))
    await wait_for_queue(api, "celery", depth=0, running=2, reserved=6, delayed=1, recorded_queued=7)
    await wait_for_backlog(
        api, ready=0, running=2, reserved=6, outstanding=8, is_lower_bound=False, reason=None
    )

    async def the_worker_says_so_too():
        (shown,) = (await api.get("/api/workers"))["workers"]
        fields = ("name", "online", "queues", "concurrency", "running", "reserved")
        assert [shown[field] for field in fields] == [worker.hostname, True, ["celery"], 2, 2, 6]
        return True

    await wait_until(the_worker_says_so_too)

    gate.touch()

    async def waits_are_in():
        return (await read_queue(api, "celery"))["wait"]["runs"] == 8

    await wait_until(waits_are_in)
    await wait_for_queue(api, "celery", running=0, reserved=0, delayed=1)
    await wait_for_backlog(api, outstanding=0)


@pytest.mark.long_on_rabbitmq
async def test_a_silent_worker_is_unknown_not_idle(broker_url, stack, start_worker, producer, tmp_path):
    api = await stack(broker_url)
    worker = await start_worker(broker_url, pool="solo")
    await wait_for_queue(api, "celery", running=0, workers=[worker.hostname])
    producer(broker_url).send_task("tasks.block", (str(tmp_path / "gate"),))
    await wait_until(lambda: worker.executions)
    queue = await wait_for_queue(api, "celery", running=None)
    assert "did not answer" in queue["unknown"]["running"]
    if broker_url.startswith("amqp"):
        # Nothing there shows the task, and the broker deals out more until the worker's window is full.
        assert (await api.request("GET", "/api/queues/celery/backlog")).status == 503
    for _ in range(5):
        producer(broker_url).send_task("tasks.add", (1, 2))
    bound = await wait_for_backlog(api, is_lower_bound=True)
    assert bound["outstanding"] >= bound["ready"] >= 1
    assert "did not answer" in bound["reason"]

    await asyncio.to_thread(worker.kill)
    await wait_for_queue(api, "celery", running=0)


@pytest.mark.long_on_rabbitmq
async def test_a_queue_without_workers_survives_a_restart(broker_url, stack, start_worker, producer):
    api = await stack(broker_url, queue_sample_interval_seconds=0.5)
    app = producer(broker_url)
    for _ in range(7):
        app.send_task("tasks.add", (1, 2), queue="night/shift é")
    await wait_for_queue(api, "night/shift é", depth=7, recorded_queued=7)
    await api.stop()
    await api.start("ingest", "sampler", "api")
    assert (await read_queue(api, "night/shift é"))["depth"] == 7

    async def sampled():
        points = (await api.get("/api/queues/night%2Fshift%20%C3%A9/history", hours=1))["points"]
        return points and points[-1]["depth"] == 7

    await wait_until(sampled)
    await start_worker(broker_url, queues=["night/shift é"])
    await wait_for_queue(api, "night/shift é", depth=0, recorded_queued=0)


async def test_the_oldest_age_shows_and_rises(broker_url, stack, producer):
    api = await stack(broker_url)
    task = producer(broker_url, task_send_sent_event=False).send_task("tasks.add", (1, 2))
    await wait_for_queue(api, "celery", oldest_age_is_lower_bound=True)
    publish(broker_url, [sent(task.id, time.time() - 30, "tasks.add")])
    first = (await wait_for_queue(api, "celery", oldest_age_is_lower_bound=False))["oldest_age_seconds"]
    assert first >= 30

    async def has_risen():
        return (await read_queue(api, "celery"))["oldest_age_seconds"] > first

    await wait_until(has_risen)


async def test_a_deep_rabbitmq_queue_gives_a_lower_bound(amqp_url, stack, producer, monkeypatch):
    monkeypatch.setattr(oldest, "_DEEPEST_EXACT", 1)
    api = await stack(amqp_url)
    app = producer(amqp_url, task_send_sent_event=False)
    ids = ["long gone", *(app.send_task("tasks.add", (1, 2)).id for _ in range(2))]
    publish(amqp_url, [sent(each, time.time() - age) for each, age in zip(ids, (9000, 600, 1), strict=True)])

    async def is_the_older_of_the_two():
        queue = await read_queue(api, "celery")
        return queue["oldest_age_is_lower_bound"] and 600 <= (queue["oldest_age_seconds"] or 0) < 9000

    await wait_until(is_the_older_of_the_two)


async def test_a_sample_is_a_real_reading_or_absent(broker_url, stack, database, tcp_proxy, producer):
    producer(broker_url).send_task("tasks.add", (1, 2), queue="full")
    proxy = tcp_proxy(broker_url)
    for _ in range(2):
        await stack(proxy.url, ("sampler",), queue_sample_interval_seconds=0.3, task_queues=["full"])
    await wait_until(lambda: database.fetchval("SELECT count(*) >= 2 FROM broker_samples WHERE reachable"))
    proxy.refuse()
    await wait_until(
        lambda: database.fetchval("SELECT count(*) >= 3 FROM broker_samples WHERE NOT reachable")
    )

    depths = {tuple(row) for row in await database.fetch("SELECT queue, depth FROM queue_samples")}
    assert depths == {("full", 1)} | ({("celery", 0)} if broker_url.startswith("redis") else set())
    outage_began = await database.fetchval("SELECT min(sampled_at) FROM broker_samples WHERE NOT reachable")
    assert (
        await database.fetchval("SELECT count(*) FROM queue_samples WHERE sampled_at > $1", outage_began) == 0
    )


async def test_history_keeps_peaks_and_gaps(redis_url, stack, database):
    now = datetime.now(UTC)
    minutes = [m for m in range(24 * 60) if not 600 <= m < 700]
    times, depths = [now - timedelta(minutes=m) for m in minutes], [9_000 if m == 100 else 1 for m in minutes]
    await database.execute(
        "INSERT INTO queue_samples SELECT unnest($1::timestamptz[]), unnest($2::int[]), 'q'", times, depths
    )
    api = await stack(redis_url, ("api",))

    day = await api.get("/api/queues/q/history")
    assert day["bucket_seconds"] == 360 and 220 <= len(day["points"]) <= 240 - 15
    assert sorted(point["depth"] for point in day["points"])[-2:] == [1, 9_000]
    for hours in (0.5, 5e-324):
        assert (await api.get("/api/queues/q/history", hours=hours))["bucket_seconds"] == 60
    assert (await api.request("GET", "/api/queues/q/history?hours=0")).status == 400


async def test_rate_limited_tasks_are_outstanding(broker_url, stack, start_worker, producer):
    api = await stack(broker_url)
    worker = await start_worker(broker_url)
    await wait_for_queue(api, "celery", running=0, workers=[worker.hostname])
    for _ in range(4):
        producer(broker_url).send_task("tasks.add_limited", (1, 2))
    await wait_until(lambda: worker.executions)
    await wait_for_queue(api, "celery", depth=0, running=0, reserved=3)
    await wait_for_backlog(api, outstanding=3, is_lower_bound=False)
