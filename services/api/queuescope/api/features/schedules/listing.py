"""The tasks that arrive on a rhythm, and whether each keeps time."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

import asyncpg
from pydantic import Field

from queuescope.api.web.context import Context
from queuescope.api.web.inputs import PageQuery
from queuescope.api.web.outputs import Output
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import NotFound
from queuescope.shared.base.resources import load_queries
from queuescope.shared.schedules.rhythms import Rhythm

# How long ingest and the sampler may need to settle whether a turn was missed.
_SETTLING = timedelta(seconds=15)

queries = load_queries(__file__, "schedules")


class ScheduleQuery(PageQuery):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    task_name: str | None = Field(None, description="An exact name.")
    include_dismissed: bool = False


class Outcome(Output):
    task_id: str
    at: datetime
    status: str
    runtime_seconds: float | None


class Schedule(Output):
    task_name: str
    period_seconds: float = Field(description="The usual time between two runs.")
    last_at: datetime | None = Field(description="When it was last sent, or else received.")
    next_at: datetime = Field(description="When it is due. For a late one, when it was.")
    late: bool = Field(description="Stored events prove that it missed a turn.")
    late_at: datetime = Field(description="When the grace for `next_at` ends.")
    state: Literal["on_time", "late", "unknown", "dismissed"]
    reason: str | None = Field(description="What keeps the state from being certain.")
    description: str
    source: Literal["learned", "stated"]
    cron: str | None
    timezone: str | None = Field(description="That of `cron`.")
    grace_seconds: float | None = Field(description="Null unless it was stated.")
    queue: str | None
    last_succeeded_at: datetime | None
    recent: list[Outcome] = Field(description="The last 20 runs, newest first.")


class ScheduleList(Output):
    schedules: list[Schedule] = Field(description="Late ones first, then by name.")
    total: int
    late: int
    dismissed: int


async def list_schedules(context: Context, query: ScheduleQuery) -> ScheduleList:
    wanted = ((query.task_name or "").strip() or None, query.include_dismissed)
    rows = await context.database.fetch(queries["list"], *wanted, query.limit, query.offset)
    (totals,) = await context.database.fetch(queries["totals"], *wanted)
    return ScheduleList(schedules=[_schedule(row, now()) for row in rows], **totals)


async def read_schedule(context: Context, task_name: str) -> Schedule:
    if rows := await context.database.fetch(queries["list"], task_name, True, 1, 0):
        return _schedule(rows[0], now())
    raise NotFound(f"There is no schedule for the task {task_name}.")


def _schedule(row: asyncpg.Record, at: datetime) -> Schedule:
    rhythm = Rhythm(**(row["stated"] or row["learned"]))
    state, reason = _judge(row, at)
    worked_out = {
        "period_seconds": rhythm.period_seconds,
        "late": state == "late",
        "state": state,
        "reason": reason,
        "description": rhythm.describe(at.timestamp()),
        "source": "stated" if row["stated"] else "learned",
        "cron": rhythm.cron,
        "timezone": rhythm.cron and rhythm.zone,
        "grace_seconds": rhythm.grace_seconds,
        "last_succeeded_at": row["succeeded_at"],
    }
    return Schedule.model_validate(dict(row) | worked_out)


def _judge(row: asyncpg.Record, at: datetime) -> tuple[str, str | None]:
    if row["dismissed"]:
        return "dismissed", None
    if not row["last_at"]:
        return "late" if row["late"] else "unknown", "No task of this name has been seen yet."
    if row["late"]:
        unproven = (
            "No worker has reported it. Without sent events, it may have been sent and still wait in a queue."
        )
        return "late", None if row["sends_seen"] else unproven
    if row["late_at"] < at - _SETTLING:
        return "unknown", "It is due, but ingest or the sampler is down or behind."
    if row["excused"]:
        return "unknown", "Its last turn fell in a gap in events."
    return "on_time", None
