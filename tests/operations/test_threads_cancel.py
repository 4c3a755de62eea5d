"""A threads pool runs what it has prefetched in spite of a cancel, and the previews say so."""

from tests.support.waiting import wait_until


async def test_the_previews_warn_of_it(stack, redis_url, producer, start_worker, tmp_path):
    api, app, gate = await stack(redis_url), producer(redis_url), tmp_path / "gate"
    worker = await start_worker(redis_url, pool="threads")
    app.send_task("tasks.block", (str(gate),))
    held = {"task_ids": [app.send_task("tasks.succeed").id]}

    async def is_foreseen():
        answer = await api.post("/api/tasks/cancel-bulk", held | {"dry_run": True})
        return [each["outcome"] for each in answer["outcomes"]] == ["may_finish"]

    await wait_until(is_foreseen, timeout=30)
    preview = await api.post("/api/queues/celery/messages/bulk", held | {"action": "cancel", "dry_run": True})
    assert worker.hostname in preview["warnings"][-1]
    await api.post("/api/tasks/cancel-bulk", held)
    await wait_until(lambda: "flagged as revoked" in worker.log)
    gate.touch()
    await wait_until(lambda: held["task_ids"][0] in worker.executions)
