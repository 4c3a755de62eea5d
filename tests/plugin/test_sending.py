"""What the plugin sends about runs, and who hears it."""

import base64
import signal
from decimal import Decimal

import pytest
from celery import chord
from kombu.serialization import loads

from tests.plugin.wire import answer_now, command, held_ids
from tests.support.waiting import wait_until

POOLS = ["prefork", *(pytest.param(pool, marks=pytest.mark.chaos) for pool in ("threads", "gevent", "solo"))]


def arguments_of(event):
    envelope = event["message"]
    body, kind = base64.b64decode(envelope["body"]), envelope["content-type"]
    return loads(body, kind, envelope["content-encoding"], accept={kind})[0]


@pytest.mark.pools
@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize(
    "broker_url", ["redis", pytest.param("amqp", marks=pytest.mark.chaos)], indirect=True
)
async def test_whole_messages_and_notes_reach_queuescope_alone(
    broker_url, pool, start_worker, producer, tap, connect, tmp_path
):
    heard, broker, gate = tap(broker_url), await connect(broker_url), tmp_path / "gate"
    config = {"accept_content": ["json", "pickle"], "result_backend": "cache+memory://"}
    worker = await start_worker(broker_url, pool=pool, plugin=True, queues="mail", config=config)
    app = producer(broker_url, task_default_queue="mail", result_backend="cache+memory://")
    secret = ["x" * 2000 + "s3cret", Decimal("1.10")]
    failed = app.send_task("tasks.add", secret, compression="zlib")
    pickled = app.send_task("tasks.add", [b"\xff\x00", 1], serializer="pickle")
    huge = app.send_task("tasks.add", ["x" * 1_100_000, 1])
    fine, ignored, replaced, rejected, unknown = (
        app.send_task(f"tasks.{name}") for name in ("succeed", "ignore", "replace", "reject", "nonesuch")
    )
    retried = app.send_task("tasks.retry")
    workflow = chord([app.signature("tasks.succeed")] * 2, app.signature("tasks.succeed")).apply_async()
    slow = app.send_task("tasks.progress_late", [{"current": 3, "total": 10}, str(gate)])

    event = await heard.find(heard.messages, failed.id, reason="failed", queue="mail", retries=0)
    assert arguments_of(event) == secret
    assert {"compression", "args", "hostname"}.isdisjoint(event["message"]["headers"])
    assert arguments_of(await heard.find(heard.messages, pickled.id)) == [b"\xff\x00", 1]
    assert (await heard.find(heard.messages, huge.id, message=None))["size"] > 1_100_000
    await heard.find(heard.messages, rejected.id, reason="rejected")
    await heard.find(heard.messages, unknown.id, reason="failed")
    await heard.find(heard.messages, slow.id, reason="running")
    await heard.find(heard.notes, ignored.id, type="queuescope-ignored")
    await heard.find(heard.notes, rejected.id, type="queuescope-rejected")
    await heard.find(heard.notes, slow.id, type="queuescope-progress", state="PROGRESS", current=3, total=10)

    worker.send_signal(signal.SIGTERM)

    async def finishing():
        stats = await answer_now(broker, worker, "stats")
        return stats and stats["queuescope"]["stopping"] and await held_ids(broker, worker, "running")

    assert await wait_until(finishing) == {slow.id}
    gate.touch()
    await wait_until(lambda: not worker.running)

    canvas = {"group_id": workflow.parent.id, "chord_id": workflow.id}
    await heard.find(
        heard.events, workflow.parent.results[0].id, type="task-received", queue="mail", **canvas
    )
    sent = {each["uuid"] for each in heard.notes + heard.messages if each.get("reason") != "running"}
    assert sent.isdisjoint({fine.id, replaced.id, retried.id})
    assert "s3cret" not in repr(heard.events + heard.notes)
    assert not [each for each in heard.events if each["type"].startswith("queuescope")]
    assert "Queuescope's plugin" not in worker.log


async def test_a_worker_without_events_sends_nothing_until_they_are_on(
    redis_url, start_worker, producer, tap, connect
):
    options = {"global_keyprefix": "pf:"}
    heard, app = tap(redis_url, **options), producer(redis_url, broker_transport_options=options)
    broker = await connect(redis_url, broker_transport_options=options)
    config = {"worker_send_task_events": False, "broker_transport_options": options}
    worker = await start_worker(redis_url, plugin=True, config=config)
    unseen, after = app.send_task("tasks.fail"), app.send_task("tasks.succeed")
    await wait_until(lambda: after.id in worker.executions)
    assert "--task-events" in (await command(broker, worker, "stats"))["queuescope"]["off"]["messages"]

    await command(broker, worker, "enable_events")
    await heard.find(heard.messages, app.send_task("tasks.fail").id)
    assert unseen.id not in {each["uuid"] for each in heard.messages}
    assert (await command(broker, worker, "stats"))["queuescope"]["off"] == {}
