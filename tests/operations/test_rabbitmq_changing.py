"""Removing, moving, cancelling and counting the messages of a RabbitMQ queue."""

import asyncio

import pytest

from tests.support.backlog import finished, operate, undo
from tests.support.queues import wait_for_queue
from tests.support.rabbit_backlog import RabbitBacklog

QUEUE = "/api/queues/celery"
BULK, PURGE = f"{QUEUE}/messages/bulk", f"{QUEUE}/purge"
GOOD, RUNAWAY = "tasks.succeed", "tasks.succeed_late"
FLOOD = {"filter": {"task_name": RUNAWAY}}
KINDS = {
    "classic": {},
    "priority": {"x-max-priority": 9},
    # A single return would drop a message.
    "quorum": {"x-queue-type": "quorum", "x-delivery-limit": 0},
}


@pytest.fixture
async def api(stack, amqp_url):
    return await stack(amqp_url, services=["api"], task_queues=["celery", "other"])


@pytest.fixture
def app(producer, amqp_url):
    return producer(amqp_url, task_send_sent_event=False)


@pytest.mark.parametrize("kind", KINDS)
async def test_each_change_is_exact_and_keeps_the_order(api, app, kind):
    backlog, other = RabbitBacklog(app, arguments=KINDS[kind]), RabbitBacklog(app, "other")
    priorities = (0, 3, 1) if kind == "priority" else (0,)
    sent = backlog.fill([RUNAWAY, RUNAWAY, GOOD, RUNAWAY] * 300, priorities)
    good = set(sent[2::4])
    order = sorted(sent, key=lambda task_id: -priorities[sent.index(task_id) % len(priorities)])

    preview = await api.post(BULK, FLOOD | {"action": "delete", "dry_run": True})
    assert (preview["matched"], preview["unrecorded"]) == (0, 1_200)
    assert any("quorum" in each for each in preview["warnings"]) == (kind == "quorum")
    removal = await operate(api, BULK, action="delete", **FLOOD)
    assert (removal["affected"], removal["warnings"], backlog.depth()) == (900, [], 300)
    assert (await undo(api, removal))["messages_restored"] == 900
    await undo(api, await operate(api, PURGE))
    assert (await operate(api, BULK, action="cancel", **FLOOD))["affected"] == 900
    assert (await operate(api, BULK, action="cancel", **FLOOD))["affected"] == 0
    census = await operate(api, f"{QUEUE}/census")
    counts = [(each["task_name"], each["count"], each["cancelled"]) for each in census["tasks"]]
    assert counts == [(RUNAWAY, 900, 900), (GOOD, 300, 0)]
    assert (await api.get(f"{QUEUE}/messages", task_name=GOOD))["total"] == 300
    await wait_for_queue(api, "other", depth=0)
    moved = [order[5], order[1_100]]
    assert (await operate(api, BULK, action="move", task_ids=moved, target="other"))["affected"] == 2

    assert other.drain_ids() == moved
    messages = backlog.drain()
    assert [each.headers["id"] for each in messages] == [each for each in order if each not in moved]
    assert all((each.headers["expires"] is None) == (each.headers["id"] in good) for each in messages)
    assert not any(each.delivery_info["redelivered"] for each in messages)


async def test_an_undo_weaves_the_trash_into_what_is_left(api, app):
    # A consumer that came and went would take this queue with it.
    backlog = RabbitBacklog(app, auto_delete=True)
    sent = backlog.fill([GOOD, RUNAWAY] * 5)
    removal = await operate(api, BULK, action="delete", filter={"q": "SUCCEED_late"})
    await operate(api, f"{QUEUE}/messages/{sent[0]}", "DELETE")
    later = backlog.fill([GOOD, RUNAWAY])
    await undo(api, removal)
    assert backlog.drain_ids() == sent[1:] + later


async def test_no_length_limit_or_dead_letter_route_is_set_off(api, app):
    dead = RabbitBacklog(app, "dead")
    limited = {"x-max-length": 6, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    backlog = RabbitBacklog(app, arguments=limited | {"x-message-ttl": 600_000})
    other = RabbitBacklog(app, "other", limited)
    sent, theirs = backlog.fill([GOOD, RUNAWAY] * 3), other.fill([GOOD] * 5)
    await wait_for_queue(api, "other", depth=5)
    assert "TTL" in str((await api.post(BULK, FLOOD | {"action": "delete", "dry_run": True}))["warnings"])

    removal = await operate(api, BULK, action="delete", **FLOOD)
    (later,) = backlog.fill([GOOD])
    for body in ({"dry_run": True}, {}):
        status, refusal = await api.request(
            "POST", f"/api/operations/{removal['operation_id']}/undo", json=body
        )
        assert status == 409 and "over its limit of 6" in refusal["detail"]
    await operate(api, f"{QUEUE}/messages/{later}", "DELETE")
    await undo(api, removal)

    move = FLOOD | {"action": "move", "target": "other"}
    assert (await api.request("POST", BULK, json=move | {"dry_run": True})).status == 409
    partial = await finished(api, await api.post(BULK, move))
    assert (partial["state"], partial["affected"]) == ("failed", 1) and "length limit" in partial["error"]
    assert (other.drain_ids(), dead.drain()) == ([*theirs, sent[1]], [])
    assert backlog.drain_ids() == [sent[0], *sent[2:]]


async def test_one_of_two_messages_with_the_same_id(api, app):
    for number in (1, 2):
        app.send_task(GOOD, (number,), task_id="twin")
    await wait_for_queue(api, "celery", depth=2)
    assert (await operate(api, f"{QUEUE}/messages/twin", "DELETE"))["affected"] == 1
    assert [each.headers["argsrepr"] for each in RabbitBacklog(app).drain()] == ["(2,)"]


async def test_two_installations_take_turns(api, stack, amqp_url, app, databases):
    second_url = databases.create()
    second = await stack(amqp_url, services=["api"], database_url=second_url)
    backlog = RabbitBacklog(app)
    sent = backlog.fill([GOOD, RUNAWAY] * 1_000)
    removals = await asyncio.gather(
        *(operate(each, BULK, action="delete", **FLOOD) for each in (api, second))
    )
    await second.stop()
    databases.drop(second_url)
    assert sorted(each["affected"] for each in removals) == [0, 1_000]
    assert backlog.drain_ids() == sent[::2]
