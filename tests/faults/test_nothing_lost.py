"""Faults under load that must lose no event."""

import asyncio

import psutil
import pytest

from queuescope.sampler.jobs.rollups import absorb_tallies
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import DatabaseUnavailable
from queuescope.shared.runs.ingest_status import read_ingest_status
from tests.support.load import Load, someone_is_storing
from tests.support.postgres import PostgresServer
from tests.support.waiting import wait_until


async def assert_whole(load, database):
    await load.assert_nothing_lost(database)
    assert (await read_ingest_status(database)).gaps == []
    await absorb_tallies(database)
    counted = await database.fetchval("SELECT sum((totals ->> 'started')::numeric) FROM counters")
    assert counted == await database.fetchval("SELECT count(started_at) FROM runs")


async def test_killing_and_restarting_each_replica_in_turn(
    broker_url, start_service, database, outage_seconds
):
    replicas = [await start_service("ingest", broker_url=broker_url) for _ in range(2)]
    with Load(broker_url) as load:
        for _ in range(max(outage_seconds // 15, 1)):
            for end in ("kill", "stop"):
                for replica in replicas:
                    await load.let_run(0.3)
                    await asyncio.to_thread(getattr(replica, end))
                    await someone_is_storing(database)
                    await asyncio.to_thread(replica.start)
    await assert_whole(load, database)


async def test_every_replica_down_on_rabbitmq(amqp_url, start_service, database, outage_seconds):
    replica = await start_service("ingest", broker_url=amqp_url)
    with Load(amqp_url) as load:
        await someone_is_storing(database)
        await asyncio.to_thread(replica.kill)
        await load.let_run(outage_seconds)
        await asyncio.to_thread(replica.start)
    await assert_whole(load, database)


async def test_the_database_killed_in_mid_write(broker_url, start_process, start_service, outage_seconds):
    postgres = await start_process(PostgresServer())
    replica = await start_service("ingest", broker_url=broker_url, database_url=postgres.url)
    async with Database(postgres.url) as database:
        with Load(broker_url) as load:
            await someone_is_storing(database)
            # The lock holds a batch between its runs and its commit.
            with pytest.raises(DatabaseUnavailable):
                async with database.transaction() as connection:
                    await connection.execute("LOCK tallies")
                    await wait_until(
                        lambda: connection.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted")
                    )
                    await asyncio.to_thread(postgres.kill)
            await load.let_run(outage_seconds)
            assert psutil.Process(replica.pid).memory_info().rss < 200 * 2**20
            await asyncio.to_thread(postgres.start)
        await assert_whole(load, database)


async def test_a_redis_that_refuses_writes(redis_server, start_service, database):
    await start_service("ingest", broker_url=redis_server.url)
    with Load(redis_server.url) as load:
        await someone_is_storing(database)
        redis_server.client().config_set("maxmemory", 1)
        await load.let_run(1)
    await assert_whole(load, database)


async def test_a_silent_connection_to_rabbitmq(amqp_url, start_service, database, tcp_proxy):
    proxy = tcp_proxy(amqp_url)
    replica = await start_service("ingest", broker_url=proxy.url)
    with Load(amqp_url, 400) as load:
        await someone_is_storing(database)
        proxy.go_silent()
        await wait_until(lambda: "did not answer in time" in replica.log)
        proxy.drop_connections()
        proxy.pass_through()
    await load.assert_nothing_lost(database)


@pytest.mark.chaos
async def test_memory_is_flat_over_500_000_tasks(redis_url, start_service, database):
    services = [
        psutil.Process((await start_service(n, broker_url=redis_url)).pid) for n in ("ingest", "sampler")
    ]
    with Load(redis_url, 20_000) as load:
        await load.let_run(20)
        warm = [service.memory_info().rss for service in services]
        await load.let_run(80)
        assert all(
            service.memory_info().rss < 1.25 * rss for service, rss in zip(services, warm, strict=True)
        )
    await load.assert_nothing_lost(database)
