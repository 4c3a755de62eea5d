"""Verdicts on real workers, against what really ran."""

import asyncio
import signal

import kombu
import pytest

from queuescope.sampler.jobs import watcher
from queuescope.shared.workers.polls import poll_workers
from queuescope.shared.workers.reports import WorkerReport
from tests.support.unacked import wait_for_report, wait_for_states
from tests.support.waiting import wait_until

SILENCE_SECONDS = 2


async def runs_of(api):
    return {run["task_id"]: run for run in (await api.get("/api/tasks"))["items"]}


async def wait_for_statuses(api, expected):
    async def match():
        runs = await runs_of(api)
        assert {task_id: runs.get(task_id, {}).get("status") for task_id in expected} == expected
        return runs

    return await wait_until(match, timeout=60)


async def wait_for_finding(api, kind, worker, severity="warning"):
    async def found():
        findings = (await api.get("/api/doctor"))["findings"]
        return [
            each
            for each in findings
            if (each["kind"], each["worker"], each["severity"]) == (kind, worker.hostname, severity)
        ]

    return (await wait_until(found, timeout=60))[0]


async def wait_for_running(api, *workers):
    async def listed():
        running = {each["name"] for each in (await api.get("/api/workers"))["workers"] if each["running"]}
        return running >= {worker.hostname for worker in workers}

    await wait_until(listed, timeout=60)


@pytest.mark.long_on_rabbitmq
async def test_only_a_proven_death_makes_a_run_lost(broker_url, stack, start_worker, producer, tmp_path):
    api = await stack(broker_url, worker_silence_seconds=SILENCE_SECONDS)
    workers = doomed, leaving, solo, mute = await asyncio.gather(
        start_worker(broker_url, queues="doomed"),
        start_worker(broker_url, queues="leaving"),
        start_worker(broker_url, queues="solo", pool="solo"),
        start_worker(broker_url, queues="mute", config={"worker_send_task_events": False}),
    )
    for worker in workers:
        await wait_for_report(api, worker)
    gate = tmp_path / "gate"

    def send(name, queue, *args, **options):
        return producer(broker_url).send_task(f"tasks.{name}", args, queue=queue, **options).id

    ignored, unreported, foreign = (
        send("ignore", "doomed"),
        send("add", "mute", 1, 2),
        send("add", "go", 1, 2),
    )
    killed, finishing, busy = (send("block", queue, str(gate)) for queue in ("doomed", "leaving", "solo"))
    first_limited, limited = (send("add_limited", "mute", 1, 2) for _ in range(2))
    waiting = [limited, busy, send("add", "mute", 1, 2, countdown=600), send("add", "unserved", 1, 2)]
    with kombu.Connection(broker_url) as connection:
        # As a worker in another language does, which sends no events and answers no question.
        assert connection.default_channel.basic_get("go", no_ack=True)
    await wait_for_running(api, doomed, leaving)
    leaving.send_signal(signal.SIGTERM)
    await wait_for_statuses(api, {ignored: "unknown"})
    # It dies last, so once it counts as dead the others have been silent for longer.
    await asyncio.to_thread(doomed.kill)

    ended = dict.fromkeys([ignored, unreported, foreign], "unknown")
    runs = await wait_for_statuses(
        api, ended | {killed: "lost", finishing: "started"} | dict.fromkeys(waiting, "queued")
    )
    assert f"{doomed.hostname} died" in runs[killed]["reason"]
    assert "Ignore" in runs[ignored]["reason"]
    assert f"{mute.hostname} sends no task events" in runs[unreported]["reason"]
    assert (mute.executions, solo.executions) == ([unreported, first_limited], [busy])
    stranded = await wait_for_finding(api, "stranded_runs", leaving)
    assert [task["task_id"] for task in stranded["evidence"]["tasks"]] == [finishing]

    async def only_the_mute_one_is_online():
        online = {each["name"]: each["online"] for each in (await api.get("/api/workers"))["workers"]}
        assert [online[worker.hostname] for worker in workers] == [False, False, None, True]
        return True

    async def backlog_is_no_false_zero():
        # The one that is held back is known on Redis, and unknown on RabbitMQ.
        status, backlog = await api.request("GET", "/api/queues/mute/backlog")
        assert backlog.get("outstanding") == 1 if broker_url.startswith("redis") else status == 503
        return True

    await wait_until(only_the_mute_one_is_online)
    await wait_until(backlog_is_no_false_zero)
    answer = await api.post("/api/tasks/cancel-bulk", {"task_ids": [foreign, killed], "dry_run": True})
    assert (answer["matched"], answer["skipped_finished"]) == (1, 1)

    gate.touch()
    await wait_for_statuses(api, {finishing: "succeeded", busy: "succeeded"})


