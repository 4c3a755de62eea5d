"""A restored database beside its original and in its place, and taking an installation off its broker."""

import asyncio
import shutil
import subprocess

import pytest

from queuescope.cli.postgres_programs import hand_to_server
from queuescope.shared.base.database import Database
from queuescope.shared.base.service import in_background, repeat
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.installation import attachment, copies
from queuescope.shared.installation.attachment import attached
from queuescope.shared.installation.detaching import list_leftovers
from queuescope.shared.installation.record import Installation
from tests.support.commands import run
from tests.support.postgres import PostgresServer, _programs
from tests.support.queues import wait_for_queue
from tests.support.unacked import wait_for_report
from tests.support.waiting import wait_until

STANDING_ORDERS = ("queue_pauses", "stopped_consumers", "cancels", "alert_rule_channels")


async def restore_dump(source_url, target_url):
    tools = _programs()
    command = f'{tools}/pg_dump --format=custom "$0" | {tools}/pg_restore --no-owner --dbname="$1"'
    await asyncio.to_thread(subprocess.run, ["sh", "-c", command, source_url, target_url], check=True)


async def count_orders(database):
    return [await database.fetchval(f"SELECT count(*) FROM {table}") for table in STANDING_ORDERS]


@pytest.mark.long_on_rabbitmq
async def test_a_dump_is_a_copy_until_it_replaces_its_original_and_detach_leaves_nothing(
    broker_url, database, database_url, empty_database_url, stack, start_worker, producer
):
    app, original = producer(broker_url), await stack(broker_url)
    worker = await start_worker(broker_url)
    await wait_for_report(original, worker)
    waiting = [app.send_task("tasks.add", (n, n), queue="idle").id for n in range(3)]
    await wait_for_queue(original, "idle", depth=3, recorded_queued=3)
    app.send_task("tasks.add", (1, 2), queue="kept")
    await wait_for_queue(original, "kept", depth=1, recorded_queued=1)
    purge = (await original.post("/api/queues/idle/purge"))["operation_id"]
    await original.post("/api/queues/celery/pause")
    await database.execute("INSERT INTO cancels (task_id) VALUES ($1)", waiting[0])
    await database.execute(
        "WITH made AS (INSERT INTO alert_channels (name, kind, target) VALUES ('pager', 'webhook', '{}') RETURNING id) "
        "INSERT INTO alert_rule_channels SELECT rule.id, made.id FROM alert_rules AS rule, made "
        "WHERE rule.kind = 'broker_memory'"
    )
    await restore_dump(database_url, empty_database_url)
    await original.post("/api/queues/celery/resume")

    async with Database(empty_database_url) as restored:
        await restored.execute(
            "INSERT INTO operations (id, kind, scope, queue, permanent, list_keys, username, lease_until, total) "
            "VALUES ('unfinished', 'purge', 'queue', 'kept', true, '{kept}', 'ada', now(), 1)"
        )
        copy = await stack(broker_url, database_url=empty_database_url)
        for number in range(40):
            app.send_task("tasks.add", (number, 1))

        async def has_every_run(api):
            return len((await api.get("/api/tasks", status="succeeded", limit=100))["items"]) == 40

        await wait_until(lambda: has_every_run(original))
        await wait_until(lambda: has_every_run(copy))
        assert await count_orders(restored) == [0, 0, 0, 0]
        assert (await copy.get("/api/operations/unfinished"))["state"] == "failed"
        await wait_for_queue(copy, "kept", depth=1)
        status, refusal = await copy.request("POST", f"/api/operations/{purge}/undo")
        assert status == 409 and "queuescope restored" in refusal["detail"]
        assert "This database is a copy" in await copy.get("/")
        assert "This database is a copy" not in await original.get("/")

        settings = ("-b", broker_url, "--database-url", empty_database_url)
        code, output = await run("restored", *settings)
        assert code == 1 and "original is still running" in output
        await original.stop()
        code, output = await run("restored", *settings)
        assert code == 0 and "was running on 'kept'" in output
        assert await count_orders(restored) == [1, 1, 1, 1]
        assert (await copy.post(f"/api/operations/{purge}/undo"))["messages_restored"] == 3
        assert (await copy.post("/api/queues/celery/pause"))["workers"] == [worker.hostname]

        await wait_for_queue(copy, "kept", depth=1)
        code, output = await run("restored", "--resume-operations", *settings)
        assert code == 0 and "Operations resumed: 1." in output

        async def has_finished():
            return (await copy.get("/api/operations/unfinished"))["state"] != "running"

        await wait_until(has_finished)
        code, output = await run("detach", *settings)
        assert code == 1 and "Stop it first" in output
        await copy.stop()
        async with open_broker(copy.settings) as broker:
            assert len(await list_leftovers(restored, broker)) == 3
            code, output = await run("detach", *settings)
            assert code == 0 and "Resumed celery." in output
            assert await list_leftovers(restored, broker) == []
            assert await list_leftovers(database, broker) == []
            assert await broker.purge.read_receipt(purge) is None
    app.send_task("tasks.add", (1, 2))
    async with open_broker(copy.settings) as broker:

        async def is_consumed():
            return (await broker.depths(["celery"]))["celery"].ready == 0

        await wait_until(is_consumed)


