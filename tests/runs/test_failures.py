import asyncio
import json
import random
import time

import pytest

from queuescope.sampler.alerts.new_failures import MOST_INCIDENTS
from queuescope.shared.runs.failure_groups import MOST_WORDINGS, prune_failures
from tests.alerts.calls import hurry_rules, incidents_of, wait_for_incident
from tests.support.access import token_for
from tests.support.commands import run
from tests.support.events import event, received, sent, store
from tests.support.services import ADMIN_TOKEN
from tests.support.waiting import wait_until

DAY = 86_400
FRAMES = 'Traceback (most recent call last):\n  File "/app/shop/t.py", line 7, in sync\n    go()\n'
DOWN, BUG = "ConnectionError('no answer in 30 s')", "KeyError('sku')"


def attempts(task_id, at, *endings, name="shop.sync"):
    """An ending is a kind of event, and its exception."""
    events = []
    for retries, (kind, exception) in enumerate(endings):
        traceback = f"{FRAMES}{exception}"
        began = at + retries
        events += [
            sent(task_id, began, name, retries=retries),
            received(task_id, began + 0.1, name, retries=retries),
            event("started", task_id, began + 0.2),
            event(kind, task_id, began + 0.3, exception=exception, traceback=traceback, runtime=0.1),
        ]
    return events


def failed(task_id, at, exception=BUG, **options):
    return attempts(task_id, at, ("failed", exception), **options)


@pytest.fixture
async def api(redis_url, stack, database):
    return await stack(redis_url, ("api",))


async def groups(api, **query):
    return (await api.get("/api/failures", **query))["groups"]


async def counts(api, **query):
    found = await groups(api, **query)
    return sorted((each["exception_type"], each["count"], each["retried_count"]) for each in found)


async def runs_of(api, group, **query):
    return sorted(
        run["task_id"] for run in (await api.get("/api/tasks", failure_id=group["id"], **query))["items"]
    )


async def test_counts_hold_however_events_are_repeated_shuffled_and_shared_out(api, database):
    at, again = time.time() - 600, ("retried", DOWN)
    events = [
        *(each for n in range(5) for each in failed(f"bug{n}", at + n)),
        *attempts("absorbed", at, again, again, ("succeeded", None)),
        *attempts("exhausted", at, again, ("failed", "ConnectionError('no answer in 31.5 s')")),
        *attempts("both", at, again, ("failed", BUG)),
    ] * 2
    random.Random(15).shuffle(events)

    async def replica(own):
        for start in range(0, len(own), 5):
            await store(database, own[start : start + 5])

    await asyncio.gather(replica(events[::2]), replica(events[1::2]))
    # Only twenty attempts of a run are kept, but all count, and once.
    for _ in range(2):
        await store(database, attempts("endless", at, *[again] * 30))
    expected = [("ConnectionError", 1, 34), ("KeyError", 6, 0)]
    assert await counts(api) == await counts(api, hours=1) == await counts(api, hours=720) == expected

    bug, down = await groups(api, sort="count")
    assert (bug["task_name"], bug["message"], bug["location"]) == (
        "shop.sync",
        "'sku'",
        "shop/t.py:7 in sync",
    )
    assert (sum(down["trend"]), sum(down["retried_trend"])) == (1, 34)
    assert await runs_of(api, down) == ["absorbed", "endless", "exhausted"]
    assert await runs_of(api, down, status="failed") == ["exhausted"]
    assert len(await runs_of(api, bug, status="failed")) == 6
    wanted = {"failure_id": bug["id"], "status": "failed"}
    assert (await api.post("/api/tasks/retry-bulk", {"filter": wanted, "dry_run": True}))["total"] == 6
    assert (await api.request("POST", "/tasks/retry", params=wanted)).status == 200
    assert await counts(api, q="NO ANSWER", task_name="shop.*") == expected[:1]
    assert (await api.get("/api/failures", offset=9))["total"] == 2
    for path in ("/failures", "/failures?hours=1&sort=retried", f"/failures/{down['id']}"):
        assert "ConnectionError" in (await api.request("GET", path)).body


async def test_a_resolved_group_comes_back_only_if_it_recurs(api, database):
    await store(database, failed("a", time.time() - 60))
    (group,) = await groups(api)
    path = f"/api/failures/{group['id']}"
    assert (await api.request("POST", f"{path}/resolve", token=await token_for(api, "viewer"))).status == 403
    account = {"QUEUESCOPE_URL": api.url, "QUEUESCOPE_TOKEN": ADMIN_TOKEN}
    _, output = await run("failures", group["id"].upper(), "--resolve", "--json", **account)
    assert json.loads(output)["status"] == "resolved"
    assert (await api.get("/api/audit"))["items"][0]["action"] == "resolve_failure"

    await store(database, [*failed("a", time.time() - 60)[:1], *failed("late", time.time() - 30)])
    assert (await counts(api), await counts(api, status="resolved")) == ([], [("KeyError", 2, 0)])
    await store(database, failed("b", time.time()))
    _, output = await run("failures", **account)
    assert f"{group['id']}  returned" in output and "3 failures" in output
    assert [(await api.request("GET", f"/api/failures/{each}")).status for each in ("0" * 15, "x")] == [
        404,
        400,
    ]


