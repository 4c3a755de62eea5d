"""The states of held messages, and restoring them, with real workers."""

import asyncio
import signal
from collections import Counter

from queuescope.api.features.held import restore
from tests.support.overlap import meet_before
from tests.support.unacked import (
    RESTORE,
    UNACKED,
    entries_by_id,
    wait_for_report,
    wait_for_states,
    waiting_ids,
)
from tests.support.waiting import wait_until


async def test_only_a_killed_workers_messages_are_orphaned_and_two_people_restore_one_copy(
    redis_server, stack, start_worker, producer, tmp_path
):
    url, gate = redis_server.url, tmp_path / "gate"
    api = await stack(url, worker_silence_seconds=3)
    workers = killed, leaving, solo, limited, quiet = await asyncio.gather(
        start_worker(url, queues="killed"),
        start_worker(url, queues="leaving"),
        start_worker(url, queues="solo", pool="solo"),
        start_worker(url, queues="limited"),
        start_worker(url, queues="quiet", args=["--without-heartbeat"]),
    )
    for worker in workers:
        await wait_for_report(api, worker)
    app = producer(url)
    doomed, finishing, unannounced, _ = blocking = [
        app.send_task("tasks.block_late", (str(gate),), queue=queue).id
        for queue in ("killed", "leaving", "quiet", "solo")
    ]
    app.send_task("tasks.succeed_limited", queue="limited")
    throttled = app.send_task("tasks.succeed_limited", queue="limited").id
    states = dict.fromkeys(blocking[:3], "running") | {blocking[3]: "unknown", throttled: "held"}
    entries = await wait_for_states(api, states)
    assert (entries[throttled]["worker"], entries[throttled]["queue"]) == (limited.hostname, "limited")
    tag = entries[doomed]["tag"]
    answer = await api.post(RESTORE, {"tags": [tag], "force": True})
    assert answer["refused"] == [{"tag": tag, "reason": f"{killed.hostname} is running it."}]

    leaving.send_signal(signal.SIGTERM)
    quiet.send_signal(signal.SIGTERM)
    await wait_for_states(api, states | {finishing: "unknown", unannounced: "unknown"})
    # It dies last, so once it counts as dead the others have been silent for longer.
    await asyncio.to_thread(killed.kill)
    entries = await wait_for_states(
        api, states | {doomed: "orphaned", finishing: "unknown", unannounced: "unknown"}
    )
    assert "said goodbye" in entries[finishing]["reason"]
    assert "no heartbeats" in entries[unannounced]["reason"]
    assert list(await entries_by_id(api, state="Orphaned")) == [doomed]

    tags = [entry["tag"] for entry in entries.values()]
    answers = await asyncio.gather(*(api.post(RESTORE, {"tags": tags}) for _ in range(2)))
    assert sorted((each["restored"], each["missing"]) for each in answers) == [([], [tag]), ([tag], [])]
    assert [len(each["refused"]) for each in answers] == [4, 4]
    assert waiting_ids(redis_server.client(), "killed") == [doomed]
    run = await api.get(f"/api/tasks/{doomed}")
    assert (run["status"], run["worker"], run["started_at"]) == ("queued", None, None)
    (row,) = (await api.get("/api/audit", action="restore_unacked"))["items"]
    assert (row["target"], row["details"]["task_ids"]) == ("killed", [doomed])

    gate.touch()
    await asyncio.to_thread(killed.start)

    async def succeeded():
        return (await api.get(f"/api/tasks/{doomed}"))["status"] == "succeeded"

    await wait_until(succeeded)
    assert [solo.executions, leaving.executions] == [[blocking[3]], [finishing]]


async def test_restoring_while_workers_consume_runs_each_task_once(
    redis_server, stack, start_worker, producer, monkeypatch
):
    url, client = redis_server.url, redis_server.client()
    api, app = await stack(url, worker_silence_seconds=600), producer(url)
    first = await start_worker(url, name="same", config={"worker_prefetch_multiplier": 60})
    await wait_for_report(api, first)
    app.send_task("tasks.sleep", (600,))
    await wait_until(lambda: first.executions)
    sent = [app.send_task("tasks.succeed_late").id for _ in range(40)]
    await wait_for_states(api, dict.fromkeys(sent, "held"))
    await asyncio.to_thread(first.kill)
    second = await start_worker(url, name="same", concurrency=2)

    async def left_by_its_predecessor():
        """A live worker of the same name does not hold them."""
        entries = await wait_for_states(api, dict.fromkeys(sent, "unknown"))
        assert all("restarted" in entry["reason"] for entry in entries.values())
        return [entry["tag"] for entry in entries.values()]

    tags = await wait_until(left_by_its_predecessor)
    # A request that came later would force back what the second worker had taken by then.
    meet_before(monkeypatch, restore, "look_at_workers", 3)
    *answers, more = await asyncio.gather(
        *(api.post(RESTORE, {"tags": tags, "force": True}) for _ in range(3)),
        asyncio.to_thread(lambda: [app.send_task("tasks.succeed_late").id for _ in range(40)]),
    )
    assert sorted(tag for answer in answers for tag in answer["restored"]) == sorted(tags)
    await wait_until(lambda: len(second.executions) >= 80 and not client.exists("celery", "unacked"))
    assert Counter(second.executions) == Counter(sent + more)


async def test_delayed_tasks_are_listed_and_a_far_eta_is_flagged_before_its_first_duplicate(
    broker_url, stack, start_worker, producer
):
    on_redis = broker_url.startswith("redis")
    api, app = await stack(broker_url), producer(broker_url)
    options = {"visibility_timeout": 5} if on_redis else {}
    worker = await start_worker(broker_url, config={"broker_transport_options": options})
    await wait_for_report(api, worker)
    later, sooner = (app.send_task("tasks.succeed", countdown=seconds).id for seconds in (600, 300))

    async def listed():
        page = await api.get("/api/delayed")
        assert [(task["task_id"], task["worker"]) for task in page["tasks"]] == [
            (sooner, worker.hostname),
            (later, worker.hostname),
        ]
        return page

    page = await wait_until(listed)
    assert (page["total"], page["reason"], page["tasks"][0]["queue"]) == (2, None, "celery")
    assert [task["eta_beyond_visibility_timeout"] for task in page["tasks"]] == [on_redis] * 2
    assert [task["task_id"] for task in (await api.get("/api/delayed", offset=1))["tasks"]] == [later]
    assert (await api.get("/api/delayed", queue="other"))["total"] == 0
    unacked = await api.get(UNACKED)
    if on_redis:
        assert unacked["visibility_timeout_seconds"] == 5
        assert [(e["state"], e["eta_beyond_visibility_timeout"]) for e in unacked["entries"]] == [
            ("held", True)
        ] * 2
        assert worker.log.count(f"[{sooner}] received") == 1
    else:
        assert (unacked["supported"], unacked["total"]) == (False, None)
        assert (await api.request("POST", RESTORE, json={"tags": ["any"]})).status == 409
