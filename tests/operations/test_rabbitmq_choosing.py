"""An action on RabbitMQ reaches the tasks that were chosen, wherever they are, and no others."""

from tests.support.backlog import operate, undo
from tests.support.queues import read_queue, wait_for_queue
from tests.support.rabbit_backlog import RabbitBacklog
from tests.support.waiting import wait_until

MESSAGES = "/api/queues/celery/messages"
BULK = f"{MESSAGES}/bulk"


async def test_a_ticked_message_goes_and_its_twins_stay(stack, amqp_url, management_url, producer, database):
    app = producer(amqp_url)
    api = await stack(
        amqp_url, services=["api", "ingest"], queue_browser_amqp=True, rabbitmq_management_url=management_url
    )
    for args, retries in [((1,), 0), ((2,), 0), ((2,), 1), ((3,), 0)]:
        app.send_task("tasks.succeed", args, task_id="twin", retries=retries)
    await wait_for_queue(api, "celery", depth=4)
    await wait_until(lambda: database.fetchval("SELECT count(*) FROM runs"))

    async def look():
        return [each["message_id"] for each in (await api.get(MESSAGES))["messages"]]

    first, second, third, fourth = await look()
    preview = await api.post(BULK, {"action": "delete", "message_ids": [third], "dry_run": True})
    assert preview["matched"] == 1
    removal = await operate(api, BULK, action="delete", message_ids=[third])
    assert await look() == [first, second, fourth] and len({first, second, third, fourth}) == 4
    await undo(api, removal)
    await operate(api, BULK, action="delete", message_ids=[second, fourth])
    left = RabbitBacklog(app).drain()
    assert [(each.headers["argsrepr"], each.headers["retries"]) for each in left] == [
        ("(1,)", 0),
        ("(2,)", 1),
    ]


async def test_a_cancel_reaches_what_a_worker_holds_without_events(
    stack, amqp_url, producer, start_worker, tmp_path
):
    api, app = await stack(amqp_url, services=["api"]), producer(amqp_url, task_send_sent_event=False)
    config = {"worker_send_task_events": False, "worker_prefetch_multiplier": 4}
    worker, gate = await start_worker(amqp_url, config=config), tmp_path / "gate"
    running = app.send_task("tasks.block", (str(gate),)).id
    await wait_until(lambda: worker.executions)
    sent = [app.send_task(name, (str(gate),)).id for name in ["tasks.block", "tasks.succeed"] * 4]
    await wait_for_queue(api, "celery", depth=4)

    wanted = {"action": "cancel", "filter": {"task_name": "tasks.block"}}

    async def counts_the_held():
        """Only if the worker answers in time."""
        return (await api.post(BULK, wanted | {"dry_run": True}))["held_cancelled"] == 2

    await wait_until(counts_the_held)
    cancel = await operate(api, BULK, **wanted)
    assert (cancel["affected"], cancel["held_cancelled"]) == (2, 2)
    gate.touch()
    await wait_until(lambda: sent[-1] in worker.executions)
    assert worker.executions == [running, *sent[1::2]]


async def test_a_moved_message_is_listed_last_and_keeps_its_age(stack, amqp_url, producer, database):
    api, app = await stack(amqp_url), producer(amqp_url)
    old = app.send_task("tasks.succeed", queue="other").id
    # The runs of these stay queued, as when a worker without events takes them.
    for _ in range(3):
        app.send_task("tasks.succeed")
    await wait_for_queue(api, "celery", depth=3)
    RabbitBacklog(app).drain()
    new = app.send_task("tasks.succeed").id
    await wait_for_queue(api, "celery", depth=1, recorded_queued=4)
    await wait_for_queue(api, "other", depth=1, recorded_queued=1)
    await database.execute(
        "UPDATE live_runs SET sent_at = sent_at - interval '1 hour' WHERE task_id = $1", old
    )
    await operate(api, "/api/queues/other/messages/bulk", action="move", target="celery", task_ids=[old])
    assert [each["task_id"] for each in (await api.get(MESSAGES))["messages"]] == [new, old]

    async def shows_its_age():
        return ((await read_queue(api, "celery"))["oldest_age_seconds"] or 0) >= 3600

    await wait_until(shows_its_age)


async def test_a_preview_admits_that_shortened_arguments_may_match(stack, amqp_url, producer):
    api, app = await stack(amqp_url, services=["api", "ingest"]), producer(amqp_url)
    for value in ("hay", [*range(600), "needle"], {"a": {"b": {"c": {"d": "needle"}}}}):
        app.send_task("tasks.succeed", (value,))
    await wait_for_queue(api, "celery", depth=3, recorded_queued=3)
    wanted = {"action": "delete", "filter": {"q": "needle"}}
    preview = await api.post(BULK, wanted | {"dry_run": True})
    assert (preview["matched"], preview["unrecorded"]) == (0, 2)
    assert (await operate(api, BULK, **wanted))["affected"] == 2
