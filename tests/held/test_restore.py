"""Where a restored message goes, and when it is refused."""

import json

import pytest
from kombu import Exchange, Queue

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from tests.support.access import token_for
from tests.support.unacked import RESTORE, UNACKED, take, waiting_ids


@pytest.fixture
def client(redis_server):
    return redis_server.client()


async def test_messages_return_to_the_front_of_their_priority_list_under_their_key_prefix(
    redis_url, client, stack, producer
):
    options = {"global_keyprefix": "a-", "sep": ":", "priority_steps": [0, 5]}
    api = await stack(redis_url, services=["api"], broker_transport_options=options)
    ours = producer(redis_url, broker_transport_options=options)
    sent = [ours.send_task("tasks.add", (10**30, 1), priority=7).id for _ in range(3)]
    producer(redis_url, broker_transport_options={"global_keyprefix": "b-"}).send_task("tasks.add")
    theirs = take(client, prefix="b-")
    original = client.lindex("a-celery:5", -1)
    tags = [take(client, "celery:5", "a-", age_seconds=age) for age in (4000, 10)]
    before = {key: client.dump(key) for key in client.keys("b-*")}

    page = await api.get(UNACKED)
    assert [(e["tag"], e["state"], e["redelivery_overdue"]) for e in page["entries"]] == [
        (tags[0], "unknown", True),
        (tags[1], "unknown", False),
    ]
    second_page = await api.get(UNACKED, limit=1, offset=1)
    assert (second_page["total"], [entry["tag"] for entry in second_page["entries"]]) == (2, tags[1:])
    assert len((await api.post(RESTORE, {"tags": tags}))["refused"]) == 2
    assert (await api.get("/api/audit"))["total"] == 0

    answer = await api.post(RESTORE, {"tags": [*tags, f" {tags[0]} ", theirs], "force": True})
    assert answer == {"restored": tags, "missing": [theirs], "refused": []}
    assert waiting_ids(client, "a-celery:5") == sent
    restored = client.lindex("a-celery:5", -1)
    assert json.loads(restored)["headers"]["redelivered"] is True
    assert restored.replace(b', "redelivered": true', b"") == original
    assert not client.exists("a-unacked", "a-unacked_index")
    assert {key: client.dump(key) for key in client.keys("b-*")} == before


async def test_a_message_is_restored_only_when_its_route_leads_to_one_queue(
    redis_url, client, stack, producer
):
    api, app, topic = await stack(redis_url, services=["api"]), producer(redis_url), Exchange("jobs", "topic")
    queues = [Queue(name, topic, key) for name, key in [("mail", "mail.#"), ("sms", "sms.*"), ("old", "old")]]
    sent, tags = [], []
    for queue, key in zip(queues, ["mail.eu.bulk", "sms.eu", "old"], strict=True):
        sent.append(app.send_task("tasks.add", queue=queue, exchange="jobs", routing_key=key).id)
        tags.append(take(client, queue.name))
    client.srem(
        "_kombu.binding.jobs", *(m for m in client.smembers("_kombu.binding.jobs") if m.endswith(b"old"))
    )
    with app.connection_for_write() as connection:
        Queue("copies", topic, "sms.#")(connection.default_channel).declare()

    answer = await api.post(RESTORE, {"tags": tags, "force": True})
    assert answer["restored"] == tags[:1]
    assert [(r["tag"], "exactly one known queue" in r["reason"]) for r in answer["refused"]] == [
        (tag, True) for tag in tags[1:]
    ]
    assert waiting_ids(client, "mail") == sent[:1]
    assert client.hlen("unacked") == 2


