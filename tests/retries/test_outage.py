"""A vendor is down, real workers fail, and a retry sends the same tasks again."""

import asyncio
import json
import uuid
from collections import namedtuple
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from celery import chain, chord
from redis import Redis

from queuescope.sampler.jobs.retention import prune
from queuescope.shared.base.settings import Settings
from queuescope.shared.runs.kept_messages import drop_needless_messages
from queuescope.shared.runs.writes import mark_ended
from tests.retries.runs import by, drain, seed_failures
from tests.support.commands import run
from tests.support.services import ADMIN_TOKEN
from tests.support.waiting import wait_until

Seen = namedtuple("Seen", "task_id last_event_at")
ACCEPT = {"accept_content": ["json", "msgpack", "pickle"]}
DEEP = {"a": {"b": {"c": {"d": [1, [2, [3, [4]]]]}}}}
RICH = (
    Decimal("19.990"),
    datetime(2024, 2, 1, 3, 4, 5, 6, UTC),
    date(2024, 2, 1),
    uuid.UUID(int=7),
    b"\xff\x00",
)
SECRET = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"


async def runs_with(queuescope, status, count):
    async def found():
        items = (await queuescope.get("/api/tasks", status=status, limit=100))["items"]
        return len(items) == count and {run["task_id"]: run for run in items}

    return await wait_until(found)


async def retryable(queuescope, count, **body):
    async def preview():
        answer = await queuescope.post("/api/tasks/retry-bulk", body | {"dry_run": True})
        return answer["count"] == count and answer

    return await wait_until(preview)


async def test_kept_messages_run_again_with_the_same_arguments(
    broker_url, redis_url, stack, start_worker, producer, database, tmp_path
):
    config, vendor = ACCEPT | {"result_backend": redis_url}, str(tmp_path)
    app = producer(broker_url, **config)
    app.backend.remove_pending_result = lambda _: None  # a result that outlives Redis would call it
    queuescope, worker = await asyncio.gather(
        stack(broker_url), start_worker(broker_url, plugin=True, config=config)
    )

    def charge(*args, kwargs=None, **options):
        return app.send_task("tasks.charge", (vendor, *args), kwargs, **options).id

    sent = [
        charge(*RICH, DEEP, "x" * 200_000, 2**70, "a\\n'b\n", kwargs={"api_key": SECRET}),
        charge(b"\xff", DEEP, serializer="msgpack"),
        charge(*RICH, {1, 2}, (1, (2,)), serializer="pickle"),
        charge(*RICH, "y" * 5_000, compression="zlib", priority=6, time_limit=90.5),
        charge(1, retries=3, countdown=0.1, expires=3600),
    ]
    charging = app.signature("tasks.charge", (vendor,), immutable=True)
    chained = chain(charging.clone(), app.signature("tasks.add", (2,))).delay().id
    member = chord([charging.clone()], app.signature("tasks.succeed")).delay().id
    too_large = charge("z" * 1_100_000)
    failed = await runs_with(queuescope, "failed", 8)

    wanted = {"filter": {"status": "failed"}}
    preview = await retryable(queuescope, 7, **wanted)

    async def has_seen_the_large_one():
        answer = await retryable(queuescope, 7, **wanted)
        return by(answer, "skipped", "reason") == {"too_large": 1}

    await wait_until(has_seen_the_large_one)
    assert (by(preview, "by_source", "source"), preview["in_chords"]) == ({"kept_message": 7}, 1)
    assert "A chord that has already failed stays failed" in preview["warnings"][0]
    assert await database.fetchval("SELECT chord_id FROM run_groups") == member
    status, refusal = await queuescope.request("POST", f"/api/tasks/{too_large}/retry")
    assert status == 409 and "over 1 MB" in refusal["detail"]

    (tmp_path / "up").touch()
    clicks = await asyncio.gather(*(queuescope.post("/api/tasks/retry-bulk", wanted) for _ in range(3)))
    assert sum(click["count"] for click in clicks) == 7
    await wait_until(lambda: app.backend.get_task_meta(chained)["result"] == 3)
    retried = set(failed) - {too_large}

    async def succeeded():
        runs = [await queuescope.get(f"/api/tasks/{task_id}") for task_id in retried]
        return all(run["status"] == "succeeded" for run in runs) and runs

    for done in await wait_until(succeeded):
        first, second = done["attempts"]
        assert (first["outcome"], second["outcome"]) == ("failed", "succeeded")
        assert (
            second["requested_by"]
            and not first["requested_by"]
            and (second["eta"], done["retries"]) == (None, 0)
        )
        assert worker.executions.count(done["task_id"]) == 2
    for task_id in sent:
        original, again = (tmp_path / task_id).read_text().splitlines()
        assert again == original
    assert SECRET in (tmp_path / sent[0]).read_text()

    for path, body in (("/api/tasks/retry-bulk", wanted), (f"/api/tasks/{sent[0]}/retry", {})):
        status, repeat = await queuescope.request("POST", path, json=body)
        assert (status, repeat["count"]) == (200, 0)
    audited = (await queuescope.get("/api/audit", action="retry"))["items"]
    assert sum(row["details"]["count"] for row in audited) == 7
    for path in ("/api/audit", "/api/operations", f"/api/tasks/{sent[0]}"):
        assert SECRET not in str(await queuescope.get(path))

    async def only_the_failed_one_is_kept():
        return await database.fetchval("SELECT array_agg(task_id) FROM kept_messages") == [too_large]

    await wait_until(only_the_failed_one_is_kept)


