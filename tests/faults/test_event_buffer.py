"""The buffer on the broker: it is bounded, every loss from it is known, and it can be replaced and removed."""

import asyncio
import time
from urllib.parse import urlsplit

import kombu
import psutil
import pytest

from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.ports.events import buffer_name
from queuescope.shared.runs.ingest_status import read_ingest_status
from tests.support.events import EventPublisher, publish, sent
from tests.support.load import Load, someone_is_storing
from tests.support.rabbit import RabbitServer
from tests.support.waiting import wait_until

INGEST = ("ingest",)


@pytest.fixture
async def name(database):
    return buffer_name(await database.fetchval("SELECT id FROM installation"))


def events(prefix, count):
    """About 800 bytes each."""
    return [sent(f"{prefix}-{n}", time.time(), args=repr("x" * 470)) for n in range(count)]


def queues_on(rabbit, url):
    return {queue["name"]: queue for queue in rabbit.manage("GET", f"/api/queues{urlsplit(url).path}")}


async def stored(database, prefix):
    return await database.fetchval("SELECT count(*) FROM runs WHERE task_id LIKE $1", f"{prefix}-%")


async def gaps(database):
    began = await database.fetchval("SELECT now() + '1s'")
    await someone_is_storing(database)
    # A hole is listed once its reason is stored.
    await wait_until(lambda: database.fetchval("SELECT max(seen_at) > $1 FROM ingest_replicas", began))
    return (await read_ingest_status(database)).gaps


async def no_holes(database):
    await someone_is_storing(database)
    return await database.fetchval("SELECT covered = multirange(range_merge(covered)) FROM installation")


async def test_overflow_is_exact_and_a_new_cap_takes_effect(amqp_url, rabbit_server, stack, database, name):
    small = await stack(amqp_url, INGEST, event_buffer_megabytes=1)
    await someone_is_storing(database)
    await small.stop()
    publish(amqp_url, events("fits", 1_250))
    await small.start("ingest")
    assert await no_holes(database) and await stored(database, "fits") == 1_250

    await small.stop()
    too_many = events("spills", 3_000)
    publish(amqp_url, too_many)
    # Both start before the gap is stored, and neither may cover it.
    await asyncio.gather(*(stack(amqp_url, INGEST, event_buffer_megabytes=50) for _ in range(2)))
    (gap,) = await gaps(database)
    assert "was full" in gap.reason and 1_250 <= await stored(database, "spills") < 3_000
    assert gap.start.timestamp() < too_many[0]["timestamp"] < too_many[-1]["timestamp"] < gap.end.timestamp()

    def is_replaced():
        queues = queues_on(rabbit_server, amqp_url)
        cap = queues[f"{name}.waiting"]["arguments"]["x-max-length-bytes"]
        return cap == 50 * 2**20 and f"{name}.spare" not in queues

    with Load(amqp_url, 400) as load:
        await wait_until(is_replaced, interval=0.3)
    await load.assert_nothing_lost(database)
    assert await gaps(database) == [gap]


async def test_an_upgrade_drains_and_deletes_the_quorum_queue(amqp_url, rabbit_server, stack, database, name):
    arguments = {"x-queue-type": "quorum", "x-max-length-bytes": 2**29, "x-delivery-limit": 1_000_000}
    with kombu.Connection(amqp_url) as connection:
        channel = connection.default_channel
        channel.exchange_declare("celeryev", "topic", durable=True, auto_delete=False)
        channel.queue_declare(name, durable=True, auto_delete=False, arguments=arguments)
        channel.queue_bind(name, "celeryev", "#")
    await database.execute(
        "UPDATE installation SET covered = multirange(tstzrange(now() - '1h'::interval, now()))"
    )
    publish(amqp_url, events("old", 2_500))
    with Load(amqp_url, 400) as load:
        await stack(amqp_url, INGEST)
        await wait_until(lambda: name not in queues_on(rabbit_server, amqp_url), interval=0.3)
    await load.assert_nothing_lost(database)
    assert await stored(database, "old") == 2_500 and await no_holes(database)
    assert {queue["type"] for queue in queues_on(rabbit_server, amqp_url).values()} == {"classic"}


