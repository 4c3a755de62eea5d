"""Each run is sent once, whatever interrupts or repeats a retry."""

import asyncio
import itertools
import time

import pytest
from redis import Redis

from queuescope.api.features.operations import runner
from queuescope.api.features.operations.kinds import retry
from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.rabbitmq import publish as rabbit_publish
from queuescope.shared.brokers.redis import publish as redis_publish
from queuescope.shared.installation import detaching
from tests.retries.runs import by, drain, failed_run, seed_failures
from tests.support.commands import run
from tests.support.events import event, store
from tests.support.services import ADMIN_TOKEN
from tests.support.waiting import wait_until

BULK, FAILED = "/api/tasks/retry-bulk", {"filter": {"status": "failed"}}


def ids(count):
    return [f"run-{number:05}" for number in range(count)]


def sent_ids(broker_url, queue="celery"):
    return [message.headers["id"] for message in drain(broker_url, queue)]


async def ended(api, operation):
    async def look():
        answer = await api.get(f"/api/operations/{operation['operation_id']}")
        return answer["state"] != "running" and answer

    return await wait_until(look, timeout=60)


async def test_interruptions_before_and_after_each_sending_repeat_nothing(
    broker_url, stack, database, monkeypatch
):
    drain(broker_url)
    await seed_failures(database, ids(30))
    monkeypatch.setattr(retry, "BATCH_RUNS", 10)
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0)
    faults = itertools.chain(["before", "after", None, "after", None, "before"], itertools.repeat(None))
    for sender in (redis_publish._Sender, rabbit_publish._Sender):

        async def send(self, number, messages, really_send=sender.send):
            if (fault := next(faults)) != "before":
                await really_send(self, number, messages)
            if fault:
                raise BrokerUnavailable("cut off")

        monkeypatch.setattr(sender, "send", send)
    api = await stack(broker_url, services=["api"])

    done = await ended(api, (await api.request("POST", BULK, json=FAILED)).body)
    assert (done["state"], done["count"], done["queue"]) == ("done", 30, "celery")
    assert sent_ids(broker_url) == ids(30)
    assert (await api.get(f"/api/operations/{done['operation_id']}/task-ids", limit=100))["items"] == ids(30)
    assert not await database.fetchval(
        "SELECT EXISTS (SELECT FROM retry_targets UNION ALL SELECT FROM retry_batches)"
    )


async def test_only_a_new_attempt_keeps_an_examined_run_from_being_sent(
    redis_url, stack, database, monkeypatch
):
    late, ran_again = ids(2)
    await seed_failures(database, ids(2))
    now = time.time()

    async def events_arrive_meanwhile(*arguments, read=retry.read_messages):
        await store(database, [event("rejected", late, now, requeue=False), *failed_run(ran_again, now)])
        return await read(*arguments)

    monkeypatch.setattr(retry, "read_messages", events_arrive_meanwhile)
    answer = await (await stack(redis_url, services=["api"])).post(BULK, FAILED)
    assert (sent_ids(redis_url), by(answer, "skipped", "reason")) == ([late], {"retried_meanwhile": 1})


async def test_pace_stop_repeats_and_detach(redis_url, stack, database):
    drain(redis_url, "slow")
    await seed_failures(database, ids(20))
    api = await stack(redis_url, services=["api"], task_queues=["slow"])
    client = ("--url", api.url, "--token", ADMIN_TOKEN)
    preview = await api.post(BULK, FAILED | {"dry_run": True})
    assert (preview["count"], sent_ids(redis_url)) == (20, [])

    status, paced = await api.request("POST", BULK, json=FAILED | {"per_second": 0.01, "queue": "slow"})
    assert status == 202
    assert await wait_until(lambda: sent_ids(redis_url, "slow")) == ids(1)
    # It fails again at once, and is still not sent a second time while its retry runs.
    await store(database, failed_run(ids(1)[0], (await database.fetchval("SELECT now()")).timestamp())[1:])
    repeat = await api.post(BULK, FAILED)
    assert (repeat["count"], by(repeat, "skipped", "reason")) == (0, {"under_way": 20})

    assert "Stopped by" in (await run("stop", paced["operation_id"], *client))[1]
    stopped = await ended(api, paced)
    assert (stopped["state"], stopped["count"], stopped["scanned"], stopped["total"]) == ("done", 1, 1, 20)

    stale = await api.post(BULK, FAILED | {"unless_retried_since": preview["created_at"]})
    assert (stale["count"], by(stale, "skipped", "reason")) == (19, {"retried_meanwhile": 1})
    assert (
        "Retried 1 task." in (await run("retry", "--status", "failed", "--task", "app.*", "-y", *client))[1]
    )
    assert sent_ids(redis_url) == [*ids(20)[1:], ids(1)[0]]

    for body, word in (
        ({}, "either"),
        ({"filter": {}}, "empty"),
        (FAILED | {"queue": "nowhere"}, "not a known queue"),
    ):
        status, refusal = await api.request("POST", BULK, json=body)
        assert status == 400 and word in refusal["detail"]
    assert (await api.request("POST", "/api/tasks/nonesuch/retry"))[0] == 404

    with Redis.from_url(redis_url) as redis:
        assert [redis.ttl(key) > 0 for key in redis.keys("queuescope.sent.*")] == [True] * 3
        async with open_broker(Settings(broker_url=redis_url)) as broker:
            await detaching.remove_receipts(database, broker)
        assert not redis.keys("queuescope.sent.*")


async def test_a_copy_of_the_database_does_not_go_on_with_a_retry(redis_url, stack, database):
    await seed_failures(database, ids(5))
    api = await stack(redis_url, services=["api"])
    paced = (await api.request("POST", BULK, json=FAILED | {"per_second": 0.01})).body
    assert await wait_until(lambda: sent_ids(redis_url)) == ids(1)
    await api.stop()
    await database.execute(load_queries(detaching.__file__, "copies")["become_copy"])
    await database.execute("UPDATE operations SET retry = jsonb_set(retry, '{options,per_second}', 'null')")

    copy = await stack(redis_url, services=["api"])
    set_aside = await ended(copy, paced)
    assert (set_aside["state"], set_aside["count"], sent_ids(redis_url)) == ("failed", 1, [])


async def test_a_missing_queue_is_skipped(amqp_url, stack, database):
    await seed_failures(database, ids(2), queue="gone")
    answer = await (await stack(amqp_url, services=["api"])).post(BULK, FAILED)
    assert (answer["count"], by(answer, "skipped", "reason")) == (0, {"missing_queue": 2})


@pytest.mark.chaos
async def test_a_killed_api_sends_each_run_once(broker_url, start_service, database):
    drain(broker_url)
    await seed_failures(database, ids(3000))
    api = await start_service("api", broker_url=broker_url)
    operation = (await api.request("POST", BULK, json=FAILED | {"per_second": 400})).body
    for beyond in (300, 1200):

        async def has_got_further(beyond=beyond):
            return await database.fetchval("SELECT affected > $1 FROM operations", beyond)

        await wait_until(has_got_further, interval=0.005, timeout=60)
        await asyncio.to_thread(api.kill)
        api = await start_service("api", broker_url=broker_url)
    assert (await ended(api, operation))["count"] == 3000
    assert sent_ids(broker_url) == ids(3000)
