"""A vendor is down, real workers fail, and a retry sends the same tasks again."""

import asyncio
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

from celery import chain, chord

from tests.support.waiting import wait_until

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


def by(answer, field, key):
    return {each[key]: each["count"] for each in answer[field]}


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

    for run in await wait_until(succeeded):
        first, second = run["attempts"]
        assert (first["outcome"], second["outcome"]) == ("failed", "succeeded")
        assert (
            second["requested_by"]
            and not first["requested_by"]
            and (second["eta"], run["retries"]) == (None, 0)
        )
        assert worker.executions.count(run["task_id"]) == 2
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
