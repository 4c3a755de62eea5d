"""Delete, move, purge and undo on Redis."""

import asyncio
import json

import pytest
from celery import chain, chord

from queuescope.sampler.jobs.retention import prune
from tests.support.access import token_for
from tests.support.backlog import operate, undo
from tests.support.queues import wait_for_queue
from tests.support.unacked import take, waiting_ids
from tests.support.waiting import wait_until

QUEUE = "/api/queues/celery"
BULK, PURGE = f"{QUEUE}/messages/bulk", f"{QUEUE}/purge"
GOOD, RUNAWAY = "tasks.succeed", "tasks.succeed_late"


async def statuses(database, task_ids):
    rows = dict(await database.fetch("SELECT task_id, status FROM runs WHERE task_id = ANY($1)", task_ids))
    return {rows.get(task_id) for task_id in task_ids}


async def audited(api):
    rows = (await api.get("/api/audit"))["items"]
    return [row["action"] for row in reversed(rows) if "token" not in row["action"]]


async def test_removing_a_runaway_task_and_undoing_it(api, client, backlog, database):
    task_ids = backlog.fill([GOOD, RUNAWAY, RUNAWAY, RUNAWAY] * 2_000)
    good = task_ids[::4]
    runaway = [task_id for index, task_id in enumerate(task_ids) if index % 4]
    before = client.lrange("celery", 0, -1)
    wanted = {"action": "delete", "filter": {"task_name": RUNAWAY}}

    preview = await api.post(BULK, wanted | {"dry_run": True})
    assert (preview["matched"], preview["affected"], preview["in_workflows"]) == (6_000, 0, 0)
    assert client.lrange("celery", 0, -1) == before and await audited(api) == []

    removal = await operate(api, BULK, **wanted)
    assert (removal["matched"], removal["affected"], removal["runs_marked_revoked"]) == (6_000,) * 3
    assert waiting_ids(client) == good
    assert await statuses(database, runaway) == {"revoked"}
    listed = await api.get(f"/api/operations/{removal['operation_id']}/task-ids", offset=1_400, limit=200)
    assert (listed["items"], listed["total"]) == (runaway[1_400:1_600], 6_000)

    assert (await undo(api, removal))["messages_restored"] == 6_000
    assert client.lrange("celery", 0, -1) == before
    assert await statuses(database, runaway) == {"queued"}
    status, refusal = await api.request("POST", f"/api/operations/{removal['operation_id']}/undo")
    assert status == 409 and "undone already" in refusal["detail"]
    assert await audited(api) == ["delete_messages", "undo"]
    assert client.keys("queuescope.operation*") == []


async def test_deleting_and_moving_one_message(stack, redis_url, client, app):
    api = await stack(redis_url, services=["api", "ingest"], task_queues=["celery", "other"])
    taken, first, deleted, last = (app.send_task(GOOD).id for _ in range(4))
    moved = app.send_task(GOOD, priority=6).id
    take(client)
    await wait_for_queue(api, "celery", recorded_queued=5)

    answer = await operate(api, f"{QUEUE}/messages/{deleted.upper()}", "DELETE")
    assert answer["run_marked_revoked"] is True
    run = await api.get(f"/api/tasks/{deleted}")
    assert run["status"] == "revoked" and run["finished_at"]
    assert (await api.request("DELETE", f"{QUEUE}/messages/{deleted}")).status == 404
    assert (await api.request("DELETE", f"{QUEUE}/messages/{taken}")).status == 409

    move = f"{QUEUE}/messages/{moved}/move"
    for target in ("nowhere", "celery", ""):
        assert (await api.request("POST", move, json={"target": target})).status == 400
    assert (await operate(api, move, target="other"))["target"] == "other"
    properties = json.loads(client.lindex("other\x06\x166", 0))["properties"]
    assert properties["priority"] == 6
    assert properties["delivery_info"] == {"exchange": "", "routing_key": "other"}
    assert (await api.get(f"/api/tasks/{moved}"))["queue"] == "other"
    assert waiting_ids(client) == [first, last]
    assert await audited(api) == ["delete_message", "move_message"]
    assert (await api.get("/api/operations"))["total"] == 2