async def test_producers_that_close_at_once_and_a_held_window(amqp_url, stack, database, producer, name):
    await stack(amqp_url, INGEST)
    app = producer(amqp_url)

    def send_and_close():
        for _ in range(40):
            with app.connection_for_write() as connection:
                for _ in range(30):
                    app.send_task("tasks.add", (1, 2), connection=connection)

    def waiting():
        with kombu.Connection(amqp_url) as connection:
            return connection.default_channel.queue_declare(f"{name}.waiting", passive=True).message_count

    async with database.transaction() as connection:
        await connection.execute("LOCK tallies")
        await asyncio.to_thread(send_and_close)
        await wait_until(lambda: waiting() >= 200)  # so ingest holds at most 1,000
    await wait_until(lambda: database.fetchval("SELECT count(sent_at) = 1200 FROM runs"))


async def test_the_buffer_can_be_removed(broker_url, stack, database, name, request):
    queuescope = await stack(broker_url, INGEST)
    async with open_broker(queuescope.settings) as broker:
        await someone_is_storing(database)
        await queuescope.stop()
        assert await broker.events.has_buffer(name)
        assert not await broker.events.has_buffer(buffer_name("another"))
        for _ in range(2):
            await broker.events.remove_buffer(name)
        assert not await broker.events.has_buffer(name)
    if broker_url.startswith("redis"):
        assert request.getfixturevalue("redis_server").client().keys("queuescope.events*") == []
    else:
        rabbit = request.getfixturevalue("rabbit_server")
        await wait_until(lambda: not any(name in each for each in queues_on(rabbit, broker_url)))
        assert name not in str(rabbit.manage("GET", f"/api/exchanges{urlsplit(broker_url).path}"))


@pytest.mark.rabbitmq
@pytest.mark.chaos
async def test_a_restart_that_no_replica_saw_is_a_gap(start_process, stack, database):
    rabbit = await start_process(RabbitServer())
    url = await asyncio.to_thread(rabbit.create_vhost)
    queuescope = await stack(url, INGEST)
    await someone_is_storing(database)
    await queuescope.stop()
    lost = events("lost", 10)
    publish(url, lost)
    await asyncio.to_thread(rabbit.restart)
    await queuescope.start("ingest")
    (gap,) = await gaps(database)
    assert "restarted" in gap.reason and gap.start.timestamp() < lost[0]["timestamp"] < gap.end.timestamp()

    await wait_until(
        lambda: any(
            "witness" in name and queue.get("messages") for name, queue in queues_on(rabbit, url).items()
        )
    )
    await queuescope.stop()
    await queuescope.start("ingest")
    assert await gaps(database) == [gap]


@pytest.mark.chaos
@pytest.mark.rabbitmq
@pytest.mark.parametrize("ingest", ["stopped", "running"])
async def test_a_flood_of_events_raises_no_alarm(start_process, start_service, database, ingest):
    rabbit = await start_process(RabbitServer(["vm_memory_high_watermark.absolute = 410MB"]))
    url = await asyncio.to_thread(rabbit.create_vhost)
    replica = await start_service("ingest", broker_url=url)
    await someone_is_storing(database)
    if ingest == "stopped":
        await asyncio.to_thread(replica.stop)
    family = [psutil.Process(rabbit.pid), *psutil.Process(rabbit.pid).children(recursive=True)]
    (erlang,) = (process for process in family if process.name() == "beam.smp")
    before = peak = erlang.memory_info().rss
    with EventPublisher(url) as publisher:
        for chunk in range(180):
            await asyncio.to_thread(publisher.publish, events(f"flood-{chunk}", 1_000))
            peak = max(peak, erlang.memory_info().rss)
    if ingest == "stopped":
        await asyncio.to_thread(replica.start)

    async def drained():
        nonlocal peak
        peak = max(peak, erlang.memory_info().rss)
        return await database.fetchval("SELECT count(*) = 1 FROM runs WHERE task_id = 'flood-179-999'")

    await wait_until(drained, timeout=240, interval=0.5)
    print(f"RabbitMQ grew from {before / 1e6:.0f} MB to {peak / 1e6:.0f} MB.")
    assert peak - before < 150e6 and "alarm set" not in rabbit.log
    assert await no_holes(database) and await stored(database, "flood") == 180_000