async def test_without_the_plugin_arguments_come_from_the_backend_or_the_text(
    redis_url, stack, start_worker, producer, tmp_path
):
    app, vendor = producer(redis_url), str(tmp_path)
    extended = {"result_backend": redis_url, "result_extended": True}
    queuescope, *_ = await asyncio.gather(
        stack(redis_url, result_backend=redis_url),
        start_worker(redis_url, pool="solo", config=extended),
        start_worker(redis_url, pool="solo", queues="bare"),
    )

    def charge(*args, **options):
        return app.send_task("tasks.charge", (vendor, *args), **options).id

    stored = charge(*RICH, DEEP, "x" * 5_000, kwargs={"api_key": SECRET}, argsrepr="(<private>)")
    plain = charge(7, "eur", [1.5, None], kwargs={"force": True}, queue="bare")
    for args in ((Decimal(1),), ("x" * 5_000,), (DEEP,)):
        charge(*args, queue="bare")
    charge(kwargs={"api_key": SECRET}, queue="bare")
    await runs_with(queuescope, "failed", 6)

    wanted = {"filter": {"status": "failed"}}
    careful = await retryable(queuescope, 1, **wanted)
    assert by(careful, "skipped", "reason") == {"only_shown": 1, "no_message": 4}
    assert "could not be ruled out for 1 run." in careful["warnings"][1]
    (tmp_path / "up").touch()
    answer = await queuescope.post("/api/tasks/retry-bulk", wanted | {"from_shown_arguments": True})
    assert by(answer, "by_source", "source") == {"result_backend": 1, "shown_arguments": 1}
    assert "loses its chain" in answer["warnings"][0]
    runs = await runs_with(queuescope, "succeeded", 2)
    assert (runs[stored]["args"], runs[plain]["queue"]) == ("(<private>)", "bare")
    for task_id in (stored, plain):
        original, again = (tmp_path / task_id).read_text().splitlines()
        assert again == original


