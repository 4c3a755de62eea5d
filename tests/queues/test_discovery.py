"""Every queue that holds tasks is found, and looking for them disturbs nothing."""

import asyncio
import json
import uuid
from urllib.parse import urlsplit

import kombu
import pytest

from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.base import Depth, Interest
from queuescope.shared.brokers.rabbitmq import depths as rabbit_depths
from queuescope.shared.brokers.rabbitmq.depths import UNDECLARED, Memory
from queuescope.shared.brokers.redis import sweep
from tests.support.queues import read_queue, wait_for_queue
from tests.support.waiting import wait_until

UUID_NAME = str(uuid.UUID(int=7))


def foreign_task(routing_key=""):
    properties = {"delivery_info": {"exchange": "", "routing_key": routing_key}}
    return json.dumps({"body": "", "headers": {"task": "go.work", "id": "1"}, "properties": properties})


async def depths(api):
    return {queue["name"]: queue["depth"] for queue in (await api.get("/api/queues"))["queues"]}


async def wait_for_depths(api, expected, timeout=30):
    async def match():
        assert await depths(api) == expected
        return True

    await wait_until(match, timeout=timeout, interval=0.2)


@pytest.mark.parametrize("other_keys", [50_000, pytest.param(1_000_000, marks=pytest.mark.chaos)])
async def test_any_redis_list_of_tasks_is_a_queue(redis_server, stack, producer, monkeypatch, other_keys):
    if other_keys < 1_000_000:
        monkeypatch.setattr(sweep, "_LIST_PASS_SECONDS", 2)
    client = redis_server.client()
    for start in range(0, other_keys, 10_000):
        client.mset({f"cache:{n}": "" for n in range(start, start + 10_000)})
    api = await stack(redis_server.url, ("sampler", "api"))
    await wait_for_depths(api, {"celery": 0})
    names = ["from go", UUID_NAME, "celeryev.mine", "shard:3"]
    for name in names:
        client.lpush(name, foreign_task(name))
    client.lpush("urgent\x06\x163", foreign_task())
    client.lpush("dirty", "not a task", foreign_task())
    client.lpush("an app's list", '{"properties": 1}')
    client.lpush("queuescope.operation.1", foreign_task("celery"))
    producer(redis_server.url, broker_transport_options={"global_keyprefix": "b-"}).send_task("tasks.add")
    await wait_for_depths(api, dict.fromkeys([*names, "urgent"], 1) | {"celery": 0, "dirty": 2}, timeout=60)


async def test_empty_queues_cost_redis_one_command(redis_server):
    client = redis_server.client()
    queues = [f"q{n}" for n in range(50)]
    async with open_broker(Settings(broker_url=redis_server.url)) as broker:

        async def commands():
            await broker.depths(queues)
            client.config_resetstat()
            found = await broker.depths(queues)
            return client.info("stats")["total_commands_processed"] - 1, found

        assert (await commands())[0] == 1
        client.lpush("q17\x06\x169", "a", "b")
        client.set("q30", "text")
        count, found = await commands()
    assert count < 25 and {q: d.ready for q, d in found.items() if d.ready != 0} == {"q17": 2, "q30": None}


async def test_moved_messages_keep_their_age(redis_url, stack, producer, database):
    api = await stack(redis_url)
    app = producer(redis_url)
    old = app.send_task("tasks.add", (1, 2), queue="old")
    await wait_for_queue(api, "old", recorded_queued=1)
    await asyncio.sleep(1.5)  # the age under test
    app.send_task("tasks.add", (1, 2), queue="young")
    await wait_for_queue(api, "young", recorded_queued=1, oldest_age_is_lower_bound=False)
    await api.post(f"/api/queues/old/messages/{old.id}/move", {"target": "young"})
    await wait_for_queue(api, "young", depth=2, recorded_queued=2)

    async def shows_the_moved_one():
        age = (await read_queue(api, "young"))["oldest_age_seconds"] or 0
        younger = "SELECT date_part('epoch', now() - max(sent_at)) FROM runs"
        return age > await database.fetchval(younger) + 0.5

    await wait_until(shows_the_moved_one)


