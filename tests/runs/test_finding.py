import csv
import io
import json
import time
from datetime import UTC, datetime

import pytest

from queuescope.api.features.runs import exporting, matching, searching, sorting
from queuescope.api.features.runs.filters import RunFilter
from queuescope.shared.base.errors import InvalidField
from queuescope.shared.base.spreadsheets import csv_lines
from tests.support.commands import run
from tests.support.events import sent, store, whole_run
from tests.support.services import ADMIN_TOKEN

NOON = datetime(2026, 3, 4, 12, tzinfo=UTC).timestamp()


@pytest.fixture
async def api(redis_url, stack, database):
    child = whole_run("b", NOON + 1, name="orders.pay", wait=9, runtime=600, error="KeyError('sku')")
    events = [
        *whole_run("a", NOON, name="orders.place", runtime=3, result="=1+1"),
        *(each | {"root_id": "a"} if "root_id" in each else each for each in child),
        *whole_run("c", NOON + 2, name="orders_old.pay", wait=50, error="Timeout('Zoë')"),
        sent("d", NOON + 3, name="orders.ship"),
        sent("e", time.time() - 600, name="mail.send"),
    ]
    await store(database, events)
    return await stack(redis_url, ("api",))


async def ids(api, **query):
    return "".join(run["task_id"] for run in (await api.get("/api/tasks", **query))["items"])


async def test_the_list_and_bulk_actions_select_the_same_runs(api):
    minute = {"date_from": "2026-03-04 12:10", "date_to": "2026-03-04 12:11"}
    expected = [
        ({"status": "Failed, queued"}, "edcb"),
        ({"task_name": "orders.*"}, "dba"),
        ({"task_name": "orders_*"}, "c"),
        ({"task_name": "*.pay", "q": "sku"}, "b"),
        ({"task_name": "orders.%"}, ""),
        ({"root_id": " a"}, "ba"),
        ({"root_id": "b"}, ""),
        ({"exception_type": "KeyError"}, "b"),
        (minute, ""),
        (minute | {"dates": "ended"}, "b"),
        ({"date_to": "2026-03-04 12:05", "dates": "ended"}, "ca"),
        ({"date_from": "1h"}, "e"),
        ({"date_from": "5 minutes ago"}, ""),
    ]
    assert [(query, await ids(api, **query)) for query, _ in expected] == expected
    for query, listed in expected:
        preview = await api.post("/api/tasks/cancel-bulk", {"filter": query, "dry_run": True})
        assert preview["matched"] + preview["skipped_finished"] == len(listed), query
    repeated = await api.request("GET", "/api/tasks?status=succeeded&status=failed")
    assert repeated.body["total"] == 3
    for widening in (
        {"dates": "ended"},
        {"status": [], "queue": "celery"},
        {"status": ",", "queue": "celery"},
    ):
        answer = await api.request("POST", "/api/tasks/cancel-bulk", json={"filter": widening})
        assert answer.status == 400


async def test_sorting_pages_through_and_says_what_it_left_out(api, monkeypatch):
    assert (await ids(api, sort="runtime"), await ids(api, sort="wait")) == ("baced", "cbaed")
    first = await api.get("/api/tasks", sort="runtime", limit=2)
    assert (first["total"], first["sorted_back_to"]) == (5, None)
    assert await ids(api, sort="runtime", limit=2, cursor=first["next_cursor"]) == "ce"

    monkeypatch.setattr(sorting, "SORTED_RUNS", 2)
    page = await api.get("/api/tasks", sort="runtime")
    assert ([run["task_id"] for run in page["items"]], page["total_is_estimate"]) == (["c", "e", "d"], True)
    assert page["sorted_back_to"] == "2026-03-04T12:00:02Z"


