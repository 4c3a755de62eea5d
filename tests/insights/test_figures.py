"""Waits and insights, exact and approximate, and what pruning leaves."""

import random
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from queuescope.sampler.jobs.flows import FlowKeeper
from queuescope.sampler.jobs.retention import prune
from queuescope.sampler.jobs.rollups import absorb_tallies, merge_old_rollups
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.queues.listing import QueueReader
from queuescope.shared.queues.snapshots import Flows
from queuescope.shared.runs import figures as run_figures
from queuescope.shared.runs.figures import read_run_figures
from tests.support.events import received, store, whole_run


def hours_ago(hours):
    return datetime.now(UTC) - timedelta(hours=hours)


async def store_waits(database, waits, ago, **call):
    """Each run starts `ago(n)` seconds ago."""
    now, prefix = time.time(), repr(call)
    runs = (whole_run(f"{prefix}{n}", now - ago(n) - wait, wait, **call) for n, wait in enumerate(waits))
    await store(database, [each for run in runs for each in run])
    await absorb_tallies(database)


async def test_waits_are_exact_over_the_last_15_minutes(database, redis_url):
    await store_waits(database, [1, 2, 3, 10], lambda n: 100)
    await store_waits(database, [500], lambda n: 16 * 60, name="too old")
    await store(
        database, [received("no send time", time.time()), *whole_run("no send time", time.time())[2:]]
    )
    settings = Settings(broker_url=redis_url)
    async with open_broker(settings) as broker:
        await FlowKeeper(database, QueueReader(settings, database, broker)).refresh()
    recent = (await Flows.load(database)).queues["celery"].recent
    assert dict(recent.wait) == {"runs": 4, "p50": 2.5, "p95": 8.95, "max": 10, "approximate": False}
    assert (recent.broker_wait.max, recent.buffer_wait.max) == (2.5, 7.5)


async def test_many_runs_are_within_one_percent_also_after_merging(database, monkeypatch):
    monkeypatch.setattr(run_figures, "EXACT_RUNS", 100)
    chance = random.Random(3)
    waits = [chance.lognormvariate(0, 2) for _ in range(3_000)]
    await store_waits(database, waits, lambda n: 60 + n * 100, queue="busy")
    await store_waits(database, [1, 3], lambda n: 60, queue="quiet")
    before = await database.fetchval("SELECT count(*) FROM rollups")
    for _ in range(2):
        figures = await read_run_figures(database, hours_ago(200), "queue")
        busy = figures["busy"].wait
        assert (busy.runs, busy.approximate, figures["busy"].succeeded) == (3_000, True, 3_000)
        assert [busy.p50, busy.p95, busy.max] == pytest.approx(np.percentile(waits, [50, 95, 100]), rel=0.01)
        assert (figures["quiet"].wait.p50, figures["quiet"].wait.approximate) == (2, False)
        await merge_old_rollups(database)
    assert await database.fetchval("SELECT count(*) FROM rollups") < before / 10


async def test_insights_by_task_name(redis_url, stack, database):
    await store_waits(database, [1, 2, 3], lambda n: 100, name="app.send", runtime=2)
    await store_waits(database, [8], lambda n: 100, name="app.send", error="Boom()", queue="other", runtime=2)
    await store_waits(database, [1], lambda n: 7200, name="app.old")
    api = await stack(redis_url, ("api",))
    (task,) = (await api.get("/api/insights", hours=1))["tasks"]
    assert (await api.get("/api/insights", task_name=" app.send "))["tasks"] == [task]
    assert (task["task_name"], task["runs"], task["failure_rate"]) == ("app.send", 4, 0.25)
    assert (task["wait"]["p50"], task["runtime"]["p95"]) == (2.5, 2)
    assert [t["runs"] for t in (await api.get("/api/insights", queue="celery"))["tasks"]] == [3, 1]


async def test_pruning_keeps_what_is_young_and_the_counters(database):
    await store_waits(database, [1] * 5_100, lambda n: 31 * 86_400 if n else 60)
    await database.execute(
        "INSERT INTO queue_samples SELECT unnest($1::timestamptz[]), 1, 'q'", [hours_ago(400), hours_ago(1)]
    )
    keep_all = Settings(run_retention_days=0, queue_sample_retention_days=0)
    assert dict(await prune(keep_all, database)) == {"samples_deleted": 0, "runs_deleted": 0}
    assert dict(await prune(Settings(), database)) == {"samples_deleted": 1, "runs_deleted": 5_099}
    assert (await database.fetchval("SELECT exported FROM counters"))["succeeded"] == 5_100
