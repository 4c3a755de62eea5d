"""Marks that are posted, and those of workers that restart."""

from datetime import timedelta

import pytest

from queuescope.api.features.insights.marks import list_marks
from queuescope.sampler.jobs.restarts import mark_restarts
from queuescope.sampler.jobs.retention import prune
from queuescope.shared.base.clock import now
from queuescope.shared.base.settings import Settings
from queuescope.shared.workers.reports import Worker, WorkerReport
from tests.support.access import token_for
from tests.support.waiting import wait_until


def worker(name, started_ago, seen_ago=0):
    seen_at = now() - timedelta(seconds=seen_ago)
    report = WorkerReport(uptime_seconds=started_ago - seen_ago)
    return Worker(
        name=name, version=None, heard_at=seen_at, replied_at=seen_at, said_goodbye=False, report=report
    )


async def labels(database):
    return [mark.label for mark in await list_marks(database)]


async def test_a_rolling_restart_of_fifty_pods_is_one_mark(database):
    old = [worker(f"old-{n}", 86_400, seen_ago=1490 - n * 30) for n in range(50)]
    new = [worker(f"new-{n}", 1500 - n * 30) for n in range(50)]
    for count in (0, 1, 20, 50, 50):
        await mark_restarts(database, old + new[:count], old[:count])
    assert await labels(database) == ["50 workers restarted", "50 workers started"]
    latest, _ = await list_marks(database)
    assert round((latest.until - latest.at).total_seconds()) == 49 * 30


async def test_a_larger_fleet_is_no_restart_and_a_deleted_mark_stays_away(database):
    fleet = [worker("a", 9000), worker("b", 4000)]
    await mark_restarts(database, fleet, [])
    fleet = [worker("a", 60), worker("b", 3970), worker("c", 30)]
    await mark_restarts(database, fleet, [])
    assert await labels(database) == ["1 worker restarted, and 1 more started", *["1 worker started"] * 2]
    await database.execute("DELETE FROM marks")
    await mark_restarts(database, fleet, [])
    assert await labels(database) == []


@pytest.mark.chaos
async def test_a_real_worker_that_is_replaced_is_marked(redis_url, stack, database, start_worker):
    await stack(redis_url, ("ingest", "sampler"))

    async def reads(label):
        return await labels(database) == [label]

    first = await start_worker(redis_url, name="pod-1")
    await wait_until(lambda: reads("1 worker started"), timeout=60)
    await database.execute("UPDATE marks SET at = at - interval '1 day', until = until - interval '1 day'")
    first.stop()
    await start_worker(redis_url, name="pod-2")

    async def is_marked():
        return await labels(database) == ["1 worker restarted", "1 worker started"]

    await wait_until(is_marked, timeout=60)


async def test_posted_marks_are_audited_deleted_and_pruned(redis_url, stack, database):
    api = await stack(redis_url, ("api",))
    mark = await api.post("/api/marks", {"label": " Deploy\n42 ", "at": "10m"})
    await api.post("/api/marks", {"label": "Old", "at": "40d"})
    assert (await api.get("/api/marks"))["items"] == [mark] and mark["label"] == "Deploy 42"
    for wrong in ({"label": " "}, {"label": "x" * 201}, {"label": "x", "at": "2900-01-01"}):
        assert (await api.request("POST", "/api/marks", json=wrong)).status == 400
    path, viewer = f"/api/marks/{mark['id']}", await token_for(api, "viewer")
    assert (await api.request("DELETE", path, token=viewer)).status == 403
    await prune(Settings(), database)
    assert await labels(database) == ["Deploy 42"]
    assert [(await api.request("DELETE", path)).status for _ in range(2)] == [200, 404]
    audited = [(each["action"], each["target"]) for each in (await api.get("/api/audit"))["items"]]
    assert {("add_mark", "Deploy 42"), ("delete_mark", "Deploy 42")} <= set(audited)
