import asyncio

from tests.support.waiting import wait_until


async def test_growing_starts_held_tasks_and_shrinking_takes_only_idle_slots(
    redis_url, stack, start_worker, producer, tmp_path
):
    api, gate = await stack(redis_url, services=["api"]), tmp_path / "gate"
    worker, *fixed = await asyncio.gather(
        start_worker(redis_url),
        start_worker(redis_url, queues="other", pool="threads"),
        start_worker(redis_url, queues="other", pool="solo"),
    )
    pool = f"/api/workers/{worker.hostname}/pool"
    for _ in range(2):
        producer(redis_url).send_task("tasks.block", (str(gate),))

    async def is_too_busy_to_shrink():
        status, body = await api.request("POST", f"{pool}/shrink")
        return status == 409 and "busy" in body["detail"]

    await wait_until(is_too_busy_to_shrink)
    for other, kind in zip(fixed, ("thread", "solo"), strict=True):
        status, body = await api.request("POST", f"/api/workers/{other.hostname}/pool/grow")
        assert (status, f"a {kind} pool" in body["detail"]) == (409, True)

    grown = await api.post(f"{pool}/grow", {"by": 2})
    assert (grown["concurrency_before"], grown["concurrency"], grown["reason"]) == (1, 3, None)
    await wait_until(lambda: len(worker.executions) == 2)
    # A process that is still starting misses the signal to end.
    sent = producer(redis_url).send_task("tasks.succeed")
    await wait_until(lambda: f"[{sent.id}] succeeded" in worker.log)
    # It logs that before the worker counts its slot as free, and until then a shrink is refused.
    shrunk = await wait_until(lambda: api.post(f"{pool}/shrink", {"by": 2}))
    assert (shrunk["concurrency"], "busy" in shrunk["reason"]) == (2, True)
    rows = (await api.get("/api/audit", target=worker.hostname))["items"]
    assert [(row["action"], row["details"]["concurrency"]) for row in rows] == [
        ("pool_shrink", 2),
        ("pool_grow", 3),
    ]
