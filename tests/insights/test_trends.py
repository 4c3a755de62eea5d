"""Trends and comparisons through merging, late events, pruning and history from before there were trends."""

import random
import time
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from queuescope.api.features.insights.series import point_bounds
from queuescope.sampler.jobs.retention import prune
from queuescope.sampler.jobs.rollups import merge_old_rollups
from queuescope.shared.base.settings import Settings
from queuescope.shared.runs.grains import GRAINS, Grains, stretches
from tests.insights.history import DAY, store_deploy, store_runs, watch
from tests.support.commands import run
from tests.support.services import ADMIN_TOKEN


def written(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def counted(trend):
    return [point["figures"]["succeeded"] for point in trend["points"] if point["figures"]]


def test_points_tile_any_range_with_spans_that_are_kept():
    chance = random.Random(1)
    for _ in range(200):
        end = 1_800_000_000 + chance.random() * 9 * DAY
        start = end - 10 ** chance.uniform(0, 7.5)
        whole_since = {60: end - DAY, 300: end - 8 * DAY, 3600: end - 20 * DAY, 14_400: end - 20 * DAY}
        bounds = point_bounds(Grains(whole_since), start, end)
        found = stretches(bounds)
        assert found[0].start == bounds[0] <= start and found[-1].end == bounds[-1] >= end
        assert len(bounds) <= 202
        assert all(first.end == second.start for first, second in pairwise(found))
        assert all(each.start >= whole_since.get(each.grain, 0) for each in found)


async def test_each_run_counts_once_at_every_grain(redis_url, stack, database):
    began = time.time() // 3600 * 3600 - 3 * DAY
    await store_runs(database, "app.a", [began + n * 600 for n in range(400)])
    await store_runs(database, "app.b", [began + 30], queue="other", error="Boom()")
    await watch(database, (began - DAY, None))
    api = await stack(redis_url, ("api",))
    zoomed = {"date_from": written(began), "date_to": written(began + 3600)}
    fresh = await api.get("/api/trends", hours=168)
    await merge_old_rollups(database)
    assert (await api.get("/api/trends", hours=168))["total"] == fresh["total"]
    assert sum(counted(fresh)) == 400
    assert counted(await api.get("/api/trends", **zoomed)) == [1, *[0] * 9] * 6

    await store_runs(database, "app.late", [began + 310])
    for _ in range(2):
        for hours in (96, 168, 720, 8760):
            assert (await api.get("/api/trends", hours=hours))["total"]["succeeded"] == 401
            tasks = (await api.get("/api/insights", hours=hours))["tasks"]
            assert [task["runs"] for task in tasks] == [400, 1, 1]
        await merge_old_rollups(database)
        await prune(Settings(), database)
    assert counted(await api.get("/api/trends", **zoomed)) == [1, 1, *[1, 0] * 5]
    for narrowed in ({"queue": "other"}, {"task_name": " app.b "}):
        total = (await api.get("/api/trends", hours=168, **narrowed))["total"]
        assert (total["succeeded"], total["failed"]) == (0, 1)
    assert {row[0] for row in await database.fetch("SELECT span_seconds FROM trend_grains")} == set(GRAINS)


async def test_history_from_before_trends_charts_at_its_own_grain(redis_url, stack, database):
    began = time.time() // DAY * DAY - 5 * DAY
    await store_runs(database, "app.a", [began + n * 1800 for n in range(230)])
    await merge_old_rollups(database)
    await database.execute("TRUNCATE trends; UPDATE rollups SET is_in_trends = false")
    api = await stack(redis_url, ("api",))
    answers = []
    for _ in range(2):
        answers.append(counted(await api.get("/api/trends", hours=168)))
        await merge_old_rollups(database)
    assert answers[0] == answers[1] == [48] * 3 + [2] * 43
    assert not await database.fetchval("SELECT count(*) FROM rollups WHERE NOT is_in_trends")
    (day,) = (await api.get("/api/trends", date_from=written(began + 60), date_to=written(began + 120)))[
        "points"
    ]
    assert (day["seconds"], day["figures"]["succeeded"]) == (DAY, 48)


async def test_what_was_not_watched_is_unknown_and_not_zero(redis_url, stack, database):
    began = time.time() // 60 * 60 - 600
    await watch(database, (began, began + 120), (began + 240, None))
    api = await stack(redis_url, ("api",))
    trend = await api.get("/api/trends", date_from=written(began - 60), date_to=written(began + 300))
    assert [(bool(point["figures"]), point["has_gap"]) for point in trend["points"]] == [
        *((False, False), (True, False), (True, False)),
        *((False, True), (False, True), (True, False)),
    ]
    await database.execute("INSERT INTO tallies (body) VALUES ('\\x90')")
    await database.execute("INSERT INTO snapshots VALUES ('flows', now() - interval '3 minutes', '')")
    trend = await api.get("/api/trends", hours=1)
    assert trend["points"][-2]["figures"] is None and "sampler" in trend["gaps"][0]["reason"]
    for wrong in (
        {"date_from": "1h", "date_to": "2h"},
        {"date_from": "2001-01-01"},
        {"date_to": "0001-01-01"},
    ):
        assert (await api.request("GET", "/api/trends", params=wrong)).status == 400


async def test_the_task_that_a_deploy_slowed_comes_first(redis_url, stack, database):
    at = await store_deploy(database)
    await merge_old_rollups(database)
    api = await stack(redis_url, ("api",))
    assert (await api.get("/api/trends/compare"))["at"] is None
    access = {"QUEUESCOPE_URL": api.url, "QUEUESCOPE_TOKEN": ADMIN_TOKEN}
    assert (await run("mark", "Deploy 42", "--at", written(at), **access))[0] == 0

    tasks = (await api.get("/api/trends/compare"))["tasks"]
    assert [(task["task_name"], task["verdict"]) for task in tasks] == [
        ("app.slowed", "changed"),
        ("app.behind", "changed"),
        ("app.steady", "no_clear_change"),
        ("app.rare", "too_few_runs"),
    ]
    (change,) = tasks[0]["changes"]
    assert change["after"] / change["before"] == pytest.approx(7, rel=0.02)
    _, output = await run("compare", **access)
    assert "Deploy 42" in output and "Runs 7 times slower" in output
    _, output = await run("trends", "--task", "app.rare", "--hours", "6", **access)
    assert "Deploy 42" in output and output.splitlines()[-1].split()[:3] == ["in", "all", "4"]
