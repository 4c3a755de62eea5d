"""Faults that do lose events: service resumes by itself, the loss lies in a gap, and no run stays unfinished."""

import asyncio

import pytest

from queuescope.shared.brokers.redis import event_source as redis_source
from queuescope.shared.runs.ingest_status import read_ingest_status
from tests.support.load import Load, someone_is_storing
from tests.support.redis import RedisSentinels
from tests.support.waiting import wait_until

SETTINGS = {"worker_silence_seconds": 1}
# The load stamps a run a tick or two before it sends the last event.
SLACK_SECONDS = 0.5


async def assert_losses_are_in_gaps(load, database, reason):
    await someone_is_storing(database)

    async def accounted_for():
        gaps = (await read_ingest_status(database)).gaps
        assert any(reason in gap.reason for gap in gaps), gaps
        spans = [(gap.start.timestamp() - SLACK_SECONDS, gap.end.timestamp()) for gap in gaps if gap.end]
        missed = [load.expected[task_id][7] for task_id in await load.wrong_runs(database)]
        outside = [at for at in missed if not any(start <= at <= end + SLACK_SECONDS for start, end in spans)]
        assert not outside, (len(outside), min(outside), max(outside), spans)
        return True

    await wait_until(accounted_for, timeout=60, interval=0.5)
    unfinished = "SELECT count(*) = 0 FROM runs WHERE status IN ('queued', 'started')"
    await wait_until(lambda: database.fetchval(unfinished), timeout=60)


async def test_every_replica_down_on_redis(redis_url, stack, database, outage_seconds):
    queuescope = await stack(redis_url, ("ingest", "sampler"), **SETTINGS)
    with Load(redis_url) as load:
        await someone_is_storing(database)
        await queuescope.stop("ingest")
        await load.let_run(outage_seconds)
        await queuescope.start("ingest")
    assert await load.wrong_runs(database)
    await assert_losses_are_in_gaps(load, database, "No ingest replica was listening")


async def test_a_redis_restart(redis_server, stack, database):
    await stack(redis_server.url, ("ingest", "sampler"), **SETTINGS)
    with Load(redis_server.url) as load:
        await someone_is_storing(database)
        await asyncio.to_thread(redis_server.kill)
        await asyncio.to_thread(redis_server.start)
        await load.let_run(1)
    await assert_losses_are_in_gaps(load, database, "cut off from the broker")


@pytest.mark.redis
async def test_a_sentinel_failover(stack, database):
    group = RedisSentinels()
    with await asyncio.to_thread(group.__enter__) and group.pop_all():
        options = group.transport_options
        await stack(group.url, ("ingest", "sampler"), broker_transport_options=options, **SETTINGS)
        with Load(group.master.url) as load:
            await someone_is_storing(database)
            await asyncio.to_thread(group.fail_over)
            load.broker_url = group.master.url
            await load.let_run(1)
        await assert_losses_are_in_gaps(load, database, "cut off from the broker")


async def test_a_silent_connection_to_redis(redis_url, stack, database, tcp_proxy):
    proxy = tcp_proxy(redis_url)
    queuescope = await stack(proxy.url, ("ingest", "sampler"), **SETTINGS)
    with Load(redis_url, 400) as load:
        await someone_is_storing(database)
        proxy.go_silent()

        async def noticed():
            return (await read_ingest_status(database)).replicas[0].error

        await wait_until(noticed)
        queuescope.url = queuescope.urls["ingest"]
        assert (await queuescope.request("GET", "/readyz")).status == 503
        proxy.pass_through()
    await assert_losses_are_in_gaps(load, database, "did not answer in time")


async def test_a_full_buffer(broker_url, stack, database, monkeypatch):
    monkeypatch.setattr(redis_source, "_SPILL_BYTES", 20_000)
    megabytes = 0.03 if broker_url.startswith("redis") else 0.2
    await stack(broker_url, ("ingest", "sampler"), event_buffer_megabytes=megabytes, **SETTINGS)
    with Load(broker_url, 4_000) as load:
        await someone_is_storing(database)
        async with database.transaction() as connection:
            await connection.execute("LOCK tallies")
            await load.let_run(3)
    await assert_losses_are_in_gaps(
        load, database, "overflowed" if broker_url.startswith("redis") else "was full"
    )
    assert await load.wrong_runs(database)
