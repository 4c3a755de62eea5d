"""`check` says what a service would find, and leaves the database and the workers as they were."""

import asyncio

from queuescope.shared.base import migrate as migrations
from queuescope.shared.base.database import Database
from queuescope.shared.base.service import in_background, repeat
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.installation.attachment import attached
from queuescope.shared.installation.record import Installation
from tests.support.commands import run
from tests.support.waiting import wait_until


async def check(broker_url, database_url):
    return await run("check", "-b", broker_url, "--database-url", database_url)


async def test_another_broker_and_a_copy_are_named(redis_server, database, database_url):
    url = redis_server.url
    async with open_broker(Settings(broker_url=url)) as broker, attached(database, broker) as own:
        (code, output), (other_code, other_output) = await asyncio.gather(
            check(url, database_url), check(url.removesuffix("0") + "1", database_url)
        )
    assert code == 0 and "copy" not in output and "schema" not in output
    assert other_code == 1 and "queuescope moved" in other_output

    await database.execute("UPDATE attachment SET database_started_at = '2020-01-01'")
    redis_server.client().set(f"queuescope.installation.{own.id}.running", 1)
    assert "this database is a copy, and will start as one" in (await check(url, database_url))[1]

    await database.execute("UPDATE attachment SET database_ids = 'of another database'")
    code, output = await check(url, database_url)
    assert code == 0 and "queuescope restored" in output
    after = await Installation.load(database)
    assert (after.id, after.copy_of) == (own.id, None)

    code, output = await run("detach", "-b", url, "--database-url", database_url)
    assert code == 0 and "original's pauses and event buffer are untouched" in output
    assert redis_server.client().exists(f"queuescope.installation.{own.id}")


async def test_an_older_schema_is_left_and_a_newer_one_fails(redis_url, empty_database_url, monkeypatch):
    async with Database(empty_database_url) as database:
        with monkeypatch.context() as patch:
            patch.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[:5])
            await migrations.migrate(database)
        code, output = await check(redis_url, empty_database_url)
        assert code == 0 and "schema is older" in output
        assert min(await migrations.list_pending(database)) == 6
        await database.execute("INSERT INTO queuescope_migrations (version) VALUES (9999)")
    code, output = await check(redis_url, empty_database_url)
    assert code == 1 and "Upgrade Queuescope" in output


async def test_the_events_of_a_busy_worker_are_not_switched(redis_url, start_worker, producer):
    unset = {"worker_send_task_events": False}
    busy, flagged = await asyncio.gather(
        start_worker(redis_url, config=unset),
        start_worker(redis_url, queues="idle", config=unset, args=["-E"]),
    )
    app = producer(redis_url)

    async def send():
        app.send_task("tasks.add", (1, 2))

    async with in_background(repeat("send", 0.02, send)):
        await wait_until(lambda: busy.executions)
        _, output = await run("check", "-b", redis_url)
    (line,) = [line for line in output.splitlines() if line.split()[1] == "events"]
    assert line.startswith("note") and busy.hostname in line and flagged.hostname not in line
    assert "by remote" not in busy.log + flagged.log
