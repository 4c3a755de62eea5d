"""Which brokers a database takes for its own."""

import asyncio

import pytest
from yarl import URL

from queuescope.shared.base.errors import BrokerUnavailable, Conflict, Unavailable
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.installation import attachment
from queuescope.shared.installation.attachment import attach, attached
from queuescope.shared.installation.record import Installation, note_broker
from tests.support.commands import run
from tests.support.ports import free_port
from tests.support.redis import RedisServer
from tests.support.waiting import wait_until


async def start_and_stop(database, url, **settings):
    async with open_broker(Settings(broker_url=url, **settings)) as broker, attached(database, broker) as own:
        return own


async def assert_refused(database, url, **settings):
    with pytest.raises(Conflict, match="queuescope moved"):
        await start_and_stop(database, url, **settings)


def nowhere(url):
    return str(URL(url).with_port(free_port()))


async def test_a_new_address_an_outage_and_a_lost_mark_lock_nobody_out(broker_url, database, tcp_proxy):
    # A mistyped first address claims nothing.
    await start_and_stop(database, nowhere(broker_url))
    first = await start_and_stop(database, broker_url)
    proxy = tcp_proxy(broker_url)
    assert (await start_and_stop(database, proxy.url)).id == first.id

    async with open_broker(Settings(broker_url=broker_url)) as broker:
        await broker.identity.unmark(first.id)
        await start_and_stop(database, proxy.url)
        assert await broker.identity.is_marked(first.id)
        assert not await broker.identity.is_present(first.id)

    wrong_password = str(URL(proxy.url).with_user("nobody").with_password("changed"))
    assert (await start_and_stop(database, wrong_password)).copy_of is None
    async with open_broker(Settings(broker_url=nowhere(broker_url))) as unknown:
        with pytest.raises(BrokerUnavailable, match="Its address is new"):
            await attach(database, unknown, needs_broker=False)


async def test_another_redis_is_refused_until_it_is_said_to_have_moved(
    redis_server, database, database_url, start_process
):
    url, other = redis_server.url, await start_process(RedisServer())
    await start_and_stop(database, url)
    await assert_refused(database, str(URL(url).with_path("/1")))
    await assert_refused(database, url, broker_transport_options={"global_keyprefix": "shop:"})
    await assert_refused(database, "memory://")
    await assert_refused(database, other.url)
    assert other.client().keys() == []

    code, output = await run("moved", "-b", other.url, "--database-url", database_url)
    assert code == 0, output
    await start_and_stop(database, other.url)
    await assert_refused(database, str(URL(other.url).with_path("/1")))
    # The old broker must not pass by the mark that it still has.
    await assert_refused(database, url)


async def test_a_service_ends_when_another_broker_claims_its_new_database(redis_url, database, monkeypatch):
    monkeypatch.setattr(attachment, "_BEAT_SECONDS", 0.5)
    async with open_broker(Settings(broker_url=nowhere(str(URL(redis_url).with_path("/1"))))) as down:
        with pytest.raises(Unavailable, match="another installation or broker"):
            async with attached(database, down), open_broker(Settings(broker_url=redis_url)) as first:
                await note_broker(database, first.identity)
                await asyncio.Event().wait()


async def test_another_virtual_host_is_refused(rabbit_server, amqp_url, database):
    await start_and_stop(database, amqp_url)
    await assert_refused(database, str(URL(amqp_url).with_path("/staging")))


async def test_at_one_address_a_restarted_redis_passes_and_an_older_one_does_not(redis_server, database):
    client = redis_server.client()
    await start_and_stop(database, redis_server.url)
    redis_server.kill()
    await asyncio.to_thread(redis_server.start)
    assert client.keys() == []
    await start_and_stop(database, redis_server.url)

    await wait_until(lambda: client.info()["uptime_in_seconds"] > 3)
    client.flushall()
    await start_and_stop(database, redis_server.url)

    client.flushall()
    await database.execute("UPDATE attachment SET broker_server_names = '{behind-the-same-tunnel}'")
    await assert_refused(database, redis_server.url)


async def test_data_from_before_marks_is_known_by_its_event_buffer(redis_server, database):
    await database.execute("UPDATE attachment SET broker_seen_at = now() + interval '1 minute'")
    own = await Installation.load(database)
    redis_server.client().xadd(f"queuescope.events.{own.id}", {"events": 0})
    await assert_refused(database, str(URL(redis_server.url).with_path("/1")))
    opened = await start_and_stop(database, redis_server.url)
    assert (opened.id, opened.copy_of) == (own.id, None)
