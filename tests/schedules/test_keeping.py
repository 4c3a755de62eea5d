"""The sampler's job and the routes, on a history that is written straight to the database."""

import time
import uuid
from datetime import UTC, datetime

import pytest

from queuescope.sampler.alerts.task_names import judge_silence
from queuescope.sampler.jobs.rollups import absorb_tallies
from queuescope.sampler.schedules.job import ScheduleKeeper
from queuescope.shared.alerts.kinds import TaskSilent
from queuescope.shared.schedules.rhythms import DAY, HOUR
from queuescope.shared.schedules.turns import Coverage
from tests.schedules.test_real_beat import SCHEDULES, schedules_of
from tests.support import events


async def record(database, name, times, first_event=0):
    runs = (events.whole_run(str(uuid.uuid4()), at, name=name)[first_event:] for at in times)
    await events.store(database, [event for run in runs for event in run])


async def study(database, *spans):
    """`spans` are the times for which ingest has listened."""
    await database.execute(
        "UPDATE installation SET covered = (SELECT range_agg(tstzrange(to_timestamp(a), to_timestamp(b)))"
        " FROM unnest($1::float8[], $2::float8[]) AS span (a, b))",
        *zip(*spans, strict=True),
    )
    await absorb_tallies(database)
    await ScheduleKeeper(database).study_some()


@pytest.fixture
async def api(stack, redis_url):
    return await stack(redis_url, services=["api"])


async def test_only_stored_events_prove_lateness(api, database):
    now = time.time()
    start, due = now - 30 * DAY, now - 3 * HOUR
    for name, last_due, first_event in (
        ("nightly", due, 0),
        ("hidden", due - 5 * HOUR, 0),
        ("unsent", due, 1),
    ):
        await record(database, name, [last_due - days * DAY for days in range(1, 11)], first_event)

    await study(database, (start, due - 6 * HOUR))
    found = await schedules_of(api)
    assert {(each["state"], each["late"], each["period_seconds"]) for each in found.values()} == {
        ("unknown", False, DAY)
    }
    assert [run["status"] for run in found["nightly"]["recent"]] == ["succeeded"] * 10

    await study(database, (start, due - 6 * HOUR), (due - 4 * HOUR, now))
    found = await schedules_of(api)
    assert {name: each["late"] for name, each in found.items()} == {
        "nightly": True,
        "unsent": True,
        "hidden": False,
    }
    assert found["nightly"]["reason"] is None
    assert "still wait in a queue" in found["unsent"]["reason"] and "gap" in found["hidden"]["reason"]

    # Retention drops the record of the gap, and a run by hand ends the lateness.
    await record(database, "nightly", [now - 5])
    await study(database, (now - HOUR, now))
    states = {name: each["state"] for name, each in (await schedules_of(api)).items()}
    assert states == {"nightly": "on_time", "unsent": "late", "hidden": "unknown"}


async def test_a_schedule_that_ended_is_forgotten_and_stays_so(api, database):
    now = time.time()
    await record(database, "removed", [now - 9 * DAY - turn * HOUR for turn in range(20)])
    await study(database, (now - 30 * DAY, now))
    assert (await schedules_of(api))["removed"]["late"]
    await ScheduleKeeper(database).forget()
    await database.execute("UPDATE counters SET updated_at = now()")
    await study(database, (now - 30 * DAY, now))
    assert await schedules_of(api) == {}


async def test_stating_dismissing_and_withdrawing(api, database):
    now, path = time.time(), f"{SCHEDULES}/hourly"
    await record(database, "hourly", [now - 600 - turn * HOUR for turn in range(8)])
    await study(database, (now - DAY, now))
    assert (await api.post(path, {"period_seconds": 60}))["source"] == "stated"
    await study(database, (now - DAY, now))
    assert (await schedules_of(api))["hourly"]["late"]

    assert not (await api.post(f"{path}/dismiss", None))["late"]
    assert await schedules_of(api) == {}
    assert (await api.post(f"{path}/watch", None))["late"]
    assert (await api.request("DELETE", path))[0] == 204
    await study(database, (now - DAY, now))
    hourly = (await schedules_of(api))["hourly"]
    assert (hourly["source"], hourly["description"], hourly["state"]) == ("learned", "every 1 h", "on_time")

    # As in Celery, both kinds of day must match.
    first_monday = await api.post(f"{SCHEDULES}/new", {"cron": " 0 9  1-7 * mon", "timezone": "asia/tokyo "})
    due = datetime.fromisoformat(first_monday["next_at"]).astimezone(UTC)
    assert (first_monday["timezone"], due.weekday(), due.hour, due.day <= 7) == ("Asia/Tokyo", 0, 0, True)
    for body, fault in (
        ({}, "either"),
        ({"cron": "* * * * *", "period_seconds": 5}, "either"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "day-of-month"),
        ({"cron": "daily"}, "five fields"),
        ({"cron": "@daily", "timezone": "Mars"}, "time zone"),
    ):
        status, answer = await api.request("POST", path, json=body)
        assert status in (400, 422) and fault in answer["detail"], answer
    assert (await api.request("POST", f"{SCHEDULES}/none/dismiss"))[0] == 404


@pytest.mark.parametrize(
    ("succeeded_at", "coverage", "is_accounted_for", "firing"),
    [
        (9_000, Coverage(1, 10_000), False, False),
        (5_000, Coverage(1, 10_000), False, True),
        (None, Coverage(1, 10_000), False, True),
        (None, Coverage(9_000, 10_000), False, None),
        (5_000, Coverage(1, 9_000), False, None),
        (5_000, Coverage(1, 10_000, [(8_000, 8_100)]), False, None),
        (5_000, Coverage(1, 10_000, [(8_000, 8_100)]), True, True),
    ],
)
def test_silence_is_proven_or_unknown(succeeded_at, coverage, is_accounted_for, firing):
    rule = TaskSilent(task_names="a", minutes=60)
    assert (
        judge_silence(rule, "a", succeeded_at, is_accounted_for, coverage=coverage, at=10_000).firing
        is firing
    )


async def test_a_run_that_ends_without_an_event_does_not_stay_started(api, database):
    now = time.time()
    await record(database, "nightly", [now - HOUR - days * DAY for days in range(1, 11)])
    await events.store(
        database,
        [events.sent("last", now - HOUR, "nightly"), events.event("started", "last", now - HOUR + 1)],
    )

    async def latest_status():
        await study(database, (now - 30 * DAY, now))
        return (await schedules_of(api))["nightly"]["recent"][0]["status"]

    assert await latest_status() == "started"
    await database.execute("UPDATE live_runs SET status = 'lost' WHERE task_id = 'last'")
    await database.execute("UPDATE task_rhythms SET rests_until = rests_until - interval '1 minute'")
    assert await latest_status() == "lost"