async def test_a_filter_that_no_index_orders_walks_every_run_once(api, monkeypatch):
    monkeypatch.setattr(searching, "FIRST_STRETCH_RUNS", 1)
    monkeypatch.setattr(searching, "_FILTERING_SECONDS", 0)
    monkeypatch.setattr(matching, "EXACT_TOTAL", 1)
    for query, expected in (
        ({"task_name": "*.p*"}, "cba"),
        ({"task_name": "orders.*"}, "dba"),
        ({"date_from": "2026-03-04", "dates": "ended"}, "cba"),
    ):
        pages = [await api.get("/api/tasks", limit=2, **query)]
        assert pages[0]["searched_back_to"] and pages[0]["total_is_estimate"]
        while pages[-1]["next_cursor"]:
            pages.append(await api.get("/api/tasks", limit=2, cursor=pages[-1]["next_cursor"], **query))
        assert "".join(run["task_id"] for page in pages for run in page["items"]) == expected


async def test_a_search_says_how_many_candidates_were_shortened(api, database):
    await store(database, [sent("f", NOON, name="orders.bulk", args="([1, 2, ...],)")])
    for query, expected in (
        ({}, [6, 1]),
        ({"task_name": "orders.*"}, [4, 1]),
        ({"status": "failed"}, [2, 0]),
    ):
        page = await api.get("/api/tasks", q="4711", **query)
        assert [page["candidates"], page["candidates_shortened"], page["candidates_since"]] == [
            *expected,
            None,
        ]


async def test_the_page_its_export_and_the_command(api, monkeypatch):
    address = "/tasks?status=failed&date_from=2026-03-04+12:10&utm_source=chat"
    page = (await api.request("GET", address)).body
    assert "when a run ended" in page and "orders.pay" in page and "orders_old.pay" not in page
    assert "status=failed&amp;dates=ended" in page.split("/api/tasks.csv")[1].split(">")[0]

    monkeypatch.setattr(exporting, "MOST_RUNS_A_PAGE", 2)
    exported = (await api.request("GET", "/api/tasks.csv?task_name=orders*")).body.removeprefix("\ufeff")
    rows = list(csv.DictReader(io.StringIO(exported)))
    assert [row["task_id"] for row in rows] == ["d", "c", "b", "a"]
    assert (rows[1]["exception"], rows[3]["result"]) == ("Timeout('Zoë')", "'=1+1")

    account = {"QUEUESCOPE_URL": api.url, "QUEUESCOPE_TOKEN": ADMIN_TOKEN}
    assert await run("tasks", "--task", "orders*", "--csv", **account) == (0, exported + "4 of 4 runs.\n")
    _, output = await run("tasks", "--status", "failed", "--sort", "wait", "-n", "1", "--json", **account)
    assert [each["task_id"] for each in json.loads(output)["items"]] == ["c"]
    _, output = await run("tasks", "--since", "soon", **account)
    assert "The option --from or --since is invalid" in output
    _, output = await run("tasks", "--status", "faild", **account)
    assert "The option --status is invalid: it must be 'queued'" in output
    _, output = await run("tasks", "--exception", "KeyError", **account)
    assert "KeyError('sku')" in output and "1 of 1 run." in output


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("1h", 3600),
        (" 1H 30m", 5400),
        ("2 days ago", 172_800),
        ("now-1.5 hrs", 5400),
        ("-15min", 900),
        ("now", 0),
    ],
)
def test_a_time_ago(typed, seconds):
    moment = RunFilter.parse({"date_from": typed}).date_from
    assert time.time() - moment.timestamp() == pytest.approx(seconds, abs=60)


@pytest.mark.parametrize("typed", ["5ms", "1 month", "999999999w", "2999-01-01"])
def test_a_mistaken_date_names_its_field(typed):
    with pytest.raises(InvalidField) as refusal:
        RunFilter.parse({"date_from": typed, "date_to": "now"})
    assert refusal.value.field == "date_from"


def test_no_cell_starts_a_formula():
    cells = ["=A1", "+1", "-1", "@x", "\t=A1", "a;=A1", "a-b", -1.5, None]
    expected = ["'=A1", "'+1", "'-1", "'@x", "'\t'=A1", "a;'=A1", "a-b", "-1.5", ""]
    assert next(csv.reader([csv_lines([cells])])) == expected