async def test_a_moved_task_retries_in_its_new_queue(api, redis_url, app, start_worker):
    task_id = app.send_task("tasks.retry").id
    await operate(api, BULK, action="move", task_ids=[f" {task_id} "], target="other")
    worker = await start_worker(redis_url, queues="other", pool="solo")
    await wait_until(lambda: worker.executions == [task_id, task_id])


async def test_purge_marks_exactly_the_ready_messages(
    broker_url, stack, producer, start_worker, tmp_path, database
):
    """One runs, four are prefetched and fifteen are ready, one of those with an ETA."""
    api, app = await stack(broker_url), producer(broker_url)
    worker = await start_worker(broker_url)
    gate = tmp_path / "gate"
    held = [app.send_task("tasks.block", (str(gate),)).id for _ in range(5)]
    await wait_for_queue(api, "celery", running=1, reserved=4)
    ready = [app.send_task(GOOD).id for _ in range(14)] + [app.send_task(GOOD, countdown=0.1).id]
    await wait_for_queue(api, "celery", depth=15, recorded_queued=19)

    async def counts_the_held():
        return (await api.post(PURGE, {"dry_run": True}))["still_held"] == 4

    await wait_until(counts_the_held)
    purge = await operate(api, PURGE)
    assert (purge["messages_removed"], purge["runs_marked_revoked"]) == (15, 15)
    # On RabbitMQ it is unknown if the worker is slow to answer.
    assert purge["still_held"] == 4 or (purge["still_held"] is None and broker_url.startswith("amqp"))
    assert await statuses(database, ready) == {"revoked"}
    assert await statuses(database, held) == {"queued", "started"}
    await wait_for_queue(api, "celery", depth=0)

    await undo(api, purge)
    gate.touch()

    async def all_succeeded():
        return await statuses(database, held + ready) == {"succeeded"}

    await wait_until(all_succeeded)
    assert worker.executions == held + ready


@pytest.mark.parametrize("is_configured", [True, False])
async def test_ten_priority_steps_with_a_colon(stack, redis_url, producer, client, is_configured):
    options = {"sep": ":", "priority_steps": list(range(10))}
    app = producer(redis_url, broker_transport_options=options)
    sent = {
        priority: app.send_task(GOOD, priority=priority).id for priority in (5, 9, 0, 3, 1, 8, 2, 7, 4, 6)
    }
    api = await stack(redis_url, services=["api"], broker_transport_options=options if is_configured else {})

    page = await api.get(f"{QUEUE}/messages")
    shown = [(each["position"], each["priority"], each["task_id"]) for each in page["messages"]]
    assert shown == [(n, n, sent[n]) for n in range(10)]
    before = {key: client.lrange(key, 0, -1) for key in client.keys("celery*")}
    purge = await operate(api, PURGE)
    assert purge["messages_removed"] == 10 and client.keys("celery*") == []
    await undo(api, purge)
    assert {key: client.lrange(key, 0, -1) for key in client.keys("celery*")} == before


async def test_no_action_touches_another_key_prefix(stack, redis_url, producer, client):
    def send(prefix, count):
        app = producer(redis_url, broker_transport_options={"global_keyprefix": prefix})
        return [app.send_task(GOOD, task_id=f"task-{n}").id for n in range(count)]

    def others():
        return {key: client.dump(key) for key in client.keys("*") if not key.startswith(b"a-")}

    send("a-", 3), send("b-", 5)
    before = others()
    options = {"broker_transport_options": {"global_keyprefix": "a-"}, "task_queues": ["celery", "other"]}
    api = await stack(redis_url, services=["api"], **options)
    assert (await api.get(f"{QUEUE}/census"))["total"] == 3
    await operate(api, f"{QUEUE}/messages/task-0/move", target="other")
    assert (await operate(api, BULK, action="cancel", filter={"q": "succeed"}))["affected"] == 2
    await operate(api, f"{QUEUE}/messages/task-1", "DELETE")
    await undo(api, await operate(api, PURGE))
    assert (waiting_ids(client, "a-celery"), waiting_ids(client, "a-other")) == (["task-2"], ["task-0"])
    assert others() == before


