import asyncio
import signal

import pytest

from queuescope.sampler.jobs.arrivals import ArrivalStopper
from queuescope.shared.base.service import in_background
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.ports.control import Command
from queuescope.shared.queues.pauses import Pauses, consumers_of
from queuescope.shared.workers.polls import poll_workers
from tests.support.queues import read_queue, wait_for_queue
from tests.support.unacked import wait_for_report
from tests.support.waiting import wait_until


async def consumers(broker, queue, workers):
    """How each worker that consumes the queue has declared it."""
    names = [worker.hostname for worker in workers]
    reports = (await poll_workers(broker, destination=names, timeout_seconds=10)).reports
    assert reports.keys() == set(names)
    return consumers_of(queue, reports)


@pytest.mark.long_on_rabbitmq
async def test_a_pause_stops_late_workers_too_and_resume_starts_exactly_the_stopped(
    broker_url, stack, start_worker, producer, database, tmp_path
):
    config = {
        "task_queues": {"mail": {"exchange": "jobs", "exchange_type": "topic", "routing_key": "mail.#"}}
    }
    # With polls this rare, only the late worker's own arrival can get it stopped.
    api = await stack(broker_url, worker_poll_interval_seconds=600)
    early, other = await asyncio.gather(
        start_worker(broker_url, queues="mail,rest", config=config), start_worker(broker_url, queues="rest")
    )
    app, gate = producer(broker_url, **config), tmp_path / "gate"

    def send(name, *args):
        return app.send_task(name, args, queue="mail", exchange="jobs", routing_key="mail.eu").id

    async with open_broker(api.settings) as broker:
        declared = (await consumers(broker, "mail", [early]))[early.hostname]
        held = [send("tasks.block", str(gate)), send("tasks.succeed"), send("tasks.succeed")]
        await wait_until(lambda: early.executions and early.log.count("] received") == 3)
        paused = await api.post("/api/queues/mail/pause")
        assert (paused["workers"], paused["unconfirmed"], paused["still_held"]) == ([early.hostname], [], 2)
        assert paused["holdings"] == [{"worker": early.hostname, "running": 1, "reserved": 2, "delayed": 0}]
        gate.touch()

        late = await start_worker(broker_url, queues="mail", config=config)

        async def all_stopped():
            return not await consumers(broker, "mail", [early, other, late])

        await wait_until(all_stopped)
        waiting = [send("tasks.succeed") for _ in range(5)]
        elsewhere = app.send_task("tasks.succeed", queue="rest").id
        await wait_until(lambda: {*held, elsewhere} <= {*early.executions, *other.executions})
        await wait_for_queue(api, "mail", depth=5, paused=True)

        resumed = await api.post("/api/queues/mail/resume")
        assert (resumed["workers"], resumed["unconfirmed"]) == (sorted([early.hostname, late.hostname]), [])
        # The sampler may still hold a poll from before the resume.
        await Pauses(database, broker).stop("mail", {early.hostname: declared})
        assert await consumers(broker, "mail", [early, other, late]) == dict.fromkeys(
            resumed["workers"], declared
        )
    await wait_until(lambda: set(waiting) <= {*early.executions, *late.executions})
    assert not (await read_queue(api, "mail"))["paused"]
    assert [row["action"] for row in (await api.get("/api/audit", target="mail"))["items"]] == [
        "resume",
        "pause",
    ]


async def test_resume_reaches_a_worker_that_missed_it_but_not_a_new_process_of_that_name(
    redis_server, stack, start_worker, database
):
    api = await stack(redis_server.url)
    worker = await start_worker(redis_server.url, queues="rest")
    async with open_broker(api.settings) as broker:
        route = {"queue": "mail", "exchange": "jobs", "exchange_type": "topic", "routing_key": "mail.#"}
        await broker.control.ask(Command("add_consumer", route))
        declared = await wait_until(lambda: consumers(broker, "mail", [worker]))
        await wait_for_report(api, worker)
        assert [(await api.post("/api/queues/mail/pause"))["changed"] for _ in range(2)] == [True, False]

        worker.send_signal(signal.SIGSTOP)
        redis_server.client().client_kill_filter(_type="pubsub")
        resumed = await api.post("/api/queues/mail/resume")
        assert (resumed["workers"], resumed["unconfirmed"]) == ([], [worker.hostname])
        worker.send_signal(signal.SIGCONT)

        async def settled():
            return not await Pauses(database, broker).unsettled()

        await wait_until(settled)
        assert await consumers(broker, "mail", [worker]) == declared
        assert (await api.post("/api/queues/mail/resume"))["changed"] is False
        assert (await api.get("/api/audit", target="mail"))["total"] == 2

        # A process younger than the stop is not the one that had the queue.
        await api.stop("sampler")
        await api.post("/api/queues/mail/pause")
        await database.execute("UPDATE stopped_consumers SET stopped_at = stopped_at - interval '1 hour'")
        resumed = await api.post("/api/queues/mail/resume")
        assert (resumed["workers"], resumed["unconfirmed"]) == ([], [])
        assert not await consumers(broker, "mail", [worker])
        assert await settled()


@pytest.mark.parametrize("mingle", [False, pytest.param(True, marks=pytest.mark.chaos)])
async def test_a_worker_that_starts_during_a_pause_is_told_as_it_announces_itself(
    broker_url, stack, start_worker, producer, database, mingle
):
    # With no ingest and no polls, nothing but the announcement can get it stopped.
    api, app = await stack(broker_url, services=["api"]), producer(broker_url)
    await api.post("/api/queues/celery/pause")
    sent = [app.send_task("tasks.sleep", (0.01,)).id for _ in range(200)]
    async with open_broker(api.settings) as broker, in_background(ArrivalStopper(database, broker).watch()):
        worker = await start_worker(broker_url, mingle=mingle)

        async def is_stopped():
            return not await consumers(broker, "celery", [worker])

        await wait_until(is_stopped)
        left = (await broker.depths(["celery"]))["celery"].ready
    assert left > 100
    assert (await api.post("/api/queues/celery/resume"))["workers"] == [worker.hostname]
    # On Redis, kombu sends a message that arrives just after the stop to the back of the queue.
    await wait_until(lambda: sorted(worker.executions) == sorted(sent))


async def test_the_page_counts_what_got_through_a_pause(redis_url, stack, start_worker, producer, database):
    # With no sampler, nothing stops the worker.
    api, app = await stack(redis_url, services=["api", "ingest"]), producer(redis_url)
    await api.post("/api/queues/celery/pause")
    for _ in range(3):
        app.send_task("tasks.succeed")
    await start_worker(redis_url)

    async def says_so():
        return "3 tasks got through the pause." in (await api.request("GET", "/queue?name=celery")).body

    await wait_until(says_so)