async def test_words_that_turn_out_to_be_values_make_one_group(api, database):
    at = time.time() - 60
    names = [f"user{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    events = [failed(name, at, f"ValueError('{name} has no card')") for name in names]
    await store(database, failed("other", at, "ValueError('bad currency')"))
    for some in (events[:MOST_WORDINGS], events[MOST_WORDINGS:-1], events[-1:]):
        await store(database, [each for one in some for each in one])
    many, other = await groups(api, sort="count", hours=1)
    assert (many["count"], sum(many["trend"]), many["message_varies"], other["count"]) == (26, 26, True, 1)
    assert await runs_of(api, many) == names
    assert (await api.get(f"/api/failures/{many['id']}"))["count"] == 26


async def test_pruning_follows_the_retention(api, database):
    now = time.time()
    await store(
        database,
        [*failed("old", now - 9 * DAY), *failed("new", now - 60), *failed("gone", now - 9 * DAY, DOWN)],
    )
    await prune_failures(database, 0)
    assert await counts(api) == [("ConnectionError", 1, 0), ("KeyError", 2, 0)]
    assert await counts(api, hours=24) == [("KeyError", 1, 0)]
    await prune_failures(database, 7 * DAY)
    assert await counts(api) == [("KeyError", 1, 0)]
    assert await database.fetchval("SELECT count(*) FROM failure_counts") == 3


async def test_a_real_worker_fails_and_the_alert_tells(redis_url, stack, database, start_worker, producer):
    api = await stack(redis_url)
    await hurry_rules(api)
    await store(database, failed("known", time.time() - DAY) + failed("again", time.time() - 5))
    await start_worker(redis_url, plugin=True)
    send = producer(redis_url).send_task
    for number in (7, 4711):
        send("tasks.fail", (f"order {number} broke",))

    async def are_counted(count=2):
        return [each["count"] for each in await groups(api, task_name="tasks.fail")] == [count]

    await wait_until(are_counted)
    (group,) = await groups(api, task_name="tasks.fail")
    assert group["location"].startswith("support/tasks.py:")
    opened = await wait_for_incident(api, "new_failure", status="open")
    assert opened["summary"].startswith("A new failure in tasks.fail at support/tasks.py:")
    retry = {"filter": {"failure_id": group["id"], "status": "failed"}}

    async def can_be_retried():
        return (await api.post("/api/tasks/retry-bulk", retry | {"dry_run": True}))["count"] == 2

    await wait_until(can_be_retried)
    assert (await api.request("POST", "/api/tasks/retry-bulk", json=retry)).status in (200, 202)
    await wait_until(lambda: are_counted(4))
    await api.post(f"/api/failures/{group['id']}/resolve")
    await wait_for_incident(api, "new_failure", status="resolved")
    send("tasks.fail", ("order 8 broke",))
    returned = await wait_for_incident(api, "new_failure", status="open")
    assert returned["summary"].startswith("A resolved failure is back in tasks.fail")
    assert len(await incidents_of(api, "new_failure")) == 2

    send("tasks.retry", (2,))

    async def are_absorbed():
        return await counts(api, task_name="tasks.retry") == [("ValueError", 0, 2)]

    await wait_until(are_absorbed)
    at, absorbed = time.time() - 60, [("retried", DOWN)] * 25
    events = [each for n in range(2) for each in attempts(f"r{n}", at, *absorbed, name="shop.outage")]
    events += attempts("blip", at, *absorbed[:3], name="shop.blip")
    events += [each for n in range(20) for each in failed(f"f{n}", at + 30, name=f"shop.task_{n}")]
    await store(database, events)

    async def summaries():
        found = [each["summary"] for each in await incidents_of(api, "new_failure")]
        return " ".join(found) if len(found) >= MOST_INCIDENTS + 3 else None

    told = await wait_until(summaries)
    assert "shop.outage" in told and "12 more causes" in told and "shop.blip" not in told


async def test_a_retry_has_one_cause_whichever_pool_reports_it(api, database):
    eta = "datetime.datetime(2027, 1, 4, 17, 30, tzinfo=zoneinfo.ZoneInfo(key='UTC'))"
    reports = [DOWN, *(f"Retry(Retry(...), {DOWN}, {when})" for when in (1, 0.25, None, eta))]
    at = time.time() - 60
    for n, report in enumerate(reports):
        *begun, retried = attempts(f"r{n}", at, ("retried", DOWN))
        await store(database, [*begun, retried | {"exception": report}])
    assert [(each["exception_type"], each["retried_count"]) for each in await groups(api)] == [
        ("ConnectionError", len(reports))
    ]
    assert {run["exception"] for run in (await api.get("/api/tasks"))["items"]} == {DOWN}


async def test_runs_that_ended_unseen_are_counted_beside_the_groups(api, database):
    at = time.time() - 60
    await store(database, [sent("dropped", at, "shop.sync"), sent("old", at - 3 * DAY), sent("waits", at)])
    await database.execute("UPDATE live_runs SET status = 'unknown' WHERE task_id <> 'waits'")
    for query, expected in [
        ({}, 1),
        ({"hours": 96}, 2),
        ({"task_name": "shop.*"}, 1),
        ({"task_name": "x"}, 0),
    ]:
        assert (await api.get("/api/failures", **query))["unexplained_runs"] == expected
    assert "1 recent run" in await api.get("/failures")
