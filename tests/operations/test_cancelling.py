"""Cancelling runs, and a queue's messages."""

import asyncio
import json
from contextlib import contextmanager

import pytest
from celery import chord

from tests.support.access import token_for
from tests.support.backlog import finished, operate
from tests.support.queues import wait_for_queue
from tests.support.waiting import wait_until

CANCEL, BULK = "/api/tasks/cancel-bulk", "/api/queues/celery/messages/bulk"
GOOD, RUNAWAY = "tasks.succeed", "tasks.succeed_late"


async def wait_for_statuses(api, expected):
    async def reached():
        runs = (await api.get("/api/tasks"))["items"]
        assert {run["task_id"]: run["status"] for run in runs if run["task_id"] in expected} == expected
        return True

    await wait_until(reached, interval=0.1)


@pytest.mark.parametrize("protocol", [1, 2])
async def test_three_of_five_are_cancelled_before_any_worker_starts(
    stack, broker_url, producer, start_worker, protocol
):
    """No sampler runs, so nothing but the messages themselves can tell the worker."""
    api, app = (
        await stack(broker_url, services=["api", "ingest"]),
        producer(broker_url, task_protocol=protocol),
    )
    task_ids = [app.send_task(GOOD, countdown=3_000 if n == 2 else None).id for n in range(5)]
    await wait_for_queue(api, "celery", recorded_queued=5)

    answer = await api.post(CANCEL, {"task_ids": task_ids[::2]})
    assert (answer["revoked"], answer["best_effort"]) == (3, 0)
    run = await api.get(f"/api/tasks/{task_ids[0]}")
    assert run["status"] == "queued" and run["cancel_requested_at"]
    (row,) = (await api.get("/api/audit"))["items"]
    (listed,) = (await api.get("/api/operations"))["items"]
    assert (listed["operation_id"], listed["kind"], listed["affected"]) == (
        answer["operation_id"],
        "cancel",
        3,
    )
    assert row["action"] == "cancel_bulk" and sorted(row["details"]["task_ids"]) == sorted(task_ids[::2])

    worker = await start_worker(broker_url, pool="solo")
    await wait_for_statuses(api, dict(zip(task_ids, ["revoked", "succeeded"] * 3, strict=False)))
    assert worker.executions == task_ids[1::2]


@contextmanager
def held_unacknowledged(app, count):
    """As by a worker that then dies. RabbitMQ lets nobody rewrite these messages."""
    with app.connection_for_read() as connection:
        assert all(connection.default_channel.basic_get("celery") for _ in range(count))
        yield


async def test_a_starting_worker_is_given_the_cancels_of_held_messages(
    amqp_url, stack, producer, start_worker, rabbit_server
):
    api, app = await stack(amqp_url), producer(amqp_url)
    task_ids = [app.send_task(GOOD).id for _ in range(5)]
    await wait_for_queue(api, "celery", recorded_queued=5)
    with held_unacknowledged(app, 5):
        assert (await api.post(CANCEL, {"task_ids": task_ids[::2]}))["best_effort"] == 3
    bindings = f"/api/bindings/{amqp_url.rpartition('/')[2]}"
    await wait_until(lambda: "celery.pidbox" in str(rabbit_server.manage("GET", bindings)))

    worker = await start_worker(amqp_url, pool="solo", mingle=True)
    await wait_for_statuses(api, dict(zip(task_ids, ["revoked", "succeeded"] * 3, strict=False)))
    assert worker.executions == task_ids[1::2]


async def test_cancels_are_sent_again_to_a_worker_that_comes_online(amqp_url, stack, producer, start_worker):
    api, app = await stack(amqp_url), producer(amqp_url)
    task_ids = [app.send_task(GOOD).id for _ in range(2)]
    await wait_for_queue(api, "celery", recorded_queued=2)
    with held_unacknowledged(app, 2):
        answer = await api.post(f"/api/tasks/{task_ids[0]}/cancel")
    assert (answer["revoked"], answer["best_effort"]) == (1, 1)

    worker = await start_worker(amqp_url, queues="other", pool="solo")
    await wait_until(lambda: "flagged as revoked" in worker.log)
    app.control.add_consumer("celery")
    await wait_for_statuses(api, {task_ids[0]: "revoked", task_ids[1]: "succeeded"})
    assert worker.executions == task_ids[1:]


