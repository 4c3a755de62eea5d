"""Looking, purge and undo on RabbitMQ, and purge on SQS."""

import asyncio
from datetime import UTC, datetime

import pytest
from kombu import Queue

from tests.support.backlog import operate, undo
from tests.support.queues import wait_for_queue
from tests.support.sqs import Moto
from tests.support.unacked import wait_for_report
from tests.support.waiting import wait_until

QUEUE = "/api/queues/celery"
MESSAGES, PURGE = f"{QUEUE}/messages", f"{QUEUE}/purge"
GOOD = "tasks.succeed"
QUORUM = {"task_queues": [Queue("celery", queue_arguments={"x-queue-type": "quorum"})]}
CONFIRMED = {"broker_transport_options": {"confirm_publish": True}}


def drain(app):
    """Takes every message for good."""
    with app.connection_for_write() as connection:
        return list(iter(lambda: connection.default_channel.basic_get("celery", no_ack=True), None))


def ids(messages):
    return [message.headers["id"] for message in messages]


async def test_a_look_comes_from_runs_unless_a_disturbing_one_is_allowed(
    stack, amqp_url, management_url, producer
):
    api, app = await stack(amqp_url, services=["api", "ingest"]), producer(amqp_url)
    task_ids = [app.send_task(GOOD, (n,), {"token": "hunter2"}).id for n in range(25)]
    await wait_for_queue(api, "celery", depth=25, recorded_queued=25)
    page = await api.get(MESSAGES)
    assert (page["source"], page["unrecorded"], page["side_effects"]) == ("runs", 0, [])
    assert [each["task_id"] for each in page["messages"]] == task_ids and "recorded runs" in page["reason"]
    (found,) = (await api.get(MESSAGES, q="23"))["messages"]
    assert (found["task_id"], found["position"], found["match"]["text"]) == (task_ids[23], 23, "23")
    assert (await api.get(MESSAGES, q="hunter2"))["total"] == 0
    wanted = {"action": "delete", "message_ids": [found["message_id"]]}
    preview = await api.post(f"{MESSAGES}/bulk", wanted | {"dry_run": True})
    assert [each["task_id"] for each in preview["examples"]] == [task_ids[23]]
    removal = await operate(api, f"{MESSAGES}/bulk", **wanted)
    assert (preview["matched"], removal["affected"]) == (1, 1)
    await undo(api, removal)
    census = await api.get(f"{QUEUE}/census")
    assert (census["source"], census["approximate"], census["tasks"][0]["count"]) == ("runs", True, 25)
    assert (await api.request("POST", "/api/queues/undeclared/purge")).status == 404

    api = await stack(
        amqp_url, services=["api"], queue_browser_amqp=True, rabbitmq_management_url=management_url
    )
    for page in await asyncio.gather(*(api.get(MESSAGES) for _ in range(3))):
        assert [each["task_id"] for each in page["messages"]] == task_ids[:20]
        assert page["total"] == 25 and page["approximate"] and page["side_effects"]
        assert page["messages"][3]["args"] == "(3,)" and "hunter2" not in str(page)
    assert ids(drain(app)) == task_ids


async def test_runs_and_census_are_right_while_ingest_lags(stack, amqp_url, producer):
    api, app = await stack(amqp_url, services=["api", "ingest"]), producer(amqp_url)
    await api.stop("ingest")
    task_id = app.send_task(GOOD, (7,)).id
    await wait_for_queue(api, "celery", depth=1)
    census = await api.get(f"{QUEUE}/census")
    assert (census["total"], census["tasks"]) == (
        1,
        [{"task_name": None, "count": 1, "cancelled": 0, "bytes": None}],
    )
    purge = await operate(api, PURGE)
    await api.start("ingest")

    async def ingested():
        run = await api.get(f"/api/tasks/{task_id}")
        return run["sent_at"] and run

    run = await wait_until(ingested)
    assert (run["status"], run["args"], run["queue"]) == ("revoked", "(7,)", "celery") and run["finished_at"]
    await undo(api, purge)
    run = await ingested()
    assert (run["status"], run["finished_at"]) == ("queued", None)


