"""Whatever happens to an operation on RabbitMQ, each message has run once, or waits, or is in the trash."""

import asyncio
import random
import threading
from collections import Counter
from contextlib import suppress

import aiohttp
import pytest

from queuescope.api.features.operations import runner, shelf
from queuescope.shared.base.errors import DatabaseUnavailable
from queuescope.shared.brokers.rabbitmq import deliveries
from queuescope.shared.brokers.rabbitmq.rotation import Rotation
from tests.support.backlog import finished, operate, undo
from tests.support.queues import wait_for_queue
from tests.support.rabbit import RabbitServer
from tests.support.rabbit_backlog import RabbitBacklog
from tests.support.waiting import wait_until

QUEUE = "/api/queues/celery"
BULK, PURGE = f"{QUEUE}/messages/bulk", f"{QUEUE}/purge"
GOOD, RUNAWAY = "tasks.succeed", "tasks.succeed_late"
DELETE = {"action": "delete", "filter": {"task_name": RUNAWAY}}
MOVE = DELETE | {"action": "move", "target": "other"}
KINDS = {"classic": {}, "priority": {"x-max-priority": 9}, "quorum": {"x-queue-type": "quorum"}}
chaos = pytest.mark.chaos


def may_repeat(operation):
    return "may now exist twice" in str(operation["warnings"])


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(runner, "_TAKE_OVER_SECONDS", 0.02)


async def test_a_failure_at_each_write_changes_nothing_twice(stack, amqp_url, producer, hurried, monkeypatch):
    """Each attempt gets one write further than the last before the database fails, before or after it."""
    write, writes, chance = shelf.StoredShelf._write, Counter(), random.Random(1)

    async def write_or_fail(self, *arguments):
        writes[self.operation_id, self.attempt] += 1
        fails = writes[self.operation_id, self.attempt] == 6 + self.attempt % 4
        if not fails or chance.random() < 0.5:
            await write(self, *arguments)
        if fails:
            raise DatabaseUnavailable("The connection broke.")

    monkeypatch.setattr(shelf.StoredShelf, "_write", write_or_fail)
    monkeypatch.setattr(deliveries, "BATCH_MESSAGES", 4)
    api, app = await stack(amqp_url, services=["api"], task_queues=["celery", "other"]), producer(amqp_url)
    backlog, other = RabbitBacklog(app), RabbitBacklog(app, "other")
    sent = backlog.fill([GOOD, RUNAWAY] * 12)
    await wait_for_queue(api, "other", depth=0)
    removal = await operate(api, BULK, **DELETE)
    restoring, move = await undo(api, removal), await operate(api, BULK, **MOVE)
    assert [each["affected"] for each in (removal, restoring, move)] == [12] * 3
    assert not any(may_repeat(each) for each in (removal, restoring, move))
    assert (backlog.drain_ids(), other.drain_ids()) == (sent[::2], sent[1::2])


async def test_a_failing_database_cannot_use_up_a_delivery_limit(
    stack, amqp_url, producer, hurried, monkeypatch
):
    put = shelf.StoredShelf.put

    async def put_only_one(self, number, messages):
        if number:
            raise DatabaseUnavailable("The disk is full.")
        await put(self, number, messages)

    monkeypatch.setattr(shelf.StoredShelf, "put", put_only_one)
    monkeypatch.setattr(deliveries, "BATCH_MESSAGES", 2)
    api = await stack(amqp_url, services=["api"])
    backlog = RabbitBacklog(producer(amqp_url), arguments=KINDS["quorum"] | {"x-delivery-limit": 0})
    sent = backlog.fill([GOOD] * 4)
    purge = await finished(api, (await api.request("POST", PURGE)).body)
    assert (purge["state"], purge["messages_removed"]) == ("failed", 2)
    await undo(api, purge)
    assert sorted(backlog.drain_ids()) == sorted(sent)


async def test_messages_wait_for_a_queue_that_was_deleted_under_them(
    stack, amqp_url, producer, hurried, monkeypatch
):
    api, app = await stack(amqp_url, services=["api"]), producer(amqp_url)
    sent, send = RabbitBacklog(app).fill([GOOD, RUNAWAY] * 5), Rotation.send

    async def send_while_it_is_gone(*arguments):
        monkeypatch.setattr(Rotation, "send", send)
        with app.connection_for_write() as connection:
            connection.default_channel.queue_delete("celery")
        try:
            await send(*arguments)
        finally:
            RabbitBacklog(app)

    monkeypatch.setattr(Rotation, "send", send_while_it_is_gone)
    await operate(api, BULK, **DELETE)
    assert RabbitBacklog(app).drain_ids() == sent[::2]


