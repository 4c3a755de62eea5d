"""Follows what workers hold through their events, which costs them nothing.

Events only say what has changed. So they carry forward a list that was once known to be whole, and only for as
long as none was missed.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from asyncpg import Record

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.workers.reports import DelayedGroup, TakenTask, Worker
from queuescope.shared.workers.subjects import Subject

# Allows for rounded uptimes, the error of a clock's offset, and an event's way to the broker.
MARGIN = timedelta(seconds=1.5)
_INGEST_BEHIND = timedelta(seconds=10)
# An idle ingest reports every two seconds.
_CATCH_UP_SECONDS = 3.5

_queries = load_queries(__file__, "receipts")


@dataclass(frozen=True)
class Coverage:
    """Every event of this span is stored."""

    since: datetime
    until: datetime


@dataclass(frozen=True)
class Followed:
    """The tasks that events show a worker to hold, and whether no other can have escaped them."""

    due: list[TakenTask]
    delayed: list[TakenTask]
    has_all_due: bool
    has_all_delayed: bool


async def read_coverage(database: Database, wanted_until: datetime | None = None) -> Coverage | None:
    """None when ingest is down or far behind. Waits a little for it to reach `wanted_until`."""
    ends = time.monotonic() + _CATCH_UP_SECONDS
    while True:
        row = await database.fetchrow(_queries["coverage"])
        if row is None or now() - row["until"] > _INGEST_BEHIND:
            return None
        if wanted_until is None or row["until"] >= wanted_until:
            return Coverage(*row)
        if time.monotonic() >= ends:
            return None
        await asyncio.sleep(0.1)


async def follow_events(
    database: Database, subjects: Sequence[Subject], coverage: Coverage, queues: Mapping[str, str | None]
) -> dict[str, Followed]:
    """For the workers that send task events. `queues` has, by task id, those that the broker shows."""
    if not subjects:
        return {}
    asked = [
        (
            each.name,
            max(_listed_at(each), coverage.since) + each.clock_offset - MARGIN,
            _online_at(each),
            each.tracking.polled_at + each.clock_offset,
            not each.has_too_many_etas,
        )
        for each in subjects
    ]
    received: dict[str, list[Record]] = defaultdict(list)
    for row in await database.fetch(_queries["received"], *zip(*asked, strict=True)):
        received[row["worker"]].append(row)
    reports = [report for each in subjects for report in (each.report, each.previous) if report]
    task_ids = list({task.task_id for report in reports for task in report.taken})
    states = {row["task_id"]: row for row in await database.fetch(_queries["states"], task_ids)}
    for each in subjects:
        _note_whether_it_reports(each, coverage, states, has_received=each.name in received)
    await _settle_undecided(database, [each for each in subjects if each.tracking.sends_events is None])
    return {
        each.name: _follow(each, coverage, received[each.name], states, queues)
        for each in subjects
        if each.tracking.sends_events
    }


async def summarize_delayed(database: Database, subject: Subject) -> list[DelayedGroup]:
    clock = subject.tracking.polled_at + subject.clock_offset
    rows = await database.fetch(_queries["summarize_delayed"], subject.name, _online_at(subject), clock)
    return [DelayedGroup(**dict(row) | {"queue": row["queue"] or subject.only_queue}) for row in rows]


async def list_recorded_delayed(
    database: Database, workers: Sequence[Worker], queue: str | None, most: int
) -> list[Record]:
    """The soonest ETA tasks that events show these workers to hold. Each row has the `total`."""
    subjects = [
        Subject.of(each.name, each.report.model_copy(), each, each.replied_at)
        for each in workers
        if each.report and each.replied_at
    ]
    asked = [(each.name, _online_at(each), each.only_queue) for each in subjects]
    return (
        await database.fetch(_queries["list_delayed"], *zip(*asked, strict=True), queue, most)
        if asked
        else []
    )


def _listed_at(subject: Subject) -> datetime:
    last = subject.previous.tracking if subject.previous else None
    return last.listed_at if last and last.listed_at else subject.started_at


def _online_at(subject: Subject) -> datetime:
    """By its own clock. What it received before then, it no longer holds."""
    started_at = subject.started_at + subject.clock_offset - MARGIN
    return max(subject.tracking.online_at or started_at, started_at)


def _note_whether_it_reports(
    subject: Subject, coverage: Coverage, states: Mapping[str, Record], *, has_received: bool
) -> None:
    """A task that it was seen running is a witness, if the start should have been stored by now."""
    running = [
        task for report in (subject.previous, subject.report) if report for task in report.running or ()
    ]
    reported = {t.task_id for t in running if t.task_id in states and states[t.task_id]["was_reported"]}
    witnesses = {
        task.task_id
        for task in running
        if task.started_at
        and coverage.since + MARGIN < task.started_at - subject.clock_offset < coverage.until - MARGIN
    }
    if witnesses - reported:
        subject.tracking.sends_events = False
    elif witnesses or has_received:
        subject.tracking.sends_events = True


async def _settle_undecided(database: Database, subjects: Sequence[Subject]) -> None:
    if not subjects:
        return
    names, times = [each.name for each in subjects], [each.started_at for each in subjects]
    reporting = {row["name"] for row in await database.fetch(_queries["has_reported"], names, times)}
    for each in subjects:
        if each.name in reporting or (each.report.config and each.report.config.sends_task_events):
            each.tracking.sends_events = True


def _follow(
    subject: Subject,
    coverage: Coverage,
    received: list[Record],
    states: Mapping[str, Record],
    queues: Mapping[str, str | None],
) -> Followed:
    previous, listed_at = subject.previous, _listed_at(subject)
    since = listed_at + subject.clock_offset - MARGIN

    def has_moved_on(task: TakenTask) -> bool:
        state = states.get(task.task_id)
        if state is None or state["last_event_at"] < since:
            return False
        return not state["waits"] or state["worker"] != subject.name

    is_unbroken = coverage.since <= listed_at
    carried = [*(previous.reserved or ()), *previous.limited, *(previous.delayed or ())] if previous else []
    held = {task.task_id: task for task in carried if is_unbroken and not has_moved_on(task)}
    for row in received:
        task_id = row["task_id"]
        known = held[task_id].queue if task_id in held else queues.get(task_id)
        queue = known or row["queue"] or subject.only_queue
        held[task_id] = TakenTask(task_id=task_id, task_name=row["task_name"], queue=queue, eta=row["eta"])
    # Every event of its life is stored, or the last poll's lists were whole.
    is_new = previous is None or previous.tracking is None
    had_delayed = is_new or (previous is not None and previous.delayed is not None)
    had_due = is_new or (previous is not None and previous.reserved is not None)
    # An ETA task that was counted and not listed falls due unseen, unless its receipt was stored.
    sees_falling_due = had_delayed or coverage.since <= subject.started_at
    return Followed(
        due=[
            task.model_copy(update={"eta": None}) if task.eta else task
            for task in held.values()
            if subject.is_due(task.eta)
        ],
        delayed=[task for task in held.values() if not subject.is_due(task.eta)],
        has_all_due=is_unbroken and had_due and sees_falling_due,
        has_all_delayed=is_unbroken and had_delayed and not subject.has_too_many_etas,
    )