async def test_held_and_running_tasks(broker_url, stack, producer, start_worker, tmp_path):
    api, app = await stack(broker_url, services=["api", "ingest"]), producer(broker_url)
    worker = await start_worker(broker_url)
    done = app.send_task(GOOD).id
    running = app.send_task("tasks.block", (str(tmp_path / "never"),)).id
    held, spared = app.send_task("tasks.add", (1, 2)).id, app.send_task(GOOD).id
    await wait_for_statuses(api, {done: "succeeded", running: "started", held: "queued", spared: "queued"})

    preview = await api.post(CANCEL, {"task_ids": [done, running, held, held, "nobody"], "dry_run": True})
    assert [preview[each] for each in ("matched", "revoked", "skipped_finished", "unknown")] == [2, 0, 1, 1]
    assert (await api.get("/api/audit"))["items"] == []
    answer = await api.post(CANCEL, {"filter": {"task_name": "tasks.add"}})
    operation = await finished(api, {"operation_id": answer["operation_id"], "state": "running"})
    assert (answer["revoked"], operation["affected"], operation["held_cancelled"]) == (1, 0, 1)
    assert (await api.post(f"/api/tasks/{running}/cancel", {"terminate": True}))["revoked"] == 1
    await wait_for_statuses(api, {running: "revoked", held: "revoked", spared: "succeeded"})
    assert worker.executions == [done, running, spared]


async def test_refused_cancels_revoke_nothing(api, backlog, database):
    backlog.fill([GOOD] * 1_001)
    await operate(api, BULK, action="move", filter={"task_name": GOOD}, target="other")
    queued = {"filter": {"status": "Queued"}}
    for body in ({}, {"filter": {}}, {"filter": {"q": " "}}, {"filter": {"name": GOOD}}, {"task_ids": []}):
        assert (await api.request("POST", CANCEL, json=body)).status == 400, body
    assert (await api.request("POST", CANCEL, json=queued | {"task_ids": ["a"]})).status == 400
    status, refusal = await api.request("POST", CANCEL, json=queued)
    assert status == 400 and "messages/bulk" in refusal["detail"]
    assert (await api.post(CANCEL, queued | {"dry_run": True}))["matched"] == 1_001
    assert (await api.request("POST", "/api/tasks/nobody/cancel")).status == 404
    assert (await api.request("POST", CANCEL, await token_for(api, "viewer"), json=queued)).status == 403
    assert await database.fetchval("SELECT count(cancel_requested_at) FROM runs") == 0


async def test_a_cancelled_chord_member_fails_its_chord(
    api, redis_url, app_with_results, client, start_worker
):
    app = app_with_results
    members = [app.signature(GOOD, (n,)).set(task_id=f"member-{n}") for n in range(3)]
    chord(members, app.signature("tasks.add", (1,)).set(task_id="callback"), app=app).delay()
    assert (await operate(api, BULK, action="cancel", task_ids=["member-1"]))["affected"] == 1

    worker = await start_worker(redis_url, pool="solo", config={"result_backend": redis_url})
    callback = json.loads(await wait_until(lambda: client.get("celery-task-meta-callback")))
    assert callback["status"] == "FAILURE"
    assert json.loads(client.get("celery-task-meta-member-1"))["status"] == "REVOKED"
    assert worker.executions == ["member-0", "member-2"]


@pytest.mark.parametrize(
    "count", [1_200, pytest.param(60_000, marks=[pytest.mark.chaos, pytest.mark.timeout(900)])]
)
async def test_a_large_cancel_holds_through_a_restart_of_every_worker(
    api, redis_url, app, client, backlog, start_worker, tmp_path, count
):
    """No sampler runs, and the workers do not mingle, so after the restart none knows of any revoke."""
    config = {"worker_send_task_events": False}
    workers = await asyncio.gather(
        *(start_worker(redis_url, queues=["celery", own], config=config) for own in ("first", "second"))
    )
    blockers = [
        app.send_task("tasks.block", (str(tmp_path / "never"),), queue=own).id for own in ("first", "second")
    ]
    await wait_until(lambda: all(worker.executions for worker in workers))
    task_ids = backlog.fill([RUNAWAY, RUNAWAY, RUNAWAY, GOOD] * (count // 3))
    await wait_until(lambda: client.hlen("unacked") == 8)

    wanted = {"action": "cancel", "filter": {"task_name": RUNAWAY}}
    preview, cancel = await api.post(BULK, wanted | {"dry_run": True}), await operate(api, BULK, **wanted)
    assert (preview["matched"], preview["held_cancelled"]) == (cancel["affected"], cancel["held_cancelled"])
    assert cancel["held_cancelled"] > 0 and cancel["affected"] + cancel["held_cancelled"] == count

    for worker in workers:
        worker.kill()
    # As the visibility timeout would.
    for tag in client.hkeys("unacked"):
        client.zadd("unacked_index", {tag: 1})
    client.delete("unacked_mutex")
    await asyncio.gather(*(asyncio.to_thread(worker.start) for worker in workers))

    def ran():
        return sorted(task_id for worker in workers for task_id in worker.executions)

    await wait_until(lambda: not client.exists("celery", "unacked"), timeout=600, interval=0.1)
    await wait_until(lambda: ran() == sorted(blockers + task_ids[3::4]))
