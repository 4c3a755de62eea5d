"""Failures by cause, and one group with its runs."""

from datetime import datetime, timedelta
from typing import NamedTuple

from aiohttp import web

from queuescope.api.features.failures.groups import (
    FailureGroup,
    FailureQuery,
    FailureWindow,
    list_failures,
    read_failure,
    read_latest_traceback,
    set_resolved,
)
from queuescope.api.features.runs.filters import FailureId
from queuescope.api.features.runs.finding import RunQuery, find_runs
from queuescope.api.features.runs.models import Status
from queuescope.api.pages.frame import Pages, done, render
from queuescope.api.web.context import Call
from queuescope.api.web.roles import Role
from queuescope.shared.base.clock import now

routes = Pages()

_NEW_FOR = timedelta(hours=24)
_SHOWN_RUNS = 10


class Bar(NamedTuple):
    place: int
    starts_at: datetime
    failed: int
    retried: int


def bars_of(group: FailureGroup) -> list[Bar]:
    step = timedelta(seconds=group.trend_bucket_seconds)
    counts = enumerate(zip(group.trend, group.retried_trend, strict=True))
    return [Bar(place, group.trend_starts_at + place * step, *pair) for place, pair in counts if any(pair)]


@routes.page("/failures")
async def failures_page(call: Call, query: FailureQuery) -> web.Response:
    failures = await list_failures(call.context, query)
    kept = query.model_dump(exclude_defaults=True, exclude={"offset"})
    return render(
        call,
        "failures",
        failures=failures,
        query=query,
        kept=kept,
        bars_of=bars_of,
        new_since=now() - _NEW_FOR,
    )


@routes.page("/failures/{failure_id}")
async def failure_page(call: Call, failure_id: FailureId, query: FailureWindow) -> web.Response:
    context = call.context
    group = await read_failure(context, failure_id, query.hours)
    failed = await find_runs(context, RunQuery(failure_id=failure_id, status=[Status.FAILED], limit=1))
    runs = await find_runs(context, RunQuery(failure_id=failure_id, limit=_SHOWN_RUNS))
    return render(
        call,
        "failure_group",
        group=group,
        query=query,
        failed=failed,
        runs=runs,
        traceback=await read_latest_traceback(context, group),
        bars=bars_of(group),
        new_since=now() - _NEW_FOR,
    )


@routes.post("/failures/{failure_id}/resolve", role=Role.OPERATOR)
async def resolve(call: Call, failure_id: FailureId) -> web.Response:
    await set_resolved(call, failure_id, is_resolved=True)
    return done(call, "Marked as resolved", "It comes back if it happens again. Its runs stay as they are.")


@routes.post("/failures/{failure_id}/reopen", role=Role.OPERATOR)
async def reopen(call: Call, failure_id: FailureId) -> web.Response:
    await set_resolved(call, failure_id, is_resolved=False)
    return done(call, "Reopened")
