"""A real `celery beat`, which is then stopped."""

import asyncio
import json

import pytest

from tests.alerts.calls import RULES, incidents_of, wait_for_incident
from tests.schedules.beat import Beat
from tests.support.commands import run
from tests.support.services import ADMIN_TOKEN
from tests.support.waiting import wait_until

SCHEDULES = "/api/schedules"


async def schedules_of(api, **query):
    return {each["task_name"]: each for each in (await api.get(SCHEDULES, **query))["schedules"]}


async def schedule_findings(api):
    findings = (await api.get("/api/doctor"))["findings"]
    return [each for each in findings if each["kind"] in ("schedule_late", "beat_stopped")]


async def wait_for_finding(api, kind):
    async def found():
        findings = await schedule_findings(api)
        assert [each["kind"] for each in findings] == [kind]
        return findings[0]

    return await wait_until(found, timeout=60)


async def add_rule(api, kind, **parameters):
    at_once = {"open_after_seconds": 0, "resolve_after_seconds": 0}
    rule = {"name": f"{kind} {parameters}", "kind": kind, "parameters": parameters, **at_once}
    status, answer = await api.request("POST", RULES, json=rule)
    assert status == 201, answer
    return answer["id"]


async def test_schedules_are_learned_and_late_once_beat_stops(redis_url, stack, start_worker, start_process):
    api = await stack(redis_url)
    await start_worker(redis_url)
    entries = {"tasks.succeed": "celery", "tasks.fail": "celery", "tasks.unserved": "nobody"}
    beat = await start_process(Beat(redis_url, entries))
    failing = await add_rule(api, "failure_rate", task_names="tasks.f*", min_runs=1, percent=100)
    await add_rule(api, "failure_rate", task_names=["tasks.succeed"], min_runs=1, percent=1)
    waiting = await add_rule(api, "queue_wait", task_names="tasks.unserved", seconds=3)
    await add_rule(api, "queue_wait", task_names="tasks.other", seconds=3)
    await add_rule(api, "task_silent", task_names="tasks.succeed, tasks.fail", minutes=0.1)

    async def learned():
        found = await schedules_of(api)
        assert found.keys() == entries.keys()
        assert {(each["period_seconds"], each["late"]) for each in found.values()} == {(1, False)}
        # The last is sent on time to a queue without a worker, which is not beat's fault.
        assert [found[name]["recent"][-1]["status"] for name in entries] == ["succeeded", "failed", "queued"]
        return True

    async def names_the_silent_task():
        # The other was silent too, if the worker and beat were slow to start.
        incidents = [each for each in await incidents_of(api, "task_silent") if not each["resolved_at"]]
        return len(incidents) == 1 and "tasks.fail has not succeeded" in incidents[0]["summary"]

    await wait_until(learned, timeout=90)
    await wait_until(names_the_silent_task, timeout=60)
    await wait_for_incident(api, "failure_rate", rule_id=failing, queue="celery")
    await wait_for_incident(api, "queue_wait", rule_id=waiting, queue="nobody")
    for kind in ("failure_rate", "queue_wait"):
        assert {each["rule_id"] for each in await incidents_of(api, kind)} <= {failing, waiting}
    assert await schedule_findings(api) == []
    await api.post(f"{SCHEDULES}/tasks.unserved/dismiss", None)

    await asyncio.to_thread(beat.stop)

    async def all_late():
        return [each["late"] for each in (await schedules_of(api)).values()] == [True, True]

    await wait_until(all_late, timeout=60)
    code, printed = await run("schedules", "--json", QUEUESCOPE_URL=api.url, QUEUESCOPE_TOKEN=ADMIN_TOKEN)
    assert (code, json.loads(printed)["dismissed"]) == (1, 1)
    summary = (await wait_for_finding(api, "beat_stopped"))["summary"]
    assert "All 2 schedules are late" in summary and "beat has probably stopped" in summary


@pytest.mark.chaos
async def test_without_sent_events_a_waiting_task_is_not_blamed_on_beat(
    broker_url, stack, start_worker, start_process
):
    api, worker = await stack(broker_url), await start_worker(broker_url)
    beat = await start_process(Beat(broker_url, {"tasks.succeed": "celery"}, task_send_sent_event=False))
    await wait_until(lambda: schedules_of(api), timeout=90)

    await asyncio.to_thread(worker.stop)
    assert "may have been sent" in (await wait_for_finding(api, "schedule_late"))["summary"]

    await asyncio.to_thread(beat.stop)
    await start_worker(broker_url)
    await wait_for_finding(api, "beat_stopped")


@pytest.mark.chaos
async def test_nothing_is_late_while_or_after_ingest_is_down(redis_url, stack, start_process):
    api = await stack(redis_url)
    await start_process(Beat(redis_url, {"tasks.succeed": "celery"}))
    await wait_until(lambda: schedules_of(api), timeout=90)
    states = []

    async def reaches(state):
        states.append((await schedules_of(api))["tasks.succeed"]["state"])
        return states[-1] == state

    await api.stop("ingest")
    await wait_until(lambda: reaches("unknown"), timeout=60)
    await api.start("ingest")
    await wait_until(lambda: reaches("on_time"), timeout=60)
    assert "late" not in states
