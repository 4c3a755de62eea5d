"""The sequences of test_merge, as real workers produce them."""

from datetime import datetime, timedelta

from kombu import Exchange, Queue

from tests.support.waiting import wait_until


async def wait_for_run(api, task_id, **expected):
    async def matches():
        run = await api.get(f"/api/tasks/{task_id}")
        assert {field: run[field] for field in expected} == expected, run
        return run

    return await wait_until(matches, timeout=40)


async def test_every_way_that_a_task_can_end(broker_url, stack, start_worker, producer, tmp_path):
    api = await stack(broker_url, worker_silence_seconds=2)
    app = producer(broker_url)
    send = app.send_task
    expired = send("tasks.add", (1, 1), expires=0.001)
    worker = await start_worker(broker_url, concurrency=2)
    name = worker.hostname
    expected = [
        (
            send("tasks.add", (1, 2)),
            {"status": "succeeded", "result": "3", "queue": "celery", "worker": name},
        ),
        (send("tasks.fail", ("no",)), {"status": "failed", "exception": "ValueError('no')"}),
        (send("tasks.retry", (2,)), {"status": "succeeded", "retries": 2, "exception": None}),
        (send("tasks.retry", (1, 600)), {"status": "retried", "retries": 1, "started_at": None}),
        (send("tasks.reject_late", (True, str(tmp_path / "once"))), {"status": "succeeded", "retries": 0}),
        (send("tasks.reject_late", (False,)), {"status": "rejected"}),
        (send("tasks.replace", ("new",)), {"status": "succeeded", "task_name": "tasks.replace"}),
        (send("tasks.unknown"), {"status": "failed", "exception": "NotRegistered('tasks.unknown')"}),
        (send("tasks.kill_child"), {"status": "failed", "exception_type": "WorkerLostError"}),
        (
            send("tasks.sleep", (60,), time_limit=0.5),
            {"status": "failed", "exception_type": "TimeLimitExceeded"},
        ),
        # These two send no last event.
        (send("tasks.ignore"), {"status": "unknown"}),
        (send("tasks.reject", (True,)), {"status": "unknown"}),
        # RabbitMQ drops an expired message without a word.
        (expired, {"status": "revoked" if broker_url.startswith("redis") else "unknown"}),
    ]
    for task, fields in expected:
        await wait_for_run(api, task.id, **fields)

    run = await api.get(f"/api/tasks/{expected[0][0].id}")
    waited = datetime.fromisoformat(run["started_at"]) - datetime.fromisoformat(run["sent_at"])
    # A producer stamps its event after it has sent the task, which may have started by then.
    assert abs(max(waited, timedelta()) - timedelta(seconds=run["wait_seconds"])) < timedelta(milliseconds=1)

    blocked = send("tasks.block", (str(tmp_path / "never"),))
    await wait_for_run(api, blocked.id, status="started")
    app.control.revoke(blocked.id, terminate=True)
    await wait_for_run(api, blocked.id, status="revoked", reason="terminated")
    assert (await api.get(f"/api/tasks/{expected[3][0].id}"))["status"] == "retried"
    ingest = await api.get("/api/ingest")
    assert (ingest["malformed_events"], ingest["gaps"]) == (0, [])


async def test_a_queue_is_recorded_only_when_known(broker_url, stack, start_worker, producer):
    api = await stack(broker_url)
    await start_worker(broker_url, queues=["reports"])
    unannounced = producer(broker_url, task_send_sent_event=False).send_task(
        "tasks.add", (1, 2), queue="reports"
    )
    await wait_for_run(api, unannounced.id, status="succeeded", queue=None, wait_seconds=None)

    # For these two, task-sent claims the default queue.
    app = producer(broker_url)
    nowhere = app.send_task(
        "tasks.add", (1, 2), exchange="elsewhere", routing_key="x", declare=[Exchange("elsewhere")]
    )
    await wait_for_run(api, nowhere.id, status="queued", queue=None)
    assert (await api.get("/api/queues"))["recorded_queued_unassigned"] == 1

    async def routed_by_binding():
        explicit = app.send_task(
            "tasks.add",
            (1, 2),
            exchange="reports",
            routing_key="reports",
            declare=[Queue("reports", Exchange("reports"), "reports")],
        )
        return (await wait_for_run(api, explicit.id, status="succeeded"))["queue"] == "reports"

    await wait_until(routed_by_binding)
