"""The doctor's routes and command, on stored runs and worker reports."""

import asyncio
import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

from queuescope.api.features.whatif import answer as what_if_answer
from queuescope.cli.main import cli
from queuescope.shared.base.clock import now
from queuescope.shared.doctor.findings import Finding, Findings, Fix
from queuescope.shared.workers.reports import ConsumedQueue, WorkerConfig, WorkerReport
from tests.support.services import ADMIN_TOKEN

QUEUE = "e/mail é"
WHAT_IF = "/api/queues/e%2Fmail%20%C3%A9/what-if"
DEFAULTS = ["current", "multiplier_1", "multiplier_1_acks_late", "disable_prefetch", "split_queues"]
INSERT_RUNS = """
INSERT INTO live_runs (first_seen_at, last_event_at, history, task_id, status, task_name, queue, started_at,
                  runtime_seconds, wait_seconds)
SELECT at, at, '\\x90', gen_random_uuid(), 'succeeded', CASE WHEN n % 30 = 0 THEN 'report' ELSE 'webhook' END, $1, at,
       CASE WHEN n % 30 = 0 THEN 4 ELSE 0.05 END, 0
FROM generate_series(1, $2) AS n, LATERAL (SELECT now() - n * interval '0.1 s' AS at) AS moment
"""


@pytest.fixture
async def api(stack, redis_url):
    return await stack(redis_url, services=["api"])


async def add_worker(database, name, prefetch_count, version="5.6.2", seconds_ago=0):
    queue = ConsumedQueue(
        name=QUEUE, exchange="", exchange_type="direct", routing_keys=[], queue_type=None, temporary=False
    )
    report = WorkerReport(
        concurrency=1, prefetch_count=prefetch_count, queues=[queue], delayed=[], config=WorkerConfig()
    )
    await database.execute(
        "INSERT INTO workers (name, replied_at, version, report) VALUES ($1, $2, $3, $4)",
        *(name, now() - timedelta(seconds=seconds_ago), version, report.model_dump(mode="json")),
    )


async def run(api, *arguments):
    return await asyncio.to_thread(
        CliRunner().invoke, cli, ["doctor", "--url", api.url, "--token", ADMIN_TOKEN, *arguments]
    )


async def test_only_a_fresh_check_without_findings_is_healthy(api, database):
    for stale in (None, Findings(taken_at=now() - timedelta(minutes=5))):
        if stale:
            await stale.save(database)
        answer = await api.get("/api/doctor")
        assert (answer["healthy"], bool(answer["checked_at"])) == (None, bool(stale))
        for printed in (await run(api), await run(api, "--json")):
            assert printed.exit_code == 2
            assert "no recent check" in printed.stderr
    await Findings(unchecked=["Something."]).save(database)
    printed = await run(api)
    assert (printed.exit_code, (await api.get("/api/doctor"))["healthy"]) == (2, None)
    assert "not all was checked. Something." in printed.stderr
    await Findings().save(database)
    printed = await run(api)
    assert (printed.exit_code, "No findings" in printed.stdout) == (0, True)


async def test_the_command_prints_users_text_without_escapes(api, database):
    name = "q\x1b[2J\r[red]"
    fix = Fix(title=name, setting=f"a = 1\n{name}", command=name, cost=name)
    await Findings(
        findings=[Finding(kind="no_consumer", severity="critical", summary=name, evidence={}, fixes=[fix])]
    ).save(database)
    printed = await run(api)
    assert printed.exit_code == 1
    assert printed.stdout.count(r"q\x1b[2J\r[red]") == 5
    assert "\n       a = 1\n" in printed.stdout


async def test_what_if_replays_the_queue_on_its_present_workers(api, database):
    await database.execute(INSERT_RUNS, QUEUE, 49)
    await database.execute(INSERT_RUNS, "another", 100)
    answer = await api.post(WHAT_IF)
    assert "not enough data" in answer["reason"]
    assert (answer["runs"], answer["scenarios"]) == (49, [])
    printed = await run(api, "--what-if", QUEUE)
    assert (printed.exit_code, printed.stdout) == (2, "")
    assert "not enough data" in printed.stderr

    await database.execute("DELETE FROM runs")
    await database.execute(INSERT_RUNS, QUEUE, 900)
    for name, prefetch_count in (("a", 4), ("b", 4), ("c", 8)):
        await add_worker(database, name, prefetch_count)
    await add_worker(database, "gone", 4, seconds_ago=600)
    answer = await api.post(WHAT_IF, {"scenarios": [{"name": "nine", "workers": 9, "multiplier": 1}]})
    assert {worker["name"]: worker["multiplier"] for worker in answer["fleet"]} == {"a": 4, "b": 4, "c": 8}
    scenarios = {scenario["name"]: scenario for scenario in answer["scenarios"]}
    assert list(scenarios) == [*DEFAULTS, "double_concurrency", "give_back", "nine"]
    assert "--prefetch-multiplier 1" in scenarios["multiplier_1"]["commands"][0], (
        "c has it on its command line"
    )
    assert scenarios["current"]["wait"]["p95"] > 3 > 0.5 > scenarios["disable_prefetch"]["wait"]["p95"]
    assert {task["name"]: task["runs"] for task in scenarios["nine"]["tasks"]} == {
        "webhook": 870,
        "report": 30,
    }

    printed = await run(api, "--what-if", QUEUE)
    assert printed.exit_code == 0
    assert all(name in printed.stdout for name in DEFAULTS)
    assert "disable_prefetch" in answer["summary"] and "current" not in answer["summary"]
    assert "The p95 wait falls from" in printed.stdout and "p95 wait by task: " in printed.stdout
    assert json.loads((await run(api, "--what-if", QUEUE, "--minutes", "0.05", "--json")).stdout)["runs"] < 50


async def test_what_if_takes_the_latest_runs_and_the_last_workers(api, database, monkeypatch):
    monkeypatch.setattr(what_if_answer, "MOST_RUNS", 60)
    await database.execute(INSERT_RUNS, QUEUE, 900)
    await add_worker(database, "last", 4, version=None, seconds_ago=600)
    await add_worker(database, "older", 4, seconds_ago=6000)
    answer = await api.post(WHAT_IF)
    assert (answer["runs"], answer["truncated"]) == (60, True)
    assert [worker["name"] for worker in answer["fleet"]] == ["last"]
    assert answer["scenarios"][1]["commands"] == []
    assert "version is unknown" in answer["scenarios"][3]["reason"]

    for body, cause in (
        ({"minutes": 0}, "minutes"),
        ({"scenarios": [{"name": "x", "worker": 2}]}, "scenarios.0.worker"),
        ({"scenarios": [{"name": "x\x00"}]}, "NUL"),
        ({"scenarios": [{"name": "current"}]}, "already a scenario"),
    ):
        status, answer = await api.request("POST", WHAT_IF, json=body)
        assert status == 400 and cause in answer["detail"]


async def test_what_if_calls_do_not_pile_up(api, database, monkeypatch):
    monkeypatch.setattr(what_if_answer, "_PATIENCE_SECONDS", 0.05)
    async with database.transaction() as connection:
        await connection.execute("LOCK TABLE runs")
        calls = [asyncio.create_task(api.request("POST", WHAT_IF)) for _ in range(4)]
        refused = [await call for _, call in zip(range(3), asyncio.as_completed(calls), strict=False)]
        assert [answer.status for answer in refused] == [429] * 3
    assert sorted(answer.status for answer in await asyncio.gather(*calls)) == [200, 429, 429, 429]
    assert (await api.post(WHAT_IF))["runs"] == 0