@pytest.mark.long_on_rabbitmq
async def test_notes_progress_a_lost_task_and_sending(
    broker_url, stack, start_worker, producer, database, tmp_path
):
    app, gate = producer(broker_url), tmp_path / "gate"
    queuescope, worker = await asyncio.gather(stack(broker_url), start_worker(broker_url, plugin=True))

    async def seen(task_id, **wanted):
        async def look():
            status, found = await queuescope.request("GET", f"/api/tasks/{task_id}")
            assert status == 200, found
            assert all(found[name] and want in (..., found[name]) for name, want in wanted.items()), found
            return found

        return await wait_until(look)

    ignored, rejected = (
        app.send_task("tasks.ignore").id,
        app.send_task("tasks.reject", [False, str(tmp_path / "once")]).id,
    )
    await seen(ignored, status="ignored")
    # The plugin's note and Celery's events arrive apart, and Celery 5.7 also reports a failure.
    await seen(rejected, status="rejected", sent_at=..., started_at=...)
    await retryable(queuescope, 1, task_ids=[ignored, rejected])
    assert (await queuescope.post(f"/api/tasks/{rejected}/retry"))["count"] == 1
    again = await seen(rejected, status="succeeded")
    assert [attempt["outcome"] for attempt in again["attempts"]] == ["rejected", "succeeded"]

    path, body = "/api/task-types/tasks.add/send", {"args": [2**40, 1], "task_id": str(uuid.uuid4())}
    await wait_until(lambda: queuescope.post(path, body | {"dry_run": True}))
    assert (await queuescope.post(path, {"queue": " celery ", "dry_run": True}))["queue"] == "celery"
    assert (await queuescope.post(path, body))["queue"] == "celery"
    [only] = (await seen(body["task_id"], result=str(2**40 + 1)))["attempts"]
    assert only["requested_by"]
    for where, refused, status in (
        (path, body, 409),
        ("/api/task-types/tasks.nonesuch/send", {}, 404),
        (path, {"queue": "unread"}, 400),
        (path, {"args": "[1,"}, 400),
    ):
        assert (await queuescope.request("POST", where, json=refused)).status == status
    meta = json.dumps({"meta": {"current": 3, "total": 4, "password": "hunter2"}, "gate": str(gate)})
    _, output = await run(
        "send", "tasks.progress", "--kwargs", meta, "-y", "--url", queuescope.url, "--token", ADMIN_TOKEN
    )
    long = output.split()[-1].rstrip(".")
    progress = (await seen(long, progress=...))["progress"]
    assert (progress["state"], progress["current"], progress["total"]) == ("PROGRESS", 3, 4)
    audited = await queuescope.get("/api/audit", action="send_task")
    assert len(audited["items"]) == 2 and "hunter2" not in str((audited, progress))
    assert "3 of 4" in await queuescope.get("/task", id=long)

    await wait_until(lambda: database.fetchval("SELECT true FROM kept_messages WHERE task_id = $1", long))
    await asyncio.to_thread(worker.kill)
    last_event_at = await database.fetchval("SELECT last_event_at FROM runs WHERE task_id = $1", long)
    await mark_ended(database, "lost", {Seen(long, last_event_at): "Its worker died."})
    answer = await queuescope.post(f"/api/tasks/{long}/retry")
    assert by(answer, "by_source", "source") == {"kept_message": 1} and "some or all" in answer["warnings"][0]
    assert (await seen(long, status="queued"))["progress"] is None
    [message] = drain(broker_url)
    assert (message.headers["id"], message.decode()[1]["meta"]["password"]) == (long, "hunter2")


async def test_nothing_is_kept_without_store_args(redis_url, stack, database):
    await seed_failures(database, ["kept-before"])
    await stack(redis_url, store_args=False)
    await wait_until(lambda: database.fetchval("SELECT count(*) = 0 FROM kept_messages"))
    with Redis.from_url(redis_url) as redis:
        db = redis.get_connection_kwargs()["db"]
        await wait_until(lambda: redis.publish(f"/{db}.queuescope.celeryev.notes", "{}"))
        assert not redis.publish(f"/{db}.queuescope.celeryev.messages", "{}")


async def test_a_kept_message_goes_with_its_run(database):
    await seed_failures(database, ["old"])
    await drop_needless_messages(database, store_args=True)
    for days, kept in ((1, 1), (1e-6, 0)):
        await prune(Settings(run_retention_days=days), database)
        assert await database.fetchval("SELECT count(*) FROM kept_messages") == kept