async def test_nothing_is_lost_when_the_message_cannot_be_pushed_or_read(redis_url, client, stack, producer):
    api = await stack(redis_url, services=["api"])
    producer(redis_url).send_task("tasks.add")
    tag = take(client)
    client.set("celery", "not a list")
    client.hset("unacked", "junk", b"\xff")
    client.zadd("unacked_index", {"junk": 1})
    assert [entry["task_id"] is None for entry in (await api.get(UNACKED))["entries"]] == [True, False]
    refused = (await api.post(RESTORE, {"tags": [tag, "junk"], "force": True}))["refused"]
    assert "not a list" in refused[0]["reason"]
    assert "not a Celery task" in refused[1]["reason"]
    assert client.hlen("unacked") == client.zcard("unacked_index") == 2


async def test_at_maxmemory_a_restore_changes_nothing_until_there_is_room(redis_url, client, stack, producer):
    api = await stack(redis_url, services=["api"])
    sent = producer(redis_url).send_task("tasks.add").id
    request = {"tags": [take(client)], "force": True}
    client.config_set("maxmemory", 1)
    assert (await api.get(UNACKED))["total"] == 1
    status, body = await api.request("POST", RESTORE, json=request)
    assert (status, "maxmemory" in body["detail"]) == (409, True)
    # Redis may also fill up between the question and the script.
    async with open_broker(Settings(broker_url=redis_url)) as broker:
        with pytest.raises(BrokerUnavailable, match="maxmemory"):
            await broker.unacked.push_back((await broker.unacked.read())[0], "celery")
    assert (client.hlen("unacked"), client.zcard("unacked_index"), client.llen("celery")) == (1, 1, 0)
    client.config_set("maxmemory", 0)
    assert (await api.post(RESTORE, request))["restored"] == request["tags"]
    assert waiting_ids(client) == [sent]


async def test_a_message_that_was_delivered_again_meanwhile_stays_with_its_new_worker(
    redis_url, client, producer
):
    producer(redis_url).send_task("tasks.add")
    take(client, age_seconds=100)
    async with open_broker(Settings(broker_url=redis_url)) as broker:
        (seen,) = await broker.unacked.read()
        assert await broker.unacked.push_back(seen, "celery")
        assert take(client) == seen.tag
        assert not await broker.unacked.push_back(seen, "celery")
    assert (client.hlen("unacked"), client.llen("celery")) == (1, 0)


async def test_listing_asks_no_worker(redis_url, client, stack, producer):
    api = await stack(redis_url, services=["api"])
    producer(redis_url).send_task("tasks.add", countdown=60)
    take(client)
    client.config_resetstat()
    assert (await api.get(UNACKED))["total"] == (await api.get("/api/delayed"))["total"] == 1
    assert "cmdstat_publish" not in client.info("commandstats")


async def test_bad_requests_viewers_and_outages_change_nothing(redis_url, stack, tcp_proxy):
    proxy = tcp_proxy(redis_url)
    api = await stack(proxy.url, services=["api"])
    for body in ({}, {"tags": []}, {"tags": "a"}, {"tags": [" "]}, {"tags": ["a"] * 1001}):
        assert (await api.request("POST", RESTORE, json=body)).status == 400
    for by in (0, 65, "many"):
        assert (await api.request("POST", "/api/workers/a/pool/grow", json={"by": by})).status == 400
    for path in ("/api/queues/typo/pause", "/api/queues/typo/resume", "/api/workers/typo/pool/grow"):
        assert (await api.request("POST", path)).status == 404
    viewer = await token_for(api, "viewer")
    for path in (
        "queues/celery/pause",
        "queues/celery/resume",
        "workers/a/pool/grow",
        "workers/a/pool/shrink",
    ):
        assert (await api.request("POST", f"/api/{path}", token=viewer)).status == 403
    assert (await api.request("POST", RESTORE, token=viewer, json={"tags": ["a"]})).status == 403

    proxy.refuse()
    assert (await api.request("POST", RESTORE, json={"tags": ["a"]})).status == 409
    assert (await api.request("GET", UNACKED)).status == 503
    assert (await api.request("POST", "/api/queues/celery/pause")).status == 503
    assert [queue["paused"] for queue in (await api.get("/api/queues"))["queues"]] == [False]