async def test_a_dry_run_counts_chains_and_chords(api, app_with_results):
    app = app_with_results
    step = app.signature(GOOD)
    app.send_task(GOOD)
    chain(step.clone(), step.clone(), app=app).delay()
    chord([step.clone(), step.clone()], step.clone(), app=app).delay()
    preview = await api.post(PURGE, {"dry_run": True})
    assert (preview["messages_removed"], preview["in_workflows"]) == (4, 3)
    assert "Cancel them instead" in preview["warnings"][0]


async def test_bad_requests_and_low_roles_change_nothing(api, client, backlog):
    (task_id,) = backlog.fill([GOOD])
    named = {"filter": {"task_name": GOOD}}
    for body in (
        {"action": "delete"},
        {"action": "delete", "filter": {}},
        {"action": "delete", "filter": {"q": "  "}},
        {"action": "delete", "filter": {"name": GOOD}},
        {"action": "delete", "task_ids": []},
        {"action": "delete", "task_ids": [task_id], **named},
        {"action": "delete", "dryrun": True, **named},
        {"action": "move", **named},
        {"action": "shred", **named},
    ):
        assert (await api.request("POST", BULK, json=body)).status == 400, body
    assert (await api.request("POST", f"{PURGE}?dry_run=true")).status == 400
    assert (await api.request("POST", "/api/operations/nothing/undo")).status == 404
    client.hset("settings", "a", "b")
    assert (await api.request("POST", "/api/queues/settings/purge")).status == 409

    operator, viewer = await token_for(api, "operator"), await token_for(api, "viewer")
    assert (await api.request("POST", PURGE, operator)).status == 403
    for action, form in (("delete", {}), ("move", {"target": "other"})):
        page = f"/queue/messages?name=celery&action={action}&task_name={RUNAWAY}"
        refusal = await api.request("POST", page, operator, data=form | {"confirmed": "true"})
        assert refusal.status == 403 and "needs the admin role" in str(refusal.body)
    assert (await api.request("POST", BULK, operator, json={"action": "delete", **named})).status == 403
    assert (await api.request("POST", BULK, viewer, json={"action": "cancel", **named})).status == 403
    assert waiting_ids(client) == [task_id] and await audited(api) == []
    assert (await api.request("POST", BULK, operator, json={"action": "cancel", **named})).status == 200


async def test_a_purge_without_its_broker_is_not_recorded(api, redis_server, backlog, database):
    backlog.fill([GOOD])
    await asyncio.to_thread(redis_server.kill)
    assert (await api.request("POST", PURGE)).status == 503
    assert await audited(api) == [] and await database.fetchval("SELECT count(*) FROM runs") == 0


async def test_what_redis_refuses_does_not_strike_later(api, client, backlog):
    task_ids = backlog.fill([GOOD])
    client.execute_command("ACL SETUSER default -hdel")
    status, refusal = await api.request("POST", PURGE)
    assert status == 503 and "Nothing was changed" in refusal["detail"]
    assert (await api.post(BULK, {"action": "delete", "task_ids": task_ids}))["state"] == "failed"
    client.execute_command("ACL SETUSER default +hdel -rename")
    assert (await api.request("POST", PURGE)).status == 503
    assert {each["state"] for each in (await api.get("/api/operations"))["items"]} == {"failed"}
    assert waiting_ids(client) == task_ids and await audited(api) == []


async def test_a_permanent_or_expired_removal_has_no_undo(api, backlog, database):
    async def refusal(operation):
        status, body = await api.request("POST", f"/api/operations/{operation['operation_id']}/undo")
        assert status == 409
        return body["detail"]

    async def trashed():
        return await database.fetchval("SELECT count(messages) FROM operation_chunks")

    backlog.fill([GOOD])
    assert "permanent" in await refusal(await operate(api, PURGE, permanent=True))
    assert await trashed() == 0
    backlog.fill([GOOD])
    old = await operate(api, PURGE)
    await database.execute("UPDATE operations SET finished_at = now() - interval '73 hours'")
    backlog.fill([GOOD])
    recent = await operate(api, PURGE)
    assert "expired" in await refusal(old)
    await prune(api.settings, database)
    assert await trashed() == 1
    assert (await undo(api, recent))["messages_restored"] == 1