async def begin(api, database, path, body):
    """Returns the operation, and its request, once it has taken messages."""
    known = await database.fetchval("SELECT count(*) FROM operations")
    request = asyncio.create_task(api.request("POST", path, json=body))
    query = "SELECT id FROM operations WHERE shelf_progress IS NOT NULL ORDER BY created_at OFFSET $1"
    operation_id = await wait_until(lambda: database.fetchval(query, known), interval=0.002, timeout=60)
    return {"operation_id": operation_id, "state": "running"}, request


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("kind", "rounds"), [("classic", 0), *(pytest.param(kind, 2, marks=chaos) for kind in KINDS)]
)
async def test_killing_the_api_beside_a_worker_and_a_producer(
    stack, start_service, start_worker, amqp_url, producer, database, kind, rounds
):
    queues = {"task_queues": {"celery": {"queue_arguments": KINDS[kind]}}}
    api = await stack(amqp_url, services=["api"], task_queues=["celery", "other"])
    app = producer(amqp_url, task_send_sent_event=False)
    backlog, other = RabbitBacklog(app, arguments=KINDS[kind]), RabbitBacklog(app, "other")
    worker = await start_worker(amqp_url, config=queues | {"worker_send_task_events": False})
    sent, stop, chance = [], threading.Event(), random.Random(3)
    await wait_for_queue(api, "other", depth=0)

    def produce():
        while not stop.wait(0.05):
            sent.extend(backlog.fill([GOOD, RUNAWAY] * 5, (0, 6, 0)))

    async def kill_during(path, body):
        victim = await start_service("api", broker_url=amqp_url, task_queues=["celery", "other"])
        sent.extend(await asyncio.to_thread(backlog.fill, [GOOD, RUNAWAY] * 2_000, (0, 6, 0)))
        operation, request = await begin(victim, database, path, body)
        await asyncio.sleep(chance.uniform(0, 0.4))
        victim.kill()
        with suppress(aiohttp.ClientError):
            await request
        await database.execute("UPDATE operations SET lease_until = now() WHERE attempt = 1")
        operation = await finished(api, operation)
        assert not may_repeat(operation)
        assert operation["state"] == "done" or "before it removed anything" in operation["error"], operation
        return operation

    producing = asyncio.create_task(asyncio.to_thread(produce))
    try:
        await undo(api, await kill_during(BULK, DELETE))
        for path, body in [(BULK, DELETE), (PURGE, {})] * rounds:
            if (removal := await kill_during(path, body))["affected"]:
                await kill_during(f"/api/operations/{removal['operation_id']}/undo", {})
        await (kill_during(BULK, MOVE) if rounds else operate(api, BULK, **MOVE))
    finally:
        stop.set()
        await producing
    # A worker that shuts down can itself hand back a task that it has run.
    app.control.cancel_consumer("celery")
    await wait_for_queue(api, "celery", consumers=0)
    waiting = backlog.drain_ids() + other.drain_ids()
    await wait_until(lambda: set(worker.executions + waiting) == set(sent), timeout=30)
    assert worker.executions and len(worker.executions + waiting) == len(sent)


@chaos
@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["classic", "quorum"])
async def test_a_broker_that_crashes_loses_nothing(stack, start_process, producer, database, kind):
    server = await start_process(RabbitServer())
    api = await stack(server.url, services=["api"])
    backlog = RabbitBacklog(producer(server.url), arguments=KINDS[kind])
    sent, reports = backlog.fill([GOOD, GOOD, RUNAWAY] * 10_000), []

    async def crash_during(path, body, moment):
        operation, request = await begin(api, database, path, body)
        await wait_until(lambda: database.fetchval(moment, operation["operation_id"]), interval=0.002)
        server.kill()
        await asyncio.to_thread(server.start)
        await request
        reports.append(await finished(api, operation))
        assert reports[-1]["state"] == "done" and may_repeat(reports[-1])
        return f"/api/operations/{operation['operation_id']}/undo"

    while_taking = "SELECT count(*) > 8 FROM operation_parcels WHERE operation_id = $1"
    while_sending = "SELECT chunks > 8 FROM operations WHERE id = $1"
    await crash_during(await crash_during(BULK, DELETE, while_sending), {}, while_taking)
    found = backlog.drain_ids()
    assert set(found) == set(sent) and len(found) <= len(sent) + len(reports) * deliveries.BATCH_MESSAGES


@chaos
async def test_during_an_alarm_only_a_purge_is_offered(stack, start_process, producer):
    server = await start_process(RabbitServer())
    api, backlog = await stack(server.url, services=["api"]), RabbitBacklog(producer(server.url))
    backlog.fill([GOOD, RUNAWAY] * 5)
    with (server.folder / "rabbitmq.conf").open("a") as config:
        config.write("disk_free_limit.absolute = 1000000GB\n")
    await asyncio.to_thread(server.restart)
    await wait_for_queue(api, "celery", depth=10)
    status, refusal = await api.request("POST", BULK, json=DELETE | {"dry_run": True})
    assert status == 409 and "alarm" in refusal["detail"]
    purge = await operate(api, PURGE)
    assert (purge["messages_removed"], purge["can_undo"], purge["warnings"]) == (10, True, [])