@pytest.mark.parametrize("has_management", [True, False])
async def test_thirty_looks_at_a_quorum_queue_lose_nothing(
    stack, amqp_url, management_url, producer, has_management
):
    app = producer(amqp_url, **QUORUM, **CONFIRMED)
    task_ids = [app.send_task(GOOD).id for _ in range(5)]
    management = {"rabbitmq_management_url": management_url} if has_management else {}
    api = await stack(amqp_url, services=["api"], queue_browser_amqp=True, **management)
    await wait_for_queue(api, "celery", depth=5)
    for _ in range(30):
        page = await api.get(MESSAGES)
        assert page["source"] == "runs" and "quorum" in page["reason"]
    assert (await api.post(PURGE, {"dry_run": True}))["in_workflows"] is None
    messages = drain(app)
    assert ids(messages) == task_ids and not any(each.delivery_info["redelivered"] for each in messages)


async def test_a_worker_proves_a_queue_classic_only_if_the_broker_agrees(
    stack, amqp_url, producer, start_worker
):
    api = await stack(amqp_url, queue_browser_amqp=True)
    worker = await start_worker(amqp_url, pool="solo")
    await wait_for_report(api, worker)
    await api.stop("sampler")
    worker.kill()
    await wait_for_queue(api, "celery", consumers=0)
    app = producer(amqp_url, **CONFIRMED)
    task_id = app.send_task(GOOD).id
    assert [each["task_id"] for each in (await api.get(MESSAGES))["messages"]] == [task_id]

    with app.connection_for_write() as connection:
        connection.default_channel.queue_delete("celery")
        QUORUM["task_queues"][0].declare(channel=connection.default_channel)
    app.send_task(GOOD, declare=[])
    await wait_for_queue(api, "celery", depth=1)
    assert (await api.get(MESSAGES))["source"] == "runs"


@pytest.mark.parametrize("config", [{}, QUORUM], ids=["classic", "quorum"])
async def test_undo_puts_messages_back_unchanged(stack, amqp_url, producer, config):
    api, app = await stack(amqp_url, services=["api"]), producer(amqp_url, **config, **CONFIRMED)
    headers = {
        "ratio": 0.1,
        "big": 2**40,
        "nested": {"list": [1, "é", None]},
        "at": datetime(2020, 1, 2, tzinfo=UTC),
    }

    def send():
        options = {"headers": headers, "time_limit": 1.1}
        app.send_task(GOOD, ("é",), task_id="json", priority=0, **options)
        app.send_task(GOOD, (b"\xff",), task_id="pickle", serializer="pickle", compression="gzip", **options)

    def contents():
        messages = drain(app)
        for message in messages:
            message.headers.pop("x-delivery-count", None)
        return [(message.body, message.properties) for message in messages]

    send()
    original = contents()
    send()
    await wait_for_queue(api, "celery", depth=2)
    purge = await operate(api, PURGE)
    assert purge["messages_removed"] == 2 and drain(app) == []
    await undo(api, purge)
    assert contents() == original


async def test_a_permanent_purge_guesses_and_says_so(stack, amqp_url, producer):
    api, app = await stack(amqp_url, services=["api", "ingest"]), producer(amqp_url)
    gone = app.send_task(GOOD).id
    await wait_for_queue(api, "celery", depth=1, recorded_queued=1)
    drain(app)
    assert (await operate(api, PURGE, permanent=True))["runs_marked_revoked"] == 0
    for _ in range(3):
        app.send_task(GOOD)
    await wait_for_queue(api, "celery", depth=3, recorded_queued=4)
    purge = await operate(api, PURGE, permanent=True)
    assert (purge["messages_removed"], purge["runs_marked_revoked"], purge["can_undo"]) == (3, 3, False)
    assert purge["marking_is_best_guess"] and (await api.get(f"/api/tasks/{gone}"))["status"] == "queued"


async def test_purge_on_sqs_must_be_permanent(stack, start_process, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    moto = await start_process(Moto())
    jobs = moto.create_queue("jobs", messages=3)
    options = moto.transport_options
    api = await stack(moto.url, services=["api"], task_queues=["jobs"], broker_transport_options=options)
    await wait_for_queue(api, "jobs", depth=3)

    assert not (await api.get("/api/queues/jobs/messages"))["supported"]
    assert (await api.request("POST", "/api/queues/jobs/purge")).status == 409
    assert (await api.request("POST", PURGE, json={"permanent": True})).status == 404
    assert (await operate(api, "/api/queues/jobs/purge", permanent=True))["messages_removed"] == 3
    await wait_for_queue(api, "jobs", depth=0)
    assert moto.sqs.list_queues()["QueueUrls"] == [jobs]
