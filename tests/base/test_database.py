"""Database URLs, poolers, and a server that is read-only or frozen for a while."""

import asyncio

import aiohttp
import asyncpg
import pytest

from queuescope.cli import check
from queuescope.shared.base import database as database_module
from queuescope.shared.base.database import Database, somebody_waiting
from queuescope.shared.base.database_url import parse_database_url
from queuescope.shared.base.errors import DatabaseUnavailable, InvalidInput
from queuescope.shared.base.migrate import migrate
from queuescope.shared.base.settings import Settings
from tests.alerts.calls import change_rule, wait_for_incident, wait_for_state
from tests.support.pgbouncer import PgBouncer
from tests.support.waiting import wait_until


async def test_urls_that_psql_takes(database_url):
    tuning = (
        "connect_timeout=10&channel_binding=prefer&keepalives=1&keepalives_idle=30&keepalives_interval=5"
        "&keepalives_count=3&tcp_user_timeout=9000&gssencmode=disable&sslsni=1&sslcompression=0&sslmode="
        "&client_encoding=LATIN1&target_session_attrs=read-write&load_balance_hosts=disable"
        "&fallback_application_name=a+b&options=-c%20work_mem%3D7MB&hostaddr=127.0.0.1"
    )
    async with Database(f"{database_url.replace('127.0.0.1', 'localhost')}?{tuning}") as database:
        row = await database.fetchrow(
            "SELECT current_setting('application_name'), current_setting('work_mem'), '✓'"
        )
        assert (tuple(row), database.url.warning) == (("a+b", "7MB", "✓"), None)


async def test_a_demand_that_cannot_be_enforced_is_named_and_never_met_in_clear(database_url):
    async with Database(f"{database_url}?channel_binding=require") as database:
        assert "channel_binding" in database.url.warning
        with pytest.raises(DatabaseUnavailable, match="rejected SSL upgrade"):
            await database.fetchval("SELECT 1")
    assert parse_database_url("postgresql://h/d?sslrootcert=system").connect_options["ssl"].check_hostname


@pytest.mark.parametrize(("query", "cause"), [("connect_timeout=soon", "whole number"), ("ssl", "malformed")])
def test_a_bad_option_is_named(query, cause):
    with pytest.raises(InvalidInput, match=cause):
        Database(f"postgresql://127.0.0.1/d?{query}")


async def test_pgbouncer_works_in_session_mode_and_is_refused_in_others(
    empty_database_url, start_process, capsys
):
    urls = (await start_process(PgBouncer(empty_database_url))).urls
    async with Database(urls["session"]) as database:
        assert await migrate(database)
    for mode in ("transaction", "statement", "transaction"):
        async with Database(urls[mode]) as database:
            with pytest.raises(InvalidInput, match="pool_mode = session"):
                await migrate(database)
    assert not await check._report(Settings(database_url=urls["transaction"]))
    assert "pool_mode = session" in capsys.readouterr().out


async def readiness(api):
    async def status(url):
        async with aiohttp.request("GET", f"{url}/readyz") as response:
            return response.status

    return {await status(url) for url in api.urls.values()}


async def test_services_report_a_read_only_spell_and_outlive_it(
    redis_url, database_url, databases, stack, producer
):
    api = await stack(redis_url)
    name = database_url.rpartition("/")[2]

    async def shows(status, up):
        metrics = await api.get("/metrics")
        assert f"\nqueuescope_database_up {up}" in metrics and f"\nqueuescope_sampler_up {up}" in metrics
        return await readiness(api) == {status}

    admin = await asyncpg.connect(databases.url)
    try:
        await admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        await admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name)
        task = producer(redis_url).send_task("tasks.add", (1, 2))
        await wait_until(lambda: shows(503, 0), interval=0.3)
        await admin.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    finally:
        await admin.close()
    await wait_until(lambda: shows(200, 1), interval=0.3, timeout=40)
    await wait_until(lambda: api.get(f"/api/tasks/{task.id}"))


async def test_ingest_stalled_fires_while_every_write_fails(redis_url, database, stack, producer):
    api = await stack(redis_url)
    # Until ingest has reported itself, the rule would fire for another reason.
    await wait_for_state(api, "ingest_stalled", "ok")
    await change_rule(api, "ingest_stalled", minutes=0)
    await database.execute("ALTER TABLE installation ADD CONSTRAINT broken CHECK (false) NOT VALID")
    producer(redis_url).send_task("tasks.add", (1, 2))
    assert "cannot store runs" in str(await wait_for_incident(api, "ingest_stalled"))
    assert await readiness(api) == {200, 503}
    await database.execute("ALTER TABLE installation DROP CONSTRAINT broken")


async def test_requests_give_up_on_a_frozen_database(redis_url, database_url, stack, tcp_proxy):
    proxy = tcp_proxy(database_url)
    api = await stack(redis_url, ("api",), database_url=proxy.url)
    await api.get("/api/queues")
    proxy.go_silent()
    paths = ["/", "/tasks", "/api/queues", "/api/tasks", "/api/workers", "/metrics"] * 3
    # The driver's own deadline is 60 s.
    async with asyncio.timeout(20):
        answers = await asyncio.gather(*(api.request("GET", path) for path in paths))
    assert {status for status, _ in answers} == {503}
    assert "did not answer in time" in answers[3].body["detail"]
    proxy.pass_through()
    await wait_until(lambda: api.get("/api/queues"))


async def test_only_a_silent_server_ends_a_call_and_only_one_that_somebody_waits_for(
    database_url, tcp_proxy, monkeypatch
):
    monkeypatch.setattr(database_module, "_SUSPICION_SECONDS", 0.05)
    proxy = tcp_proxy(database_url)
    async with Database(proxy.url) as database:
        with somebody_waiting():
            assert await database.fetchval("SELECT 7 FROM pg_sleep(0.3)") == 7
        monkeypatch.setattr(database_module, "_SILENCE_SECONDS", 0.2)
        async with database.transaction() as unhurried:
            with somebody_waiting(), pytest.raises(DatabaseUnavailable, match="did not answer in time"):
                async with database.transaction() as hurried:
                    proxy.go_silent()
                    long_work = asyncio.create_task(unhurried.fetchval("SELECT 8"))
                    await hurried.fetchval("SELECT 1")
            proxy.pass_through()
            assert await long_work == 8
