"""A real `celery beat`, which is then stopped."""

import asyncio
import json

from tests.alerts.calls import RULES, incidents_of, wait_for_incident
from tests.schedules.beat import Beat
from tests.support.commands import run
from tests.support.services import ADMIN_TOKEN
from tests.support.waiting import wait_until

SCHEDULES = "/api/schedules"


async def schedules_of(api, **query):
    return {each["task_name"]: each for each in (await api.get(SCHEDULES, **query))["schedules"]}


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
        return found

    found = await wait_until(learned, timeout=90)
    assert {(each["period_seconds"], each["late"]) for each in found.values()} == {(1, False)}
    # The last is sent on time to a queue without a worker, which is not beat's fault.
    assert [found[name]["recent"][-1]["status"] for name in entries] == ["succeeded", "failed", "queued"]
    assert "tasks.fail has not succeeded" in (await wait_for_incident(api, "task_silent"))["summary"]
    await wait_for_incident(api, "failure_rate", rule_id=failing, queue="celery")
    await wait_for_incident(api, "queue_wait", rule_id=waiting, queue="nobody")
    for kind in ("failure_rate", "queue_wait"):
        assert {each["rule_id"] for each in await incidents_of(api, kind)} <= {failing, waiting}
    await api.post(f"{SCHEDULES}/tasks.unserved/dismiss", None)

    await asyncio.to_thread(beat.stop)

    async def all_late():
        return [each["late"] for each in (await schedules_of(api)).values()] == [True, True]

    await wait_until(all_late, timeout=60)
    code, printed = await run("schedules", "--json", QUEUESCOPE_URL=api.url, QUEUESCOPE_TOKEN=ADMIN_TOKEN)
    assert (code, json.loads(printed)["dismissed"]) == (1, 1)
