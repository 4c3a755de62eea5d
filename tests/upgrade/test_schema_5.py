"""What the release with schema 5 really wrote opens whole. `record_schema_5.py` made the data."""

import base64
import json
import lzma
from pathlib import Path

import asyncpg
import pytest
import redis

from queuescope.sampler.jobs.rollups import absorb_tallies, merge_old_rollups
from queuescope.shared.base.database import Database
from queuescope.shared.base.migrate import migrate
from queuescope.shared.runs.conversion import conversion_progress, convert_runs
from tests.support.access import CookieClient
from tests.support.events import event, store
from tests.support.services import Service
from tests.support.waiting import wait_until

RECORDED = json.loads(lzma.decompress(Path(__file__).with_name("schema_5.json.xz").read_bytes()))
OLD_RUNS = {run["task_id"]: run for run in RECORDED["answers"]["/api/tasks?limit=1000"]["items"]}
KEEP_ALL = {"run_retention_days": 0, "trash_retention_hours": 24 * 365 * 50}
# What the old release got wrong, and the conversion puts right.
CORRECTED = {
    "retry-31": {"parent_id": None},
    "retry-32": {"parent_id": None, "status": "retried"},
}
COPY_RUNS = """
INSERT INTO runs SELECT (jsonb_populate_record(runs, jsonb_build_object('task_id', task_id || '/' || copy))).*
FROM runs, generate_series(1, $1) AS copy
"""


@pytest.fixture
async def old(empty_database_url):
    connection = await asyncpg.connect(empty_database_url)
    await connection.execute(RECORDED["sql"])
    await connection.close()
    async with Database(empty_database_url) as database:
        yield database


async def assert_runs_are_whole(api, converted):
    runs = {run["task_id"]: run for run in (await api.get("/api/tasks", limit=1000))["items"]}
    assert runs.keys() == OLD_RUNS.keys()
    for task_id, before in OLD_RUNS.items():
        expected = before | (CORRECTED.get(task_id, {}) if converted else {})
        if converted and task_id == "replace-33":
            # It now shows the times of its second attempt.
            expected = {field: before[field] for field in ("status", "started_at", "finished_at")}
        if converted and task_id == "kill_child-34":
            assert runs[task_id]["exception_type"] == "WorkerLostError"
            del expected["exception"]
        for field, value in expected.items():
            wanted = pytest.approx(value, abs=3e-6) if isinstance(value, float) else value
            assert runs[task_id][field] == wanted, (task_id, field)
    assert [each["outcome"] for each in runs["retry-31"]["attempts"]] == ["retried", "retried", "succeeded"]
    assert [(await api.get("/api/tasks", q=q))["total"] for q in ("4711", "471", "o'brien")] == [30, 0, 1]


async def test_everything_opens_and_goes_on(old, empty_database_url, redis_url, stack):
    sums = "SELECT sum(sent), sum(succeeded), sum(failed), sum(octet_length(wait)) FROM rollups"
    counters = "SELECT queue, task_name, exported FROM counters ORDER BY 1, 2"
    before = await old.fetch(sums), await old.fetch(counters)
    api = await stack(redis_url, ("api",), database_url=empty_database_url, **KEEP_ALL)
    assert (await old.fetch(sums), await old.fetch(counters)) == before
    for path in ("/api/users", "/api/tokens", "/api/alerts/rules", "/api/audit"):
        (was,) = [value for value in RECORDED["answers"][path].values() if isinstance(value, list)]
        (now,) = [value for value in (await api.get(path)).values() if isinstance(value, list)]
        named = [
            [each.get(key) for key in ("id", "name", "username", "role", "kind", "action")]
            for each in (*was, *now)
        ]
        assert was and all(each in named[len(was) :] for each in named[: len(was)]), path
    assert (await CookieClient(api.url).sign_in("ada")).status == 200
    assert (await api.request("GET", "/api/tasks", token=RECORDED["token"])).status == 200

    await assert_runs_are_whole(api, converted=False)
    await convert_runs(old, lambda _: None)
    await assert_runs_are_whole(api, converted=True)
    assert await old.fetchval("SELECT to_regclass('unconverted_runs')") is None
    await absorb_tallies(old)
    assert await old.fetchval("SELECT sum(succeeded) FROM rollups") == 33
    recorded_until = await old.fetchval("SELECT max(ends_at) FROM rollups")
    for _ in range(2):
        trend = await api.get("/api/trends", date_to=recorded_until.isoformat())
        assert trend["total"]["succeeded"] == 33
        await merge_old_rollups(old)

    undone = await api.post(f"/api/operations/{RECORDED['removal']}/undo")
    client, stream = redis.Redis.from_url(redis_url), RECORDED["stream"]
    assert [json.loads(each)["headers"]["id"] for each in client.lrange("idle", 0, -1)][::-1] == [
        f"idle-{number}" for number in range(5)
    ], undone
    assert (await api.get("/api/tasks/idle-0"))["status"] == "queued"

    client.xgroup_create(stream["name"], stream["group"], "0", mkstream=True)
    for events, batch in stream["entries"]:
        client.xadd(stream["name"], {"events": events, "batch": base64.b64decode(batch)})
        client.incrby(f"{stream['name']}.count", events)
    await api.start("ingest")

    async def streamed():
        runs = [await api.get(f"/api/tasks/{each}") for each in ("streamed", "streamed-retry", "idle-6")]
        return [(run["status"], run["task_name"], run["exception"]) for run in runs] == [
            ("succeeded", "app.work", None),
            ("retried", "app.work", "E(1)"),
            ("started", "tasks.add", None),
        ]

    await wait_until(streamed)
    await api.stop()


async def test_a_killed_conversion_goes_on_and_loses_no_event(old, empty_database_url, start_process):
    copies = 400
    await old.execute(COPY_RUNS, copies)
    await migrate(old)
    converting = await start_process(Service("migrate", database_url=empty_database_url), wait=False)
    await wait_until(
        lambda: old.fetchval("SELECT runs < 0 FROM run_segments WHERE kind = 'unconverted'"), timeout=60
    )
    # This holds the conversion in the middle of a piece.
    async with old.transaction() as connection:
        await connection.execute("LOCK TABLE run_segments IN SHARE MODE")
        await wait_until(lambda: old.fetchval("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)"))
        converting.kill()
    assert "Converted 2,000 of about" in converting.log
    assert await conversion_progress(old)

    await store(old, [event("succeeded", f"idle-6/{copy}", 4e9, runtime=1) for copy in range(1, copies + 1)])
    await convert_runs(old, lambda _: None)
    failed = await old.fetchval("SELECT count(*) FROM runs WHERE status = 'failed'")
    assert await old.fetchval("SELECT sum(failed) FROM failure_groups") == failed > copies
    counted = await old.fetchrow(
        "SELECT count(*), count(DISTINCT task_id), count(*) FILTER (WHERE status = 'succeeded' AND sent_at IS NOT NULL)"
        " FROM runs"
    )
    assert tuple(counted) == (*[len(OLD_RUNS) * (copies + 1)] * 2, 33 * (copies + 1) + copies)


async def test_what_it_called_lost_is_unknown(old):
    marked = "UPDATE runs SET status = 'lost', marked_at = last_event_at + '1 microsecond' WHERE task_id = 'idle-0'"
    await old.execute(marked)
    await migrate(old)
    await convert_runs(old, lambda _: None)
    status, reason = await old.fetchrow("SELECT status, reason FROM runs WHERE task_id = 'idle-0'")
    assert (status, "without proof" in reason) == ("unknown", True)
