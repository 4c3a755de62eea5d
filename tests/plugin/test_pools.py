"""The plugin's commands, on each pool."""

import asyncio
from collections import Counter

import pytest

from tests.plugin.wire import command, held_ids
from tests.support.waiting import wait_until


@pytest.mark.chaos
@pytest.mark.pools
@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
async def test_give_back_and_run_now(broker_url, pool, start_worker, producer, connect, tmp_path):
    app, broker, gate = producer(broker_url), await connect(broker_url), tmp_path / "gate"
    config = {"worker_prefetch_multiplier": 16}
    hoarder = await start_worker(broker_url, pool=pool, plugin=True, config=config)

    later = app.send_task("tasks.succeed", countdown=3600)
    limited = [app.send_task("tasks.succeed_limited").id for _ in range(2)]

    async def holds(kind, ids):
        return await held_ids(broker, hoarder, kind) >= set(ids)

    await wait_until(lambda: holds("rate_limited", limited[1:]))
    assert await held_ids(broker, hoarder, "delayed") == {later.id}
    assert (await command(broker, hoarder, "queuescope_run_now", task_id=later.id))["started"]
    assert not (await command(broker, hoarder, "queuescope_run_now", task_id=later.id))["started"]
    await wait_until(lambda: later.id in hoarder.executions)
    assert await command(broker, hoarder, "scheduled") == []

    long = app.send_task("tasks.block_late", [str(gate)])
    short = [app.send_task("tasks.succeed").id for _ in range(6)]
    # A full gevent pool reads one more task, and leaves the rest on the broker or in its socket.
    await wait_until(lambda: holds("reserved", short[:1] if pool == "gevent" else short))
    answer = await command(broker, hoarder, "queuescope_give_back")
    assert answer["holding_back"] and answer["task_ids"] and set(answer["task_ids"]) <= set(short)

    idle = await start_worker(broker_url)
    await wait_until(lambda: len(idle.executions) == 6)
    assert sorted(idle.executions) == sorted(short)
    await asyncio.to_thread(idle.stop)

    gate.touch()
    last = app.send_task("tasks.succeed")
    await wait_until(lambda: last.id in hoarder.executions)
    assert hoarder.executions == [limited[0], later.id, long.id, last.id]
    assert "Traceback" not in hoarder.log


@pytest.mark.chaos
@pytest.mark.pools
async def test_a_threads_pool_drops_no_event(redis_url, start_worker, producer, tap):
    heard, app = tap(redis_url), producer(redis_url)
    sent = {app.send_task("tasks.fail").id for _ in range(300)}
    await start_worker(redis_url, pool="threads", concurrency=4, plugin=True)

    def counts():
        heard.listen()
        return Counter(each["type"] for each in heard.events if each.get("uuid") in sent)

    await wait_until(lambda: counts()["task-failed"] >= len(sent), message=lambda: str(counts()))
    assert [counts()[f"task-{kind}"] for kind in ("received", "started", "failed")] == [len(sent)] * 3