@pytest.mark.parametrize("managed", [False, True], ids=["plain", "managed"])
async def test_rabbitmq_queues_expire_and_are_forgotten(
    amqp_url, rabbit_server, management_url, stack, producer, monkeypatch, managed
):
    monkeypatch.setattr(rabbit_depths, "_UNUSED_SECONDS", 0.2)
    monkeypatch.setattr(rabbit_depths, "_FRESH_SECONDS", 1)
    asked = []
    declare = rabbit_depths._declare_passively

    async def recording(connection, names, found):
        await declare(connection, names, found)
        asked.extend(name for name, depth in found.items() if depth is UNDECLARED)

    monkeypatch.setattr(rabbit_depths, "_declare_passively", recording)
    api = await stack(amqp_url, rabbitmq_management_url=management_url if managed else None)
    app = producer(amqp_url)
    app.send_task("tasks.add", queue=kombu.Queue("brief", routing_key="brief", expires=3))
    app.send_task("tasks.add", queue=UUID_NAME)
    app.send_task("tasks.add", queue="request-1")
    await wait_for_queue(api, "brief", recorded_queued=1)
    await wait_for_queue(api, "request-1", depth=1, recorded_queued=1)
    with kombu.Connection(amqp_url) as connection:
        connection.default_channel.queue_delete("request-1")

    async def has_expired():
        await depths(api)
        listed = rabbit_server.manage("GET", f"/api/queues{urlsplit(amqp_url).path}")
        return "brief" not in {queue["name"] for queue in listed}

    await wait_until(has_expired, interval=0.2)
    await wait_for_queue(api, "request-1", exists=False)
    await wait_for_queue(api, UUID_NAME, depth=1)
    # The sampler and the API each find it gone, and may look again when they learn of its task.
    assert asked.count("request-1") <= 4 and asked.count("celery") <= (0 if managed else 12)
    reason = (await api.get("/api/queues"))["broker"]["unlisted_reason"]
    assert (reason is None) == managed and managed != ('id="unlisted"' in await api.get("/"))


async def test_a_vanished_queue_leaves_the_list(amqp_url, stack, database):
    await database.execute("INSERT INTO queue_sightings VALUES ('gone', 'runs', now() - interval '1 minute')")
    await wait_for_depths(await stack(amqp_url, ("sampler", "api")), {"celery": 0})


async def test_the_management_api_finds_queues_of_any_name(amqp_url, management_url, stack):
    with kombu.Connection(amqp_url) as connection:
        channel = connection.default_channel
        for name in (UUID_NAME, "jobs.pidbox", "queuescope.operation.1"):
            channel.queue_declare(name, durable=True, auto_delete=False)
        for name in (str(uuid.UUID(int=8)), "celeryev.1", "w@h.celery.pidbox"):
            channel.queue_declare(name, durable=True, auto_delete=True)
    api = await stack(amqp_url, ("sampler", "api"), rabbitmq_management_url=management_url)
    await wait_for_depths(api, {"celery": 0, UUID_NAME: 0, "jobs.pidbox": 0})


def times_asked(interest_at, seconds, answer=UNDECLARED):
    memory, asked = Memory(interest_at(0), 0), []
    for now in range(1, seconds):
        memory.want(interest_at(now), now)
        if memory.is_due(now, patrols=True):
            memory.note(answer, now)
            asked.append(now)
    return asked


def test_a_missing_queue_is_asked_about_only_for_a_reason():
    assert times_asked(lambda _: Interest(), 86_400) == [1]
    assert len(times_asked(lambda _: Interest(is_named=True), 86_400)) == 10
    assert times_asked(lambda now: Interest(recorded=int(now >= 500)), 1_000) == [1, 500]
    assert times_asked(lambda now: Interest(workers=frozenset("w" * (now >= 500))), 501) == [1, 500]
    assert len(times_asked(lambda now: Interest(recorded=now), 86_400)) < 15


def test_an_expiring_queue_is_left_alone_and_its_depth_is_unknown():
    memory = Memory(Interest(is_named=True), 1, expires_seconds=60)
    memory.note(Depth(3, exists=True, consumers=0), 1)
    assert not memory.is_due(61, patrols=True) and memory.is_due(72, patrols=True)
    assert not memory.is_due(9_999, patrols=False)
    assert (memory.recall(2).ready, memory.recall(30).ready) == (3, None)
    memory.want(Interest(workers=frozenset({"w"})), 30)
    assert memory.is_due(30, patrols=False)
