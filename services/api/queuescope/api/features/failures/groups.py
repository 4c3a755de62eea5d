"""Failures, grouped by cause: the list, one group, and resolving it."""

import math
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from asyncpg import Record
from pydantic import Field

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.runs.filters import Trimmed, like_pattern
from queuescope.api.features.runs.finding import RunQuery, find_runs, find_runs_by_id
from queuescope.api.web.context import Call, Context
from queuescope.api.web.inputs import Choice, Input, PageQuery
from queuescope.api.web.outputs import Output
from queuescope.api.web.windows import Hours
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import NotFound
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.causes import cause_of, id_of
from queuescope.shared.runs.conversion import conversion_progress
from queuescope.shared.runs.failure_groups import BUCKETS
from queuescope.shared.runs.ingest_status import Gap, read_ingest_status

_TREND_HOURS = 24
_MOST_POINTS = 75

_queries = load_queries(__file__, "groups")


class Shown(Choice):
    OPEN = "open"
    RESOLVED = "resolved"
    ALL = "all"


class Order(Choice):
    LAST_SEEN = "last_seen"
    FIRST_SEEN = "first_seen"
    COUNT = "count"
    RETRIED = "retried"


class FailureWindow(Input):
    hours: Hours | None = Field(
        None, description="Without it, counts cover all that is kept, and trends the last 24 hours."
    )


class FailureQuery(FailureWindow, PageQuery):
    status: Shown = Shown.OPEN
    task_name: Trimmed | None = Field(
        None, description="A whole name, or a pattern in which `*` is any text."
    )
    q: Trimmed | None = Field(
        None, description="Any part of the name, the class, the message or the location."
    )
    sort: Order = Order.LAST_SEEN


class FailureGroup(Output):
    id: str = Field(description="As `failure_id`, it selects the group's runs.")
    task_name: str | None
    exception_type: str | None
    message: str = Field(description="That of the latest occurrence, as are `location` and `last_task_id`.")
    message_varies: bool = Field(description="Whether it joins many messages that differ in their words.")
    location: str | None
    last_task_id: str
    count: int = Field(description="Attempts that failed for good.")
    retried_count: int = Field(description="Attempts that Celery then retried.")
    first_seen_at: datetime
    last_seen_at: datetime
    status: Literal["open", "resolved"]
    returned_at: datetime | None = Field(description="When it last recurred after being resolved.")
    resolved_at: datetime | None
    resolved_by: str | None
    trend: list[int] = Field(description="Failed attempts in each bucket, oldest first.")
    retried_trend: list[int]
    trend_starts_at: datetime = Field(description="With `hours`, the counts start here too.")
    trend_bucket_seconds: int


class Failures(Output):
    groups: list[FailureGroup]
    total: int
    count: int = Field(description="Over all `total` groups, as is `retried_count`.")
    retried_count: int
    unexplained_runs: int = Field(
        description="Runs in the trend's time that are `lost` or `unknown`. No group holds them. Estimated if many."
    )
    is_converting: bool = Field(description="Whether runs of an earlier version are yet to be counted.")
    gaps: list[Gap]


class _Buckets(NamedTuple):
    starts_at: datetime
    seconds: int
    points: int
    stored_seconds: int


def _buckets(hours: float | None) -> _Buckets:
    window, end = (hours or _TREND_HOURS) * 3600, now().timestamp()
    stored = next(span for span, longest in BUCKETS.items() if window <= longest)
    start = (end - window) // stored * stored
    seconds = stored * max(math.ceil((end - start) / stored / _MOST_POINTS), 1)
    return _Buckets(datetime.fromtimestamp(start, UTC), seconds, int((end - start) // seconds) + 1, stored)


async def list_failures(context: Context, query: FailureQuery) -> Failures:
    buckets = _buckets(query.hours)
    rows = await _read(context, query, buckets)
    # Every row carries the totals, so a page past the end takes them from the first.
    first = query.model_copy(update={"offset": 0, "limit": 1})
    whole = next(iter(await _read(context, first, buckets) if query.offset and not rows else rows), None)
    unexplained = RunQuery.parse(
        {"status": "lost,unknown", "task_name": query.task_name, "date_from": buckets.starts_at, "limit": 1}
    )
    return Failures(
        groups=[_group(row, buckets) for row in rows],
        total=whole["total"] if whole else 0,
        count=whole["all_failed"] if whole else 0,
        retried_count=whole["all_retried"] if whole else 0,
        unexplained_runs=(await find_runs(context, unexplained)).total,
        is_converting=bool(await conversion_progress(context.database)),
        gaps=(await read_ingest_status(context.database, buckets.starts_at if query.hours else None)).gaps,
    )


async def read_failure(context: Context, failure_id: str, hours: float | None = None) -> FailureGroup:
    buckets = _buckets(hours)
    rows = await _read(context, FailureQuery(hours=hours, status=Shown.ALL), buckets, int(failure_id, 16))
    if not rows:
        raise NotFound(
            f"There is no group of failures {failure_id}. It may have been pruned, or joined with others like it."
        )
    return _group(rows[0], buckets)


async def read_latest_traceback(context: Context, group: FailureGroup) -> str | None:
    """The group's latest run may have gone on to fail for another cause, so each attempt's cause is checked."""
    run = (await find_runs_by_id(context, [group.last_task_id])).get(group.last_task_id)
    for attempt in reversed(run.attempts if run else []):
        cause = cause_of(group.task_name or "", attempt.exception or "", attempt.traceback or "")
        if group.id in (id_of(cause.key), id_of(cause.family)):
            return attempt.traceback
    return None


async def set_resolved(call: Call, failure_id: str, *, is_resolved: bool) -> FailureGroup:
    action = "resolve" if is_resolved else "reopen"
    async with call.context.database.transaction() as connection:
        who = [call.username] if is_resolved else []
        if changed := await connection.fetchrow(_queries[action], int(failure_id, 16), *who):
            await record_audit(connection, call.username, f"{action}_failure", failure_id, dict(changed))
    return await read_failure(call.context, failure_id)


async def _read(
    context: Context, query: FailureQuery, buckets: _Buckets, key: int | None = None
) -> list[Record]:
    return await context.database.fetch(
        _queries["list"],
        key,
        query.status,
        like_pattern(query.task_name) if query.task_name else None,
        query.q or None,
        query.hours is not None,
        buckets.stored_seconds,
        buckets.starts_at,
        query.sort,
        query.limit,
        query.offset,
    )


def _group(row: Record, buckets: _Buckets) -> FailureGroup:
    failed, retried = [0] * buckets.points, [0] * buckets.points
    start = int(buckets.starts_at.timestamp())
    for at, failures, retries in row["counts"] or ():
        # A worker's clock may be ahead.
        point = min((at - start) // buckets.seconds, buckets.points - 1)
        failed[point] += failures
        retried[point] += retries
    return FailureGroup(
        **dict(row, id=id_of(row["id"])),
        trend=failed,
        retried_trend=retried,
        trend_starts_at=buckets.starts_at,
        trend_bucket_seconds=buckets.seconds,
    )
