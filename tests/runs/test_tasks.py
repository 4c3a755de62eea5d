from datetime import UTC, datetime

import pytest

from queuescope.api.features.runs import searching
from tests.support.events import sent, store, whole_run

NOON = datetime(2026, 3, 4, 12, tzinfo=UTC).timestamp()


@pytest.fixture
async def api(redis_url, stack, database):
    events = [
        *whole_run("a", NOON, name="mail.send", args="('Zoë', '100%')"),
        *whole_run("b", NOON + 1, name="mail.send", queue="slow", worker="w2@test", error="Timeout('smtp')"),
        *whole_run("c", NOON + 86_400, name="report.build", kwargs="{'password': 'hunter2'}"),
        sent("d", NOON + 86_400, name="report.build", args="('waiting-argument',)"),
    ]
    await store(database, events)
    return await stack(redis_url, ("api",))


async def ids(api, **query):
    return "".join(run["task_id"] for run in (await api.get("/api/tasks", **query))["items"])


async def test_filters_and_search(api):
    expected = [
        ({}, "dcba"),
        ({"status": " Failed "}, "b"),
        ({"task_name": "mail.send "}, "ba"),
        ({"queue": "slow"}, "b"),
        ({"worker": "w1@test"}, "ca"),
        ({"date_to": "4 March 2026"}, "ba"),
        ({"date_from": "2026-03-04 13:00:01+01:00", "status": ""}, "dcb"),
        ({"q": "ZOË"}, "a"),
        ({"q": "%"}, "a"),
        ({"q": "smtp"}, "b"),
        ({"q": "hunter2"}, ""),
        ({"q": "report", "status": "queued"}, "d"),
        ({"limit": 2, "offset": 1}, "cb"),
    ]
    assert [(query, await ids(api, **query)) for query, _ in expected] == expected


async def test_bad_input_is_a_400(api):
    bad = [
        "status=done",
        "limit=0",
        "cursor=abc",
        "date_from=01/02/2026",
        "date_from=2026-02-02&date_to=2026-01-01",
    ]
    assert [(await api.request("GET", f"/api/tasks?{query}")).status for query in bad] == [400] * len(bad)
    assert (await api.request("GET", "/api/tasks/nobody")).status == 404


@pytest.mark.parametrize("query", [{}, {"q": "."}])
async def test_cursors_walk_every_run_once(api, monkeypatch, query):
    monkeypatch.setattr(searching, "FIRST_STRETCH_RUNS", 1)
    walked, cursor = "", ""
    while cursor is not None:
        page = await api.get("/api/tasks", limit=1, cursor=cursor, **query)
        walked, cursor = walked + page["items"][0]["task_id"], page["next_cursor"]
    assert walked == "dcba"


async def test_a_large_total_is_called_an_estimate(api, database):
    assert [(await api.get("/api/tasks"))[field] for field in ("total", "total_is_estimate")] == [4, False]
    await store(database, [sent(f"t{n}", NOON) for n in range(12_000)])
    await database.execute("ANALYZE")
    page = await api.get("/api/tasks")
    assert (page["total"], page["total_is_estimate"]) == (pytest.approx(12_004, rel=0.01), True)


async def test_hidden_arguments_of_waiting_tasks_are_neither_shown_nor_searched(api, redis_url, stack):
    hiding = await stack(redis_url, ("api",), queue_browser_show_args=False)
    assert (await ids(api, q="waiting-arg"), await ids(hiding, q="waiting-arg")) == ("d", "")
    assert (await hiding.get("/api/tasks/d"))["args"] is None
    assert await ids(hiding, q="report") == "dc"