async def test_a_copy_of_the_files_is_a_copy_beside_its_original_and_a_failover_without_it(
    broker_url, database, databases, monkeypatch
):
    monkeypatch.setattr(copies, "PRESENCE_LAPSE_SECONDS", 0)
    settings = Settings(broker_url=broker_url)

    async def start_on_another_server(url):
        async with Database(url) as clone, open_broker(settings) as broker:
            await clone.execute("UPDATE installation SET id = $1", own.id)
            await (await Installation.load(clone)).note_database(clone)
            await clone.execute("UPDATE attachment SET database_started_at = '2020-01-01'")
            async with attached(clone, broker) as found:
                return found

    beside, instead = databases.create(), databases.create()
    async with open_broker(settings) as broker, attached(database, broker) as own:
        assert (await start_on_another_server(beside)).copy_of == own.id
    successor = await start_on_another_server(instead)
    assert (successor.id, successor.copy_of) == (own.id, None)
    databases.drop(beside)
    databases.drop(instead)


@pytest.mark.parametrize("reader_reports_here", [True, False])
async def test_data_from_before_marks_is_a_copy_if_its_buffer_is_read_for_another_database(
    redis_server, database, monkeypatch, reader_reports_here
):
    monkeypatch.setattr(copies, "PRESENCE_LAPSE_SECONDS", 30 if reader_reports_here else 0)
    await database.execute("UPDATE attachment SET broker_seen_at = now()")
    own = await Installation.load(database)
    redis_server.client().set(f"queuescope.events.{own.id}.lease", "earlier-ingest")

    async def report():
        if reader_reports_here:
            await database.execute(
                "INSERT INTO ingest_replicas (id, seen_at, role, subscribed, events_written) "
                "VALUES (gen_random_uuid(), now(), 'relay', true, 0)"
            )

    async with (
        in_background(repeat("report", 0.1, report)),
        open_broker(Settings(broker_url=redis_server.url)) as broker,
        attached(database, broker) as found,
    ):
        assert found.copy_of == (None if reader_reports_here else own.id)


@pytest.mark.chaos
async def test_a_base_backup_is_a_copy_beside_its_original_and_the_original_after_a_failover(
    redis_url, start_process, monkeypatch
):
    monkeypatch.setattr(copies, "PRESENCE_LAPSE_SECONDS", 3)
    primary, settings = await start_process(PostgresServer()), Settings(broker_url=redis_url)

    async def back_up():
        clone = PostgresServer()
        shutil.rmtree(clone._data)
        command = [_programs() / "pg_basebackup", "-N", "-c", "fast", "-d", primary.url, "-D", clone._data]
        await asyncio.to_thread(subprocess.run, command, check=True, cwd="/", **hand_to_server(clone.folder))
        return await start_process(clone)

    async def start_on(server):
        async with Database(server.url) as own, open_broker(settings) as other, attached(own, other) as found:
            return found

    async with (
        Database(primary.url) as first,
        open_broker(settings) as broker,
        attached(first, broker) as own,
    ):
        beside, replica = await back_up(), await back_up()
        assert (await start_on(beside)).copy_of == own.id
    primary.kill()
    successor = await start_on(replica)
    assert (successor.id, successor.copy_of) == (own.id, None)


@pytest.mark.chaos
async def test_services_that_run_and_start_through_a_database_restart_stay_the_original(
    broker_url, start_process, monkeypatch
):
    monkeypatch.setattr(attachment, "_BEAT_SECONDS", 1)
    server, settings = await start_process(PostgresServer()), Settings(broker_url=broker_url)
    async with Database(server.url) as first, open_broker(settings) as broker, attached(first, broker) as own:
        server.kill()
        await asyncio.to_thread(server.start)
        async with (
            Database(server.url) as second,
            open_broker(settings) as other,
            attached(second, other) as found,
        ):
            assert (found.id, found.copy_of, found.is_on_noted_server) == (own.id, None, True)
