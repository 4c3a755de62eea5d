"""Workflows from recorded events alone."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from queuescope.api.features.workflows import family
from queuescope.api.features.workflows.models import Member
from queuescope.api.features.workflows.tree import Row
from tests.support.events import event, received, sent, store, whole_run

T = time.time() - 3_600


def under(events, root, parent=None):
    tie = {"root_id": root, "parent_id": parent or root}
    return [each | tie if "root_id" in each else each for each in events]


def unsent(events):
    return [each for each in events if each["type"] != "task-sent"]


@pytest.fixture
async def api(redis_url, stack):
    return await stack(redis_url, ("api",))


async def test_success_is_claimed_only_when_nothing_can_be_missing(api, database):
    await store(
        database,
        [
            *whole_run("whole", T),
            *under(whole_run("whole-2", T + 2), "whole"),
            *unsent(whole_run("blind", T)),
            *unsent(under(whole_run("blind-2", T + 2), "blind")),
            *under(whole_run("orphan", T), "pruned"),
            *whole_run("holed", T),
            *under(whole_run("holed-3", T + 4), "holed", "holed-2"),
            *(each for name in ("g1", "g2", "m1", "m2") for each in whole_run(name, T)),
        ],
    )
    await database.execute(
        "INSERT INTO run_groups (task_id, group_id, chord_id, seen_at) VALUES ('g1', 'g', NULL, now()),"
        "('g2', 'g', NULL, now()), ('m1', 'm', 'callback', now()), ('m2', 'm', 'callback', now())"
    )
    for wanted, root_id, status, words in [
        (" whole-2 ", "whole", "succeeded", "All 2 runs succeeded, in 3.5 s."),
        ("blind-2", "blind", "unknown", "task_send_sent_event"),
        ("orphan", "pruned", "unknown", "an earlier run is not recorded"),
        ("pruned", "pruned", "unknown", "an earlier run is not recorded"),
        ("holed", "holed", "unknown", "an earlier run is not recorded"),
        ("g", "g1", "unknown", "how many members"),
        ("callback", "m1", "unknown", "callback is not recorded"),
    ]:
        found = await api.get(f"/api/workflows/{wanted}")
        assert (found["root_id"], found["status"]) == (root_id, status), wanted
        assert words in found["summary"], wanted
    assert (await api.request("GET", "/api/workflows/nothing"))[0] == 404

    spans = "tstzrange(NULL, to_timestamp($1)), tstzrange(to_timestamp($2), now())"
    await database.execute(f"UPDATE installation SET covered = tstzmultirange({spans})", T + 1, T + 2)
    assert "events were missed" in (await api.get("/api/workflows/whole"))["summary"]


async def test_the_list_names_what_each_failed_on_or_waits_for(api, database):
    await store(
        database,
        [
            *whole_run("lone", T, error="ValueError('alone')"),
            sent("lone-waiting", T),
            *whole_run("broken", T + 1, name="fetch"),
            *under(whole_run("broken-2", T + 3, name="parse", error="ValueError('bad row')"), "broken"),
            *under([sent("broken-3", T + 3)], "broken"),
            *whole_run("held", T + 2, name="plan"),
            *under([received("held-2", T + 4, name="build")], "held"),
            sent("parent", T + 3, name="crawl"),
            event("started", "parent", T + 4),
            *under(whole_run("parent-2", T + 5), "parent"),
            *whole_run("done", T),
            *whole_run("done-alone", T),
            *under(whole_run("done-2", T + 2), "done"),
            *whole_run("vague", T + 1.5, name="export"),
            *under([received("vague-2", T + 3)], "vague"),
            *under([received("held-1", T + 3)], "held"),
        ],
    )
    await database.execute("UPDATE live_runs SET status = 'unknown' WHERE task_id IN ('vague-2', 'held-1')")

    async def listed(**query):
        found = await api.get("/api/workflows", **query)
        return [(each["root_id"], each["name"], each["status"]) for each in found["workflows"]]

    unfinished = [("parent", "crawl", "running"), ("held", "plan", "waiting"), ("vague", "export", "unknown")]
    assert await listed() == [*unfinished, ("broken", "fetch", "failed")]
    assert await listed(status=" Unfinished") == unfinished
    assert await listed(status="failed") == [("broken", "fetch", "failed")]
    assert (await api.get("/api/workflows", limit=1))["has_more"]
    broken = await api.get("/api/workflows/broken")
    assert broken["summary"] == "It failed on parse: ValueError('bad row'); 1 other run is unfinished."
    assert broken["counts"] == {"succeeded": 1, "failed": 1, "queued": 1}
    first_step = await api.get("/task", id="broken")
    assert all(text in first_step for text in ("A later step failed.", "Children", "/task?id=broken-3"))
    assert "/workflow?" not in await api.get("/task", id="done-alone")
    assert "w1@test has held" in (await api.get("/api/workflows/held"))["summary"]


async def test_a_large_group_folds_and_a_larger_one_keeps_its_failure(api, database, monkeypatch):
    events = whole_run("root", T, name="split")
    for n in range(300):
        error = "KeyError('needle')" if n == 299 else None
        events += under(whole_run(f"a{n}", T + 2, name="resize"), "root")
        events += under(whole_run(f"b{n}", T + 4, name="upload", error=error), "root", f"a{n}")
    # Each is the other's parent, as when the first events of a replaced task were missed.
    events += under(whole_run("x", T + 6), "root", "y") + under(whole_run("y", T + 6), "root", "x")
    # A top-level group, whose members are each a root. One was first seen long after the rest.
    members = [f"m{n}" for n in range(250)]
    for n, member in enumerate(members):
        events += whole_run(member, T + (n / 100 if n else 900))
    await store(database, events + under(whole_run("child", T + 1_800), "m9"))
    await database.execute(
        "INSERT INTO run_groups (task_id, group_id) SELECT unnest($1::text[]), 'g'", members
    )
    assert [run["task_id"] for run in (await api.get("/api/workflows/g"))["runs"]] == [
        *members[1:],
        "m0",
        "child",
    ]

    html = await api.get("/workflow", id="a7")
    assert html.count("300 ×") == 2 and html.count("<tr id=") == 6
    assert all(text in html for text in ("id=a7", "id=b299", "299 succeeded", "2 ×"))

    monkeypatch.setattr(family, "MOST_RUNS", 100)
    found = await api.get("/api/workflows/root")
    assert (found["is_truncated"], found["status"], found["cause"]["task_id"]) == (True, "failed", "b299")


@pytest.mark.parametrize(("status", "seconds"), [("started", 60), ("unknown", 1), ("lost", 1)])
def test_only_a_run_that_goes_on_is_drawn_up_to_the_present(status, seconds):
    seen = datetime.fromtimestamp(T, UTC)
    run = Member("a", "a", status, "a", None, first_seen_at=seen, started_at=seen + timedelta(seconds=1))
    assert Row([run], 0).spans(seen + timedelta(seconds=60))[2] == seen + timedelta(seconds=seconds)