@pytest.fixture
def first_stats_missed(monkeypatch):
    """As if each worker process began to listen between the first question of a poll and the second."""
    pids, missed = set(), set()

    async def polling(*args, **options):
        poll = await poll_workers(*args, **options)
        for name, report in poll.reports.items():
            # One that has really missed it does not miss it twice.
            if report.pid not in pids and name not in missed:
                poll.reports[name] = WorkerReport(queues=report.queues, running=report.running)
            pids.add(report.pid)
        missed.clear()
        missed.update(name for name, report in poll.reports.items() if report.pid is None)
        return poll

    monkeypatch.setattr(watcher, "poll_workers", polling)


@pytest.mark.chaos
@pytest.mark.usefixtures("first_stats_missed")
async def test_a_worker_that_restarts_under_its_name_has_died_unless_it_said_goodbye(
    redis_url, stack, start_worker, producer, tmp_path
):
    api, app = await stack(redis_url, worker_silence_seconds=SILENCE_SECONDS), producer(redis_url)
    workers = _crashed, evicted = await asyncio.gather(
        *(start_worker(redis_url, queues=each) for each in "ab")
    )
    for worker in workers:
        await wait_for_report(api, worker)
    running = [app.send_task("tasks.block", (str(tmp_path / "gate"),), queue=each).id for each in "ab"]
    held = [app.send_task("tasks.add", (1, 2), queue=each).id for each in "ab"]
    await wait_for_running(api, *workers)
    evicted.send_signal(signal.SIGTERM)

    async def said_goodbye():
        return not all(each["online"] for each in (await api.get("/api/workers"))["workers"])

    await wait_until(said_goodbye)
    for worker in workers:
        await asyncio.to_thread(worker.kill)
    await asyncio.gather(*(asyncio.to_thread(worker.start) for worker in workers))

    async def both_have_restarted():
        entries = await wait_for_states(api, dict(zip(held, ("orphaned", "unknown"), strict=True)))
        return all("has restarted" in entry["reason"] for entry in entries.values())

    await wait_until(both_have_restarted, timeout=60)
    await wait_for_statuses(api, {running[0]: "lost", running[1]: "started"} | dict.fromkeys(held, "queued"))
    for worker, severity, task_id in zip(workers, ("critical", "warning"), held, strict=True):
        finding = await wait_for_finding(api, "orphaned_messages", worker, severity)
        assert [task["task_id"] for task in finding["evidence"]["tasks"]] == [task_id]
    await wait_for_finding(api, "stranded_runs", evicted)
    for queue in "ab":
        assert (await api.post(f"/api/queues/{queue}/purge", {"dry_run": True}))["still_held"] == 1


@pytest.mark.chaos
@pytest.mark.parametrize("pool", ["solo", "gevent", "threads"])
async def test_a_killed_worker_of_any_pool_goes_offline(
    broker_url, pool, stack, start_worker, producer, tmp_path
):
    api = await stack(broker_url, worker_silence_seconds=SILENCE_SECONDS)
    worker = await start_worker(broker_url, pool=pool, concurrency=2)
    await wait_for_report(api, worker)
    task_id = producer(broker_url).send_task("tasks.block", (str(tmp_path / "gate"),)).id
    await (wait_until(lambda: worker.executions) if pool == "solo" else wait_for_running(api, worker))
    await asyncio.to_thread(worker.kill)

    async def is_offline():
        return [each["online"] for each in (await api.get("/api/workers"))["workers"]] == [False]

    async def outstanding():
        return (await api.get("/api/queues/celery/backlog"))["outstanding"]

    await wait_until(is_offline, timeout=60)
    # A solo worker acknowledges a task, and reports its start, only after it. So the broker still has this one.
    await wait_for_statuses(api, {task_id: "queued" if pool == "solo" else "lost"})
    if pool == "solo":
        assert await wait_until(outstanding) == 1
